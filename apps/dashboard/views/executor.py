from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.dashboard.guard import PageRequest, page
from apps.execution.executors import credentials
from apps.runs.selectors import get_run


@page("POST")
def executor(request: PageRequest, run_id: str) -> HttpResponse:
    if "revoke" in request.POST:
        credentials.revoke_credential(access=request.access, run_id=run_id)
        return redirect("run", run_id)
    context = {
        "credential": credentials.issue_credential(access=request.access, run_id=run_id),
        "run": get_run(request.access, run_id),
        "url": credentials.remote_url(run_id),
    }
    return render(request, "runs/executor.html", context)
