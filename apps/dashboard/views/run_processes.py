"""A run's Processes tab."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from apps.accounts.models import Role
from apps.core.errors import Unavailable
from apps.dashboard.page_views import PageRequest, action_done, page
from apps.dashboard.run_context import run_context
from apps.operations.processes import kill_process, list_processes
from apps.runs.opening import open_run
from sandgate_sandbox.processes import MAX_LISTED


@page("GET", "POST")
def processes(request: PageRequest, run_id: str) -> HttpResponse:
    access = request.access
    run = open_run(access, run_id)
    access.require(run.project_id, Role.OPERATOR)
    if request.method == "POST":
        killed = kill_process(access=access, run=run, process_id=request.POST.get("kill", ""))
        messages.success(request, f"Killed process {killed.pid}, with all that it started.")
        return action_done(request, reverse("processes", args=[run.id]))
    context: dict[str, Any] = {"most_listed": MAX_LISTED}
    try:
        context["processes"] = list_processes(access=access, run=run)
    except Unavailable as error:
        context["problem"] = f"{error.message} This page keeps asking."
    return render(request, "runs/processes.html", run_context(access, run) | context)
