"""What a project has cost in a month, as a page and as CSV."""

from collections.abc import Mapping
from datetime import date, timedelta

from django.http import HttpResponse
from django.shortcuts import render

from apps.accounts.access import operated_projects
from apps.accounts.models import Project, Role
from apps.budgets.limits import Limits
from apps.core.downloads import attachment_headers
from apps.dashboard.charts import Chart, chart
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.presentation import usd
from apps.insights.costs import Cost, as_csv, cost_of_month, first_day_of, most_expensive_runs
from apps.runs.models import Run

SHOWN_RUNS = 25


@page("GET")
def costs(request: PageRequest) -> HttpResponse:
    project, first_day = _chosen_project_and_month(request)
    month = cost_of_month(project.id, first_day)
    dearest = most_expensive_runs(project.id, first_day, SHOWN_RUNS)
    runs = Run.objects.select_related("owner").in_bulk(dearest)
    limit_cents = Limits.of(project.id).monthly_spend_cents
    is_current_month = month.projected_usd is not None
    context = {
        "project": project,
        "projects": request.access.projects(Role.OPERATOR),
        "month": month,
        "previous": f"{first_day - timedelta(days=1):%Y-%m}",
        "next": None if is_current_month else f"{first_day + timedelta(days=31):%Y-%m}",
        "limit_usd": limit_cents / 100 if limit_cents else None,
        "charts": _charts(month.total, month.days),
        "runs": [(run_id, runs.get(run_id), cost) for run_id, cost in dearest.items()],
    }
    return render(request, "operations/costs.html", context)


@page("GET")
def costs_csv(request: PageRequest) -> HttpResponse:
    project, first_day = _chosen_project_and_month(request)
    name = f"costs-{project.slug}-{first_day:%Y-%m}.csv"
    return HttpResponse(as_csv(project.id, first_day), headers=attachment_headers(name))


def _chosen_project_and_month(request: PageRequest) -> tuple[Project, date]:
    access = request.access
    operated_projects(access)  # this refuses someone who is no operator
    slug = request.GET.get("project") or access.projects(Role.OPERATOR)[0].slug
    return access.project(slug, Role.OPERATOR), first_day_of(request.GET.get("month"))


def _charts(total: Cost, days: Mapping[date, Cost]) -> list[Chart]:
    """A day without use has the value None, so that it gets no bar."""
    dollars = {day: cost.total_usd or None for day, cost in days.items()}
    tokens = {day: (cost.input_tokens + cost.output_tokens) or None for day, cost in days.items()}
    hours = {day: cost.sandbox_hours or None for day, cost in days.items()}
    return [
        chart("Cost", total.total_usd, dollars, usd),
        chart("Tokens", total.input_tokens + total.output_tokens, tokens, "{:,.0f}".format),
        chart("Sandbox hours", total.sandbox_hours, hours, "{:,.2f}".format),
    ]
