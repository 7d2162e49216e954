"""Fewer asks: charts of a project's requests, and what could be allowed."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

from django.http import HttpResponse
from django.shortcuts import render

from apps.core.errors import Forbidden
from apps.dashboard.guard import PageRequest, page
from apps.dashboard.presentation import duration
from apps.insights.figures import Figures, daily_figures
from apps.insights.suggestions import LEAST_APPROVALS, suggestions_for
from apps.runs.selectors import OVERSEERS

PERIODS = ("14", "30", "90")
WIDTH, HEIGHT = 300, 90


@dataclass(frozen=True)
class Bar:
    day: date
    label: str
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Chart:
    title: str
    headline: str
    top: str
    bars: list[Bar]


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
        "first_day": min(daily),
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
    values: dict[date, float | None] = {day: getattr(figures, name) for day, figures in daily.items()}
    top, step, bars = top or max(filter(None, values.values()), default=1), WIDTH / len(values), []
    for index, (day, value) in enumerate(values.items()):
        if value is not None:
            height = max(1.5, value / top * HEIGHT)
            bars.append(
                Bar(day, word(value), *(round(each, 1) for each in (index * step, HEIGHT - height, step * 0.8, height)))
            )
    return Chart(title, "None yet" if getattr(total, name) is None else word(getattr(total, name)), word(top), bars)
