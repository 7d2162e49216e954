"""The Fleet page: the workers, their queues and their sandboxes."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.access import operated_projects
from apps.dashboard.page_views import PageRequest, page
from apps.lifecycle.live_runs import Reports
from apps.operations import fleet as workers
from apps.runs.models import Run
from apps.runs.turns import host_queue

SHOWN = 200


@page("GET", "POST")
def fleet(request: PageRequest) -> HttpResponse:
    project_ids = operated_projects(request.access)
    if request.method == "POST":
        _change_worker(request)
        return redirect("fleet")
    found = workers.workers()
    hosts = [each.host for each in found]
    labels = {host_queue(host.id): host.label for host in hosts}
    reports = Reports.of(hosts)
    holders = reports.holders
    held = reports.on_workers(Run.objects.filter(project_id__in=project_ids))
    context = {
        "workers": found,
        "queues": [(each, labels.get(each.name)) for each in workers.queues(hosts)],
        "sandboxes": [(run, holders[run.id]) for run in held.order_by("host_id", "-id")[:SHOWN]],
        "sandbox_count": held.count(),
        "silent_workers": reports.silent,
        "shown": SHOWN,
    }
    return render(request, "operations/fleet.html", context)


def _change_worker(request: PageRequest) -> None:
    host_id = request.POST.get("worker", "").replace("\0", "")
    action = request.POST.get("action")
    if action == "remove":
        workers.remove_worker(access=request.access, host_id=host_id)
        messages.success(request, "The worker is removed.")
        return
    is_draining = action == "drain"
    workers.set_draining(access=request.access, host_id=host_id, is_draining=is_draining)
    messages.success(request, "The drain has begun." if is_draining else "The drain has ended.")
