from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.urls import reverse

from apps.approvals.decisions import MAX_REASON_LENGTH
from apps.compliance.erasure import delete_run
from apps.dashboard.forms import Form, Text
from apps.dashboard.guard import PageRequest, done, go_to, page, valid
from apps.execution.endings import request_stop, resume_run
from apps.harness.inputs import Cancel, Message, submit
from apps.runs.content import Part


class MessageForm(Form):
    message = Text()


class StopForm(Form):
    reason = forms.CharField(max_length=MAX_REASON_LENGTH)


@page("POST")
def message(request: PageRequest, run_id: str) -> HttpResponse:
    text = valid(MessageForm(request.POST))["message"]
    submit(access=request.access, run_id=run_id, inputs=[Message([Part(text=text)])])
    return done(request, reverse("run", args=[run_id]))


@page("POST")
def cancel(request: PageRequest, run_id: str) -> HttpResponse:
    submit(access=request.access, run_id=run_id, inputs=[Cancel()])
    return done(request, reverse("run", args=[run_id]))


@page("POST")
def stop(request: PageRequest, run_id: str) -> HttpResponse:
    request_stop(access=request.access, run_id=run_id, reason=valid(StopForm(request.POST))["reason"])
    return done(request, reverse("run", args=[run_id]))


@page("POST")
def resume(request: PageRequest, run_id: str) -> HttpResponse:
    resume_run(access=request.access, run_id=run_id)
    return done(request, reverse("run", args=[run_id]))


@page("POST")
def delete(request: PageRequest, run_id: str) -> HttpResponse:
    if delete_run(access=request.access, run_id=run_id):
        messages.success(request, "The run's key, records and workspace are destroyed.")
    else:
        messages.warning(
            request, "The run's key and records are destroyed. Its workspace goes when its worker answers."
        )
    return go_to(request, reverse("runs"))
