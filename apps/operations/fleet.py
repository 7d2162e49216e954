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
from apps.core.errors import Conflict, NotFound
from apps.lifecycle.models import Host
from apps.lifecycle.stop import close_unchecked
from apps.runs.models import EnvironmentState, Run, RunState
from apps.runs.turns import SHARED_QUEUE, host_queue
from apps.runs.writer import writing


@dataclass(frozen=True)
class Worker:
    host: Host
    workspaces: int
    unmovable: int  # of those: ephemeral, mounted, or too large to save


@dataclass(frozen=True)
class Queue:
    name: str
    runs: int
    oldest: datetime | None
    tasks: int | None  # in Redis, if it answers
    workers: int


def workers() -> list[Worker]:
    stays = Q(is_pinned=True) | Q(persistence="ephemeral") | Q(snapshot_failed=True)
    held = Run.objects.exclude(host_id="").filter(
        environment_state__in=[EnvironmentState.READY, EnvironmentState.PREPARING]
    )
    counts = {
        row["host_id"]: (row["all"], row["staying"])
        for row in held.values("host_id").annotate(all=Count("id"), staying=Count("id", filter=stays))
    }
    return [Worker(host, *counts.get(host.id, (0, 0))) for host in Host.objects.timed().order_by("name", "id")]


def queues(hosts: list[Host]) -> list[Queue]:
    served = {SHARED_QUEUE: sum(host.state == "serving" for host in hosts)}
    served |= {host_queue(host.id): int(host.answers) for host in hosts}
    lengths: dict[str, int] = {}
    with (
        contextlib.suppress(redis.RedisError, OSError),
        redis.Redis.from_url(settings.REDIS_URL, socket_timeout=2) as client,
    ):
        lengths = {name: client.llen(name) for name in served}
    queued, found = Run.objects.filter(state=RunState.QUEUED), []
    placed = ~Q(environment_state=EnvironmentState.NONE) & Q(host_id__in=[host.id for host in hosts])
    own = queued.filter(placed).values("host_id").annotate(runs=Count("id"), oldest=Min("state_since"))
    waiting = {host_queue(row["host_id"]): (row["runs"], row["oldest"]) for row in own}
    shared = queued.exclude(placed).aggregate(runs=Count("id"), oldest=Min("state_since"))
    waiting[SHARED_QUEUE] = (shared["runs"], shared["oldest"])
    for name, count in served.items():
        found.append(Queue(name, *waiting.get(name, (0, None)), lengths.get(name), count))
    return found


@transaction.atomic
def set_draining(*, access: Access, host_id: str, is_draining: bool) -> None:
    host = _host(access, host_id)
    Host.objects.filter(id=host.id).update(is_draining=is_draining)
    _record("worker.draining" if is_draining else "worker.serving", access, host)


def remove_worker(*, access: Access, host_id: str) -> None:
    """For a machine that won't come back. If it does, it deletes what it still has of runs that left it."""
    with transaction.atomic():
        host = _host(access, host_id)
        if not host.is_gone and not host.has_exited:
            raise Conflict("This worker still holds its lease. End it first.")
        host.delete()
        _record("worker.removed", access, Host(id=host_id, name=host.name))
    for run_id in Run.objects.filter(host_id=host_id, state=RunState.STOPPING).values_list("id", flat=True):
        with contextlib.suppress(NotFound), writing(run_id) as writer:
            close_unchecked(writer, access.user)


def _host(access: Access, host_id: str) -> Host:
    operated_projects(access)
    if host := Host.objects.timed().filter(id=host_id).select_for_update().first():
        return host
    raise NotFound(f"There is no worker '{host_id}'.")


def _record(action: str, access: Access, host: Host) -> None:
    for project_id in operated_projects(access):
        audit.record(action, actor=access.user, project_id=project_id, subject_id=host.id, name=host.name)
