from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.dashboard.guard import PageRequest, page
from apps.operations import fleet as workers
from apps.operations.alerts import operated_projects
from apps.operations.stops import live_runs
from apps.runs.models import EnvironmentState
from apps.runs.turns import host_queue

SHOWN = 200


@page("GET", "POST")
def fleet(request: PageRequest) -> HttpResponse:
    access = request.access
    project_ids = operated_projects(access)
    if request.method == "POST":
        host_id, action = request.POST.get("worker", "").replace("\0", ""), request.POST.get("action")
        if action == "remove":
            workers.remove_worker(access=access, host_id=host_id)
        else:
            workers.set_draining(access=access, host_id=host_id, is_draining=action == "drain")
        return redirect("fleet")
    found = workers.workers()
    hosts = {each.host.id: each.host for each in found}
    labels = {host_queue(host.id): host.label for host in hosts.values()}
    has_files = (EnvironmentState.PREPARING, EnvironmentState.READY)
    runs = live_runs().filter(project_id__in=project_ids, environment_state__in=has_files).select_related("project")
    context = {
        "workers": found,
        "queues": [(each, labels.get(each.name)) for each in workers.queues(list(hosts.values()))],
        "sandboxes": [(run, hosts.get(run.host_id)) for run in runs.order_by("host_id", "-id")[:SHOWN]],
        "shown": SHOWN,
    }
    return render(request, "operations/fleet.html", context)
