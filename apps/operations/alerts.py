"""Opening, resolving and acknowledging alerts."""

from collections.abc import Iterable
from dataclasses import asdict
from datetime import timedelta

from django.db import connection, transaction
from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from apps.accounts.access import Access, operated_projects
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.core.errors import NotFound
from apps.core.hints import Hint, send_hint
from apps.core.threads import log_and_continue
from apps.notifications.outbox import queue_alert
from apps.operations.diagnosis import Finding, findings
from apps.operations.models import NOT_STUCK, Alert
from apps.runs.models import EventKind, Run
from apps.runs.writer import writing

ADVISORY_LOCK = 0x5A7DA1E7
KEPT_FOR = timedelta(days=7)


def open_alerts() -> QuerySet[Alert]:
    return Alert.objects.filter(resolved_at=None)


def alerts_for(access: Access) -> QuerySet[Alert]:
    return Alert.objects.filter(Q(project=None) | Q(project_id__in=operated_projects(access)))


def count_unacknowledged(access: Access) -> int:
    operated = access.project_ids(Role.OPERATOR)
    if not operated:
        return 0
    return open_alerts().filter(Q(project=None) | Q(project_id__in=operated), acknowledged_by="").count()


def with_stuck_reason(runs: QuerySet[Run]) -> QuerySet[Run]:
    return runs.annotate(stuck_reason=Subquery(_stuck().filter(run=OuterRef("pk")).values("message")[:1]))


def stuck_reason(run: Run) -> str | None:
    if run.state in ("idle", "stopped", "failed"):  # the sweep may not have seen that yet
        return None
    if hasattr(run, "stuck_reason"):
        return run.stuck_reason
    return _stuck().filter(run=run).values_list("message", flat=True).first()


@transaction.atomic
def acknowledge(*, access: Access, alert_id: str) -> Alert:
    alert = alerts_for(access).filter(id=alert_id).select_for_update().first()
    if alert is None:
        raise NotFound(f"There is no alert '{alert_id}'.")
    if not alert.acknowledged_by:
        alert.acknowledged_by = access.user.username
        alert.save(update_fields=["acknowledged_by"])
        for project_id in [alert.project_id] if alert.project_id else operated_projects(access):
            subject = {"project_id": project_id, "run_id": alert.run_id or "", "subject_id": alert.id}
            audit.record("alert.acknowledged", actor=access.user, cause=alert.cause, **subject)
            send_hint(Hint.PROJECT_CHANGED, project_id)
    return alert


def update_alerts() -> None:
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [ADVISORY_LOCK])  # two sweeps would each open one
        changed = list(_reconcile(findings()))
    for run_id in set(filter(None, (alert.run_id for alert in changed))):
        with log_and_continue("announcing an alert"), writing(run_id, skip_locked=True) as writer:
            writer.emit(EventKind.RUN_CHANGED)
    for project_id in set(filter(None, (alert.project_id for alert in changed))):
        send_hint(Hint.PROJECT_CHANGED, project_id)


def delete_old_alerts() -> None:
    Alert.objects.filter(resolved_at__lt=timezone.now() - KEPT_FOR).delete()


def _reconcile(found: Iterable[Finding]) -> Iterable[Alert]:
    """Yields the alerts that have changed."""
    gone = {(alert.cause, alert.run_id, alert.subject_id): alert for alert in list(open_alerts())}
    for finding in found:
        alert = gone.pop((finding.cause, finding.run_id, finding.subject_id), None)
        if alert is None:
            yield Alert.objects.create(**asdict(finding))
            queue_alert(finding.project_id, finding.cause.label)
        elif alert.message != finding.message:
            Alert.objects.filter(id=alert.id).update(message=finding.message)
            yield alert
    if gone:
        Alert.objects.filter(id__in=[alert.id for alert in gone.values()]).update(resolved_at=timezone.now())
    yield from gone.values()


def _stuck() -> QuerySet[Alert]:
    return open_alerts().exclude(cause__in=NOT_STUCK)
