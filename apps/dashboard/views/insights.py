"""The page "Fewer asks": charts of a project's requests, and suggestions of what its policy could allow."""

from datetime import date

from django.http import HttpResponse
from django.shortcuts import render

from apps.core.errors import Forbidden
from apps.dashboard.charts import Chart, chart
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.presentation import duration
from apps.insights.figures import Figures, daily_figures
from apps.insights.suggestions import MIN_APPROVALS, suggestions_for
from apps.runs.selectors import OVERSEERS

PERIODS = ("14", "30", "90")


@page("GET")
def insights(request: PageRequest) -> HttpResponse:
    projects = list(request.access.projects(*OVERSEERS))
    if not projects:
        raise Forbidden("This page needs a role that sees all of a project's runs, such as reviewer.")
    project = request.access.project(request.GET.get("project") or projects[0].slug, *OVERSEERS)
    days = request.GET.get("days", "")
    if days not in PERIODS:
        days = PERIODS[0]
    total, daily = daily_figures(project.id, int(days))
    context = {
        "project": project,
        "projects": projects,
        "periods": PERIODS,
        "days": days,
        "total": total,
        "charts": _charts(total, daily),
        "suggestions": suggestions_for(project.id),
        "least": MIN_APPROVALS,
    }
    return render(request, "approvals/insights.html", context)


def _charts(total: Figures, daily: dict[date, Figures]) -> list[Chart]:
    asks = {day: figures.asks_per_run for day, figures in daily.items()}
    waits = {day: figures.median_seconds for day, figures in daily.items()}
    rates = {day: figures.approval_rate for day, figures in daily.items()}
    return [
        chart("Asks per run", total.asks_per_run, asks, "{:.1f}".format),
        chart("Median time to a decision", total.median_seconds, waits, lambda seconds: duration(seconds * 1000)),
        chart("Approval rate", total.approval_rate, rates, "{:.0%}".format, top=1),
    ]
