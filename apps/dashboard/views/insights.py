"""Fewer asks: charts of a project's requests, and what could be allowed."""

from collections.abc import Callable
from datetime import date

from django.http import HttpResponse
from django.shortcuts import render

from apps.core.errors import Forbidden
from apps.dashboard.charts import Chart, chart
from apps.dashboard.guard import PageRequest, page
from apps.dashboard.presentation import duration
from apps.insights.figures import Figures, daily_figures
from apps.insights.suggestions import LEAST_APPROVALS, suggestions_for
from apps.runs.selectors import OVERSEERS

PERIODS = ("14", "30", "90")


@page("GET")
def insights(request: PageRequest) -> HttpResponse:
    projects = list(request.access.projects(*OVERSEERS))
    if not projects:
        raise Forbidden("This page needs a role that sees all of a project's runs, such as reviewer.")
    project = request.access.project(request.GET.get("project") or projects[0].slug, *OVERSEERS)
    days = request.GET["days"] if request.GET.get("days") in PERIODS else PERIODS[0]
    total, daily = daily_figures(project.id, int(days))
    charts = [
        _chart("Asks per run", "asks_per_run", "{:.1f}".format, total, daily),
        _chart("Median time to a decision", "median_seconds", lambda seconds: duration(seconds * 1000), total, daily),
        _chart("Approval rate", "approval_rate", "{:.0%}".format, total, daily, top=1),
    ]
    context = {
        "project": project,
        "projects": projects,
        "periods": PERIODS,
        "days": days,
        "total": total,
        "charts": charts,
    }
    return render(
        request,
        "approvals/insights.html",
        context | {"suggestions": suggestions_for(project.id), "least": LEAST_APPROVALS},
    )


def _chart(
    title: str, name: str, word: Callable[[float], str], total: Figures, daily: dict[date, Figures], top: float = 0
) -> Chart:
    values = {day: getattr(figures, name) for day, figures in daily.items()}
    return chart(title, getattr(total, name), values, word, top)
