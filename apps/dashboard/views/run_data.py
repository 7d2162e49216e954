"""A run's Data tab, which maps where its data is kept."""

from django.http import HttpResponse
from django.shortcuts import render

from apps.compliance.data_map import data_map
from apps.compliance.stores.interface import Place
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.run_context import run_context
from apps.runs.opening import open_run
from apps.runs.selectors import require_may_delete


@page("GET")
def run_data(request: PageRequest, run_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    require_may_delete(request.access, run)
    holdings = data_map(run)
    zones = []
    for place in Place:
        holdings_there = [each for each in holdings if each.store.place is place]
        zones.append((place, holdings_there))
    context = {"holdings": holdings, "zones": zones, "holds": run.hold_set.order_by("id")}
    return render(request, "runs/data.html", run_context(request.access, run) | context)
