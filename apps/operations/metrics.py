"""Prometheus metrics. They are read from Postgres, so any web process gives those of the whole installation."""

from collections.abc import Iterator

from django.db.models import Count, Sum
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from apps.approvals.models import Approval, ApprovalStatus
from apps.budgets.models import DailyUsage
from apps.operations import fleet
from apps.operations.alerts import open_alerts
from apps.operations.models import Cause
from apps.runs.models import Halt, Run

# A column of the usage, its metric's name and help, and what to divide it by
COUNTERS = (
    ("input_tokens", "input_tokens", "Tokens sent to models", 1),
    ("output_tokens", "output_tokens", "Tokens received from models", 1),
    ("model_micros", "model_spend_dollars", "Spend on models that have a price", 10**6),
    ("retries", "retries", "Failed model requests and retried turns", 1),
    ("sandbox_ms", "sandbox_seconds", "Time for which runs had a sandbox", 1000),
    ("traffic_bytes", "traffic_bytes", "Bytes through the proxy", 1),
)


class Installation(Collector):
    def collect(self) -> Iterator[Metric]:
        runs = Run.objects.values_list("project__slug", "state").annotate(count=Count("id"))
        yield _gauge("runs", "Runs", ["project", "state"], list(runs))
        pending = Approval.objects.filter(status=ApprovalStatus.PENDING).values_list("run__project__slug")
        yield _gauge("pending_approvals", "Pending approvals", ["project"], list(pending.annotate(count=Count("id"))))
        alerts = dict.fromkeys(Cause.values, 0) | dict(open_alerts().values_list("cause").annotate(count=Count("id")))
        yield _gauge("open_alerts", "Alerts whose cause lasts", ["cause"], list(alerts.items()))
        yield _gauge("everything_stopped", "Whether the switch is on anywhere", [], [(Halt.objects.exists(),)])
        yield from self._fleet()
        sums = DailyUsage.objects.values("project__slug").annotate(
            **{f"all_{each[0]}": Sum(each[0]) for each in COUNTERS}
        )
        for column, name, text, divisor in COUNTERS:
            counter = CounterMetricFamily(f"sandgate_{name}", text, labels=["project"])
            for row in sums:
                counter.add_metric([row["project__slug"]], row[f"all_{column}"] / divisor)  # type: ignore[literal-required]
            yield counter

    def _fleet(self) -> Iterator[Metric]:
        hosts = [worker.host for worker in fleet.workers()]
        answering = [host for host in hosts if host.answers]  # the last figures of any other may no longer hold
        for name, text, column, reporters in (
            ("up", "Whether it answers", "answers", hosts),
            ("draining", "Whether an operator drains it", "is_draining", hosts),
            ("slots", "How many turns it can run at once", "slots", answering),
            ("busy_slots", "How many turns it runs", "busy_slots", answering),
            ("sandboxes", "Its live sandboxes", "sandboxes", answering),
            ("free_disk_bytes", "Free space for its workspaces", "free_bytes", answering),
        ):
            yield _gauge(f"worker_{name}", text, ["worker"], [(host.id, getattr(host, column)) for host in reporters])
        yield _gauge(
            "queued_runs", "Runs in a queue", ["queue"], [(each.name, each.runs) for each in fleet.queues(hosts)]
        )


def _gauge(name: str, text: str, labels: list[str], rows: list[tuple]) -> Metric:
    gauge = GaugeMetricFamily(f"sandgate_{name}", text, labels=labels)
    for *values, number in rows:
        gauge.add_metric(values, number)
    return gauge
