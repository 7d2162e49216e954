"""Workers and queues, and what an operator can do with a worker."""

import contextlib
from dataclasses import dataclass
from datetime import datetime

import redis
from django.conf import settings
from django.db import transaction
from django.db.models import Count, Min, Q

from apps.accounts.access import Access, operated_projects
from apps.audit import log as audit
from apps.budgets.limits import Persistence
from apps.core.errors import Conflict, NotFound
from apps.lifecycle.models import Host
from apps.lifecycle.stop import finish_stop_unchecked
from apps.runs.models import EnvironmentState, Run, RunState
from apps.runs.turns import SHARED_QUEUE, host_queue
from apps.runs.writer import writing


@dataclass(frozen=True)
class Worker:
    host: Host
    workspaces: int
    unmovable: int  # how many of those are ephemeral, mounted, or too large to save


@dataclass(frozen=True)
class Queue:
    name: str
    runs: int  # how many are queued
    oldest: datetime | None  # since when the first has waited
    tasks: int | None  # the queue's length in Redis, or None if Redis doesn't answer
    workers: int


def workers() -> list[Worker]:
    has_files = Q(environment_state__in=[EnvironmentState.READY, EnvironmentState.PREPARING])
    is_unmovable = Q(is_pinned=True) | Q(persistence=Persistence.EPHEMERAL) | Q(snapshot_failed=True)
    runs_by_host = Run.objects.exclude(host_id="").filter(has_files).values("host_id")
    rows = runs_by_host.annotate(workspaces=Count("id"), unmovable=Count("id", filter=is_unmovable))
    workspaces = {row["host_id"]: row["workspaces"] for row in rows}
    unmovable = {row["host_id"]: row["unmovable"] for row in rows}
    hosts = Host.objects.with_database_time().order_by("name", "id")
    return [Worker(host, workspaces.get(host.id, 0), unmovable.get(host.id, 0)) for host in hosts]


def queues(hosts: list[Host]) -> list[Queue]:
    """Return the shared queue, and then each worker's own."""
    worker_counts = {SHARED_QUEUE: len([host for host in hosts if host.state == "serving"])}
    for host in hosts:
        worker_counts[host_queue(host.id)] = 1 if host.answers else 0
    lengths = _lengths_in_redis(list(worker_counts))
    queued_runs = _queued_runs_by_queue(hosts)
    result = []
    for name, worker_count in worker_counts.items():
        runs, oldest = queued_runs.get(name, (0, None))
        result.append(Queue(name, runs, oldest, tasks=lengths.get(name), workers=worker_count))
    return result


def _lengths_in_redis(names: list[str]) -> dict[str, int]:
    try:
        with redis.Redis.from_url(settings.REDIS_URL, socket_timeout=2) as client:
            return {name: client.llen(name) for name in names}
    except (redis.RedisError, OSError):
        return {}


def _queued_runs_by_queue(hosts: list[Host]) -> dict[str, tuple[int, datetime | None]]:
    """Return how many runs wait in each queue, and since when the first has."""
    queued = Run.objects.filter(state=RunState.QUEUED)
    is_on_a_worker = ~Q(environment_state=EnvironmentState.NONE) & Q(host_id__in=[host.id for host in hosts])
    rows = queued.filter(is_on_a_worker).values("host_id").annotate(runs=Count("id"), oldest=Min("state_since"))
    by_queue = {host_queue(row["host_id"]): (row["runs"], row["oldest"]) for row in rows}
    shared = queued.exclude(is_on_a_worker).aggregate(runs=Count("id"), oldest=Min("state_since"))
    by_queue[SHARED_QUEUE] = (shared["runs"], shared["oldest"])
    return by_queue


@transaction.atomic
def set_draining(*, access: Access, host_id: str, is_draining: bool) -> None:
    host = _lock_host(access, host_id)
    Host.objects.filter(id=host.id).update(is_draining=is_draining)
    _audit("worker.draining" if is_draining else "worker.serving", access, host)


def remove_worker(*, access: Access, host_id: str) -> None:
    """Forget a worker that won't come back. If it does, it deletes what it still has of the runs that left it."""
    with transaction.atomic():
        host = _lock_host(access, host_id)
        if not host.is_gone and not host.has_exited:
            raise Conflict("This worker still holds its lease. End it first.")
        host.delete()
        _audit("worker.removed", access, Host(id=host_id, name=host.name))
    for run_id in Run.objects.filter(host_id=host_id, state=RunState.STOPPING).values_list("id", flat=True):
        with contextlib.suppress(NotFound), writing(run_id) as writer:
            finish_stop_unchecked(writer, access.user)


def _lock_host(access: Access, host_id: str) -> Host:
    operated_projects(access)  # this raises unless the user is an operator
    if host := Host.objects.with_database_time().filter(id=host_id).select_for_update().first():
        return host
    raise NotFound(f"There is no worker '{host_id}'.")


def _audit(action: str, access: Access, host: Host) -> None:
    for project_id in operated_projects(access):
        audit.record(action, actor=access.user, project_id=project_id, subject_id=host.id, name=host.name)
