"""The operator's console: alerts, stops and the runs that are live."""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Case, Count, Q, QuerySet, When
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone

from apps.accounts.access import Access, operated_projects
from apps.accounts.models import Role
from apps.dashboard.forms import Form
from apps.dashboard.page_views import PageRequest, action_done, cleaned_or_refuse, go_to, page
from apps.dashboard.views.run_actions import StopForm
from apps.lifecycle import bulk_resume, bulk_stop
from apps.lifecycle.live_runs import Reports
from apps.operations import alerts
from apps.operations.diagnosis import Finding, findings
from apps.operations.models import Alert, Cause
from apps.runs.halts import halts_of
from apps.runs.models import Run, RunState

CONFIRM_SECONDS = 5
SHOWN = 100
SHOWN_RESOLVED_ALERTS = 10
STOPS_SHOWN_FOR = timedelta(days=1)


class StopManyForm(StopForm):
    target = forms.CharField()  # "selection", "everything", "project:SLUG" or "run:ID"


class LiftedStopForm(Form):
    halted_at = forms.DateTimeField()


@page("GET")
def console(request: PageRequest) -> HttpResponse:
    access = request.access
    project_ids = operated_projects(access)
    runs = Run.objects.filter(project_id__in=project_ids)
    shown = runs.select_related("owner", "project")
    reports = Reports.latest()
    live = alerts.with_stuck_reason(reports.live(shown))
    is_idle = Case(When(state=RunState.IDLE, then=1), default=0)
    is_recent = Q(state=RunState.STOPPED, state_since__gt=timezone.now() - STOPS_SHOWN_FOR)
    recent_stops = shown.filter(Q(state=RunState.STOPPING) | is_recent)
    context = {
        **_alerts_context(access, project_ids),
        "live": live.order_by("stuck_reason", is_idle, "-id")[:SHOWN],  # type: ignore[misc]
        "live_count": live.count(),
        "silent_workers": reports.silent_about(runs),
        "stops": recent_stops.order_by("-state", "-state_since")[:SHOWN],
        "stop_counts": recent_stops.aggregate(all=Count("id"), unconfirmed=Count("id", Q(state=RunState.STOPPING))),
        "lifted_stops": bulk_resume.lifted_stops(project_ids),
        "projects": access.projects(Role.OPERATOR),
        "shown": SHOWN,
    }
    return render(request, "operations/console.html", context)


def _alerts_context(access: Access, project_ids: list[str]) -> dict[str, Any]:
    found = alerts.alerts_for(access).select_related("run__project", "run__owner")
    most_urgent_first = [Cause.STOP_UNCONFIRMED, *Cause]
    urgency = Case(*(When(cause=cause, then=rank) for rank, cause in enumerate(most_urgent_first)))
    current = found.filter(resolved_at=None).order_by(urgency, "id")
    new = list(current.filter(acknowledged_by="")[:SHOWN])
    return {
        "new": new,
        "unraised": [] if new else _unraised(current, project_ids),
        "acknowledged": current.exclude(acknowledged_by="")[:SHOWN],
        "alert_count": current.count(),
        "resolved": found.exclude(resolved_at=None).order_by("-resolved_at")[:SHOWN_RESOLVED_ALERTS],
    }


def _unraised(current: QuerySet[Alert], project_ids: list[str]) -> list[Finding]:
    """Return the problems that have no alert yet.

    A lack of alerts can also mean that no sweep is running, so the page checks before it says that all is well.
    """
    raised = set(current.values_list("cause", "run_id", "subject_id"))
    relevant = [each for each in findings() if each.project_id is None or each.project_id in project_ids]
    return [each for each in relevant if (each.cause, each.run_id, each.subject_id) not in raised]


@page("POST")
def stop_many(request: PageRequest) -> HttpResponse:
    access = request.access
    operated_projects(access)  # this refuses someone who is no operator
    values = cleaned_or_refuse(StopManyForm(request.POST))
    kind, _, name = values["target"].partition(":")
    reason = values["reason"]
    if kind == "everything":
        stopped = bulk_stop.stop_everything(access=access, reason=reason)
    elif kind == "project":
        stopped = bulk_stop.stop_project(access=access, slug=name, reason=reason)
    else:
        ticked_ids = [each for each in request.POST.getlist("run") if each.isidentifier()]
        run_ids = [name] if kind == "run" else ticked_ids
        stopped = bulk_stop.stop_selection(access=access, run_ids=run_ids, reason=reason)
        if not stopped.run_ids:
            messages.info(request, "Someone had stopped what you chose already.")
            return redirect("console")
    check = bulk_stop.check_stop(stopped, CONFIRM_SECONDS)
    level = messages.SUCCESS if check.is_nothing_left else messages.WARNING
    messages.add_message(request, level, check.summary)
    return redirect("console")


@page("POST")
def lift(request: PageRequest) -> HttpResponse:
    bulk_stop.lift_switch(access=request.access)
    if halts_of(*operated_projects(request.access)).exists():
        messages.warning(request, "Your stop is lifted. Another, which covers every project, is still on.")
    else:
        messages.success(request, "New runs can start. Those that were stopped stay so until they are resumed.")
    return go_to(request, reverse("console"))


@page("POST")
def resume_many(request: PageRequest) -> HttpResponse:
    access = request.access
    operated_projects(access)  # this refuses someone who is no operator
    halted_at = cleaned_or_refuse(LiftedStopForm(request.POST))["halted_at"]
    if "leave" in request.POST:
        bulk_resume.leave_stopped(access=access, halted_at=halted_at)
        messages.success(request, "They stay stopped. Each can still be resumed on its own page.")
        return redirect("console")
    resumed = bulk_resume.resume_halted(access=access, halted_at=halted_at)
    summary = f"Resumed {bulk_stop.counted_runs(len(resumed.run_ids))}."
    if resumed.refused:
        # A refusal can quote a folder's name or a reason, which don't belong in a cookie.
        messages.warning(request, f"{summary} {len(resumed.refused):,} could not be. Resume one alone to see why.")
    else:
        messages.success(request, f"{summary} A resumed run is idle until its owner sends a message.")
    return redirect("console")


@page("POST")
def acknowledge(request: PageRequest, alert_id: str) -> HttpResponse:
    alerts.acknowledge(access=request.access, alert_id=alert_id)
    return action_done(request, reverse("console"))
