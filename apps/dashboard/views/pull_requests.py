"""The form with which a run's owner asks for a pull request, and the buttons beside one."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.core.text import shorten
from apps.dashboard.forms import Form, Text, as_choices
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.run_context import run_context
from apps.pull_requests import asking
from apps.pull_requests.models import PullRequest, Stage
from apps.pull_requests.selectors import pull_requests_of, targets_of
from apps.pull_requests.text import MAX_BODY_CHARS, MAX_TITLE_CHARS, NewPullRequest
from apps.runs.models import Run
from apps.runs.opening import open_run
from apps.runs.selectors import get_run, require_owner


class PullRequestForm(Form):
    repository = forms.ChoiceField()
    title = forms.CharField(max_length=MAX_TITLE_CHARS)
    body = Text(label="Description", rows=8, required=False, max_length=MAX_BODY_CHARS, help_text="In Markdown.")
    base = forms.CharField(
        label="Base branch", required=False, max_length=250, help_text="Leave it empty for the one that was cloned."
    )


@page("GET", "POST")
def new(request: PageRequest, run_id: str) -> HttpResponse:
    access = request.access
    run = open_run(access, run_id)
    require_owner(access, run)
    is_update = pull_requests_of(run).filter(stage=Stage.OPEN).exists()
    form = _form_for(request, run, suggested_title="" if is_update else shorten(" ".join(run.title.split()), 72))
    if form.is_valid():
        with form.showing_errors():
            wanted = NewPullRequest(**form.cleaned_data)
            messages.success(request, _told_of(asking.request_pull_request(access=access, run=run, wanted=wanted)))
            return redirect("run", run.id)
    context = run_context(access, run) | {"form": form, "is_update": is_update}
    return render(request, "runs/new_pull_request.html", context, status=form.status)


@page("POST")
def change(request: PageRequest, run_id: str, pull_request_id: str) -> HttpResponse:
    access = request.access
    run = get_run(access, run_id)
    if request.POST.get("action") == "retry":
        asking.retry_pull_request(access=access, run=run, pull_request_id=pull_request_id)
        messages.success(request, "The same commit is being sent again.")
    else:
        asking.withdraw_pull_request(access=access, run=run, pull_request_id=pull_request_id)
        messages.success(request, "The request is withdrawn.")
    return HttpResponse(status=204)


def _form_for(request: PageRequest, run: Run, *, suggested_title: str) -> PullRequestForm:
    form = PullRequestForm(request.POST if request.method == "POST" else None, initial={"title": suggested_title})
    places = [target.repository.path for target in targets_of(run)]
    if len(places) > 1:
        form.set_choices("repository", as_choices(places))
    else:
        del form.fields["repository"]
    return form


def _told_of(request: PullRequest) -> str:
    if request.status == Stage.OPEN:
        return "The pull request already has all the changes."
    if request.status == Stage.SENDING:
        return "This commit is approved, and is being sent."
    return "The commit is made. It is pushed once a reviewer approves it."
