"""A run's Snapshots tab, and restoring a file from a snapshot."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.core.errors import Forbidden
from apps.core.paging import paginate
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.run_context import run_context
from apps.exports.snapshots import list_snapshot_files
from apps.lifecycle.ask_host.files import restore_file
from apps.runs.opening import open_run
from apps.runs.snapshots import get_snapshot, snapshots_of

PAGE_SIZE = 50


@page("GET")
def snapshots(request: PageRequest, run_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    found = paginate(snapshots_of(run.id), limit=PAGE_SIZE, after=request.GET.get("after"), newest_first=True)
    return render(request, "runs/snapshots.html", run_context(request.access, run) | {"page": found})


@page("GET", "POST")
def snapshot(request: PageRequest, run_id: str, snapshot_id: str) -> HttpResponse:
    access = request.access
    run = open_run(access, run_id)
    if request.method == "POST":
        restore_file(access=access, run=run, snapshot_id=snapshot_id, path=request.POST.get("path", ""))
        # The message leaves out the path, which is the run's content and would go in a cookie.
        messages.success(request, "The file is restored, and the agent will be told.")
        return redirect("snapshot", run.id, snapshot_id)
    shown = get_snapshot(run.id, snapshot_id)
    words = request.GET.get("q", "").strip()
    context: dict[str, Any] = {"snapshot": shown, "words": words}
    try:
        context["listing"] = list_snapshot_files(access=access, run=run, snapshot=shown, containing=words)
    except Forbidden as error:
        context["problem"] = error.message
    return render(request, "runs/snapshot.html", run_context(access, run) | context)
