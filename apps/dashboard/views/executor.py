"""Issuing and revoking the credential with which an executor connects to its run."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.submissions.new_secrets import PARAMETER, redirect_with_secret
from apps.lifecycle.executors import credentials
from apps.runs.selectors import get_run, require_owner

CREDENTIAL_INTRO = (
    "Paste this when it asks for the credential. It is good only for this run's environment, "
    "and replaces any earlier one."
)


@page("GET", "POST")
def executor(request: PageRequest, run_id: str) -> HttpResponse:
    if "revoke" in request.POST:
        credentials.revoke_credential(access=request.access, run_id=run_id)
        messages.success(request, "Revoked the executor's credential.")
        return redirect("run", run_id)
    if request.method == "POST":
        credential = credentials.issue_credential(access=request.access, run_id=run_id)
        return redirect_with_secret(request, request.path, intro=CREDENTIAL_INTRO, secret=credential)
    run = get_run(request.access, run_id)
    require_owner(request.access, run)
    if PARAMETER not in request.GET:
        return redirect("run", run_id)
    return render(request, "runs/executor.html", {"run": run, "url": credentials.remote_url(run_id)})
