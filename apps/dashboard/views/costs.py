from datetime import date, timedelta

from django.http import HttpResponse
from django.shortcuts import render

from apps.accounts.access import operated_projects
from apps.accounts.models import Project, Role
from apps.budgets.limits import Limits
from apps.core.downloads import attachment_headers
from apps.dashboard.charts import chart
from apps.dashboard.guard import PageRequest, page
from apps.dashboard.presentation import usd
from apps.insights.costs import as_csv, cost_of_month, dearest_runs, first_day_of
from apps.runs.models import Run

SHOWN_RUNS = 25


@page("GET")
def costs(request: PageRequest) -> HttpResponse:
    project, first_day = _chosen(request)
    month = cost_of_month(project.id, first_day)
    total, days = month.total, month.days.items()
    dearest = dearest_runs(project.id, first_day, SHOWN_RUNS)
    runs, limit = Run.objects.select_related("owner").in_bulk(dearest), Limits.of(project.id).monthly_spend_cents
    tokens = {day: cost.input_tokens + cost.output_tokens or None for day, cost in days}
    context = {
        "project": project,
        "projects": request.access.projects(Role.OPERATOR),
        "month": month,
        "previous": f"{first_day - timedelta(days=1):%Y-%m}",
        "next": None if month.projected_usd is not None else f"{first_day + timedelta(days=31):%Y-%m}",
        "limit_usd": limit and limit / 100,
        "charts": [
            chart("Cost", total.total_usd, {day: cost.total_usd or None for day, cost in days}, usd),
            chart("Tokens", total.input_tokens + total.output_tokens, tokens, "{:,.0f}".format),
            chart(
                "Sandbox hours",
                total.sandbox_hours,
                {day: cost.sandbox_hours or None for day, cost in days},
                "{:,.2f}".format,
            ),
        ],
        "runs": [(run_id, runs.get(run_id), cost) for run_id, cost in dearest.items()],
    }
    return render(request, "operations/costs.html", context)


@page("GET")
def costs_csv(request: PageRequest) -> HttpResponse:
    project, first_day = _chosen(request)
    name = f"costs-{project.slug}-{first_day:%Y-%m}.csv"
    return HttpResponse(as_csv(project.id, first_day), headers=attachment_headers(name))


def _chosen(request: PageRequest) -> tuple[Project, date]:
    operated_projects(access := request.access)
    slug = request.GET.get("project") or access.projects(Role.OPERATOR)[0].slug
    return access.project(slug, Role.OPERATOR), first_day_of(request.GET.get("month"))
