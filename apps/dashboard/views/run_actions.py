"""The forms and buttons on a run's page."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.urls import reverse

from apps.approvals.decisions import MAX_REASON_LENGTH
from apps.compliance.erasure.request import delete_run
from apps.dashboard.forms import Dollars, Form, Text
from apps.dashboard.page_views import PageRequest, action_done, cleaned_or_refuse, go_to, page
from apps.lifecycle.expiry import keep_alive
from apps.lifecycle.fork import fork_run
from apps.lifecycle.inputs import Cancel, Message, ask_model_again, retry_turn, submit, update_run
from apps.lifecycle.pause import pause_run
from apps.lifecycle.stop import request_stop, resume_run
from apps.runs.content import Part


class MessageForm(Form):
    message = Text()


class SpendForm(Form):
    limit = Dollars()


class StopForm(Form):
    reason = forms.CharField(max_length=MAX_REASON_LENGTH)


@page("POST")
def message(request: PageRequest, run_id: str) -> HttpResponse:
    text = cleaned_or_refuse(MessageForm(request.POST))["message"]
    submit(access=request.access, run_id=run_id, inputs=[Message([Part(text=text)])])
    return action_done(request, reverse("run", args=[run_id]))


@page("POST")
def cancel(request: PageRequest, run_id: str) -> HttpResponse:
    submit(access=request.access, run_id=run_id, inputs=[Cancel()])
    return action_done(request, reverse("run", args=[run_id]))


@page("POST")
def stop(request: PageRequest, run_id: str) -> HttpResponse:
    reason = cleaned_or_refuse(StopForm(request.POST))["reason"]
    request_stop(access=request.access, run_id=run_id, reason=reason)
    return action_done(request, reverse("run", args=[run_id]))


@page("POST")
def resume(request: PageRequest, run_id: str) -> HttpResponse:
    resume_run(access=request.access, run_id=run_id)
    messages.success(request, "The run is resumed.")
    return action_done(request, reverse("run", args=[run_id]))


@page("POST")
def pause(request: PageRequest, run_id: str) -> HttpResponse:
    pause_run(access=request.access, run_id=run_id)
    return action_done(request, reverse("run", args=[run_id]))


@page("POST")
def retry(request: PageRequest, run_id: str) -> HttpResponse:
    retry_turn(access=request.access, run_id=run_id)
    messages.success(request, "The turn is tried again.")
    return action_done(request, reverse("run", args=[run_id]))


@page("POST")
def ask_again(request: PageRequest, run_id: str) -> HttpResponse:
    ask_model_again(access=request.access, run_id=run_id)
    messages.success(request, "The model is asked again.")
    return action_done(request, reverse("run", args=[run_id]))


@page("POST")
def keepalive(request: PageRequest, run_id: str) -> HttpResponse:
    keep_alive(access=request.access, run_id=run_id)
    messages.success(request, "The run's idle time starts again.")
    return action_done(request, reverse("run", args=[run_id]))


@page("POST")
def spend_limit(request: PageRequest, run_id: str) -> HttpResponse:
    dollars = cleaned_or_refuse(SpendForm(request.POST))["limit"]
    limits = {"spend_limit_cents": int(dollars * 100) if dollars else None}
    update_run(access=request.access, run_id=run_id, metadata=None, agent={}, limits=limits)
    messages.success(request, "The spend limit is saved.")
    return action_done(request, reverse("run", args=[run_id]))


@page("POST")
def fork(request: PageRequest, run_id: str) -> HttpResponse:
    forked = fork_run(access=request.access, run_id=run_id, turn_id=request.POST.get("turn", ""))
    return go_to(request, reverse("run", args=[forked.id]))


@page("POST")
def delete(request: PageRequest, run_id: str) -> HttpResponse:
    erasure, _ = delete_run(access=request.access, run_id=run_id)
    return go_to(request, reverse("erasure", args=[erasure.id]))
