"""The operator's console: alerts, stops and the runs that are live."""

from datetime import timedelta

from django import forms
from django.contrib import messages
from django.db.models import Case, When
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import Role
from apps.dashboard.guard import PageRequest, done, page, valid
from apps.dashboard.views.run_actions import StopForm
from apps.operations import alerts, stops
from apps.operations.models import Cause
from apps.runs.models import Run, RunState

SHOWN = 100
STOPS_SHOWN_FOR = timedelta(days=1)


class StopManyForm(StopForm):
    target = forms.CharField()  # "selection", "everything", "project:SLUG" or "run:ID"


@page("GET")
def console(request: PageRequest) -> HttpResponse:
    access = request.access
    ours = Run.objects.filter(project_id__in=alerts.operated_projects(access)).select_related("owner", "project")
    found = alerts.alerts_for(access).select_related("run__project", "run__owner")
    urgency = Case(*(When(cause=cause, then=rank) for rank, cause in enumerate([Cause.STOP_UNCONFIRMED, *Cause])))
    current = found.filter(resolved_at=None).order_by(urgency, "id")
    live = alerts.with_stuck_reason(ours & stops.live_runs())
    is_idle = Case(When(state=RunState.IDLE, then=1), default=0)
    stopped = ours.filter(state=RunState.STOPPED, state_since__gt=timezone.now() - STOPS_SHOWN_FOR)
    context = {
        "new": current.filter(acknowledged_by="")[:SHOWN],
        "acknowledged": current.exclude(acknowledged_by="")[:SHOWN],
        "alert_count": current.count(),
        "resolved": found.exclude(resolved_at=None).order_by("-resolved_at")[:10],
        "stops": (ours.filter(state=RunState.STOPPING) | stopped).order_by("-state", "-state_since")[:SHOWN],
        "live": live.order_by("stuck_reason", is_idle, "-id")[:SHOWN],  # type: ignore[misc]
        "live_count": live.count(),
        "projects": access.projects(Role.OPERATOR),
        "shown": SHOWN,
    }
    return render(request, "operations/console.html", context)


@page("POST")
def stop_many(request: PageRequest) -> HttpResponse:
    alerts.operated_projects(access := request.access)
    given = valid(StopManyForm(request.POST))
    (kind, _, name), reason = given["target"].partition(":"), given["reason"]
    if kind == "everything":
        stopped = stops.stop_everything(access=access, reason=reason)
    elif kind == "project":
        stopped = stops.stop_project(access=access, slug=name, reason=reason)
    else:
        run_ids = [name] if kind == "run" else [each for each in request.POST.getlist("run") if each.isidentifier()]
        stopped = stops.stop_selection(access=access, run_ids=run_ids, reason=reason)
    count = f"{len(stopped):,} run{'s' * (len(stopped) != 1)}"
    messages.success(request, f"Asked {count} to stop. The checks are under Stops." if stopped else "No run was live.")
    return redirect("console")


@page("POST")
def lift(request: PageRequest) -> HttpResponse:
    stops.lift_switch(access=request.access)
    messages.success(request, "New runs can start. Those that were stopped stay so until they are resumed.")
    return redirect("console")


@page("POST")
def acknowledge(request: PageRequest, alert_id: str) -> HttpResponse:
    alerts.acknowledge(access=request.access, alert_id=alert_id)
    return done(request, reverse("console"))
