"""A run's Processes and Snapshots tabs."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from apps.accounts.models import Role
from apps.core.errors import Forbidden, Unavailable
from apps.core.paging import paginate
from apps.dashboard.guard import PageRequest, done, page
from apps.dashboard.steps import run_context
from apps.exports.snapshots import files_in
from apps.lifecycle.ask_host.files import restore_file
from apps.operations.processes import kill_process, list_processes
from apps.runs.opening import open_run
from apps.runs.snapshots import get_snapshot, snapshots_of
from sandgate_sandbox.processes import MAX_LISTED

PAGE_SIZE = 50


@page("GET", "POST")
def processes(request: PageRequest, run_id: str) -> HttpResponse:
    access, run = request.access, open_run(request.access, run_id)
    access.require(run.project_id, Role.OPERATOR)
    if request.method == "POST":
        killed = kill_process(access=access, run=run, process_id=request.POST.get("kill", ""))
        messages.success(request, f"Killed process {killed.pid}, with all that it started.")
        return done(request, reverse("processes", args=[run.id]))
    context: dict[str, Any] = {"most_listed": MAX_LISTED}
    try:
        context["processes"] = list_processes(access=access, run=run)
    except Unavailable as error:
        context["problem"] = f"{error.message} This page keeps asking."
    return render(request, "runs/processes.html", run_context(access, run) | context)


@page("GET")
def snapshots(request: PageRequest, run_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    found = paginate(snapshots_of(run.id), limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True)
    return render(request, "runs/snapshots.html", run_context(request.access, run) | {"page": found})


@page("GET", "POST")
def snapshot(request: PageRequest, run_id: str, snapshot_id: str) -> HttpResponse:
    access, run = request.access, open_run(request.access, run_id)
    if request.method == "POST":
        restore_file(access=access, run=run, snapshot_id=snapshot_id, path=request.POST.get("path", ""))
        # Without its path, which is the run's content and would go in a cookie.
        messages.success(request, "The file is restored, and the agent will be told.")
        return redirect("snapshot", run.id, snapshot_id)
    context: dict[str, Any] = {"snapshot": get_snapshot(run.id, snapshot_id), "words": request.GET.get("q", "").strip()}
    try:
        context["listing"] = files_in(access=access, run=run, snapshot=context["snapshot"], containing=context["words"])
    except Forbidden as error:
        context["problem"] = error.message
    return render(request, "runs/snapshot.html", run_context(access, run) | context)
