"""Prometheus metrics. They are read from Postgres, so any web process gives those of the whole installation."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from django.db.models import Count, Sum
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from apps.approvals.models import Approval, ApprovalStatus
from apps.budgets.models import DailyUsage
from apps.operations import fleet
from apps.operations.alerts import open_alerts
from apps.operations.models import Cause
from apps.runs.models import Halt, Run


class _UsageCounter(NamedTuple):
    column: str  # of DailyUsage
    name: str
    description: str
    divisor: int = 1


USAGE_COUNTERS = (
    _UsageCounter("input_tokens", "input_tokens", "Tokens sent to models"),
    _UsageCounter("output_tokens", "output_tokens", "Tokens received from models"),
    _UsageCounter("model_micros", "model_spend_dollars", "Spend on models that have a price", divisor=10**6),
    _UsageCounter("retries", "retries", "Failed model requests and retried turns"),
    _UsageCounter("sandbox_ms", "sandbox_seconds", "Time for which runs had a sandbox", divisor=1000),
    _UsageCounter("traffic_bytes", "traffic_bytes", "Bytes through the proxy"),
)


class InstallationCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        yield from _run_metrics()
        yield from _fleet_metrics()
        yield from _usage_metrics()


def _run_metrics() -> Iterator[Metric]:
    runs = Run.objects.values_list("project__slug", "state").annotate(count=Count("id"))
    yield _gauge("runs", "Runs", ["project", "state"], runs)

    pending = Approval.objects.filter(status=ApprovalStatus.PENDING)
    pending_by_project = pending.values_list("run__project__slug").annotate(count=Count("id"))
    yield _gauge("pending_approvals", "Pending approvals", ["project"], pending_by_project)

    alerts_by_cause = dict.fromkeys(Cause.values, 0)
    alerts_by_cause.update(open_alerts().values_list("cause").annotate(count=Count("id")))
    yield _gauge("open_alerts", "Alerts whose cause lasts", ["cause"], alerts_by_cause.items())

    yield _gauge("everything_stopped", "Whether the switch is on anywhere", [], [(Halt.objects.exists(),)])


def _fleet_metrics() -> Iterator[Metric]:
    hosts = [worker.host for worker in fleet.workers()]
    yield _worker_gauge("up", "Whether it answers", {host.id: host.answers for host in hosts})
    yield _worker_gauge("draining", "Whether an operator drains it", {host.id: host.is_draining for host in hosts})

    up = [host for host in hosts if host.answers]  # the last figures of any other worker may no longer hold
    yield _worker_gauge("slots", "How many turns it can run at once", {host.id: host.slots for host in up})
    yield _worker_gauge("busy_slots", "How many turns it runs", {host.id: host.busy_slots for host in up})
    yield _worker_gauge("sandboxes", "Its live sandboxes", {host.id: host.sandboxes for host in up})
    yield _worker_gauge("free_disk_bytes", "Free space for its workspaces", {host.id: host.free_bytes for host in up})

    queued_runs = [(queue.name, queue.runs) for queue in fleet.queues(hosts)]
    yield _gauge("queued_runs", "Runs in a queue", ["queue"], queued_runs)


def _usage_metrics() -> Iterator[Metric]:
    sums = {f"all_{counter.column}": Sum(counter.column) for counter in USAGE_COUNTERS}
    rows = DailyUsage.objects.values("project__slug").annotate(**sums)
    for counter in USAGE_COUNTERS:
        metric = CounterMetricFamily(f"sandgate_{counter.name}", counter.description, labels=["project"])
        for row in rows:
            metric.add_metric([row["project__slug"]], row[f"all_{counter.column}"] / counter.divisor)  # type: ignore[literal-required]
        yield metric


def _worker_gauge(name: str, description: str, values_by_worker: dict[str, int]) -> Metric:
    return _gauge(f"worker_{name}", description, ["worker"], values_by_worker.items())


def _gauge(name: str, description: str, labels: list[str], rows: Iterable[tuple]) -> Metric:
    """Return a gauge. Each row has a value for each label, and then the number."""
    gauge = GaugeMetricFamily(f"sandgate_{name}", description, labels=labels)
    for *label_values, number in rows:
        gauge.add_metric(label_values, number)
    return gauge
