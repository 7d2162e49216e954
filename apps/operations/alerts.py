"""Opening, resolving and acknowledging alerts.

A periodic sweep keeps one alert open for each finding of `diagnosis.py`, and resolves the others.
"""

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
from apps.notifications.notices import queue_alert
from apps.operations.diagnosis import Finding, findings
from apps.operations.models import CAUSES_OTHER_THAN_STUCK, Alert
from apps.runs.models import EventKind, Run, RunState
from apps.runs.writer import writing

SWEEP_LOCK_ID = 0x5A7DA1E7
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
    """Fetch each run's `stuck_reason` with the runs, so that a list of them needs no query for each."""
    messages = _alerts_about_stuck_runs().filter(run=OuterRef("pk")).values("message")
    return runs.annotate(stuck_reason=Subquery(messages[:1]))


def stuck_reason(run: Run) -> str | None:
    if run.state in (RunState.IDLE, RunState.STOPPED, RunState.FAILED):  # the sweep may not have seen that yet
        return None
    if hasattr(run, "stuck_reason"):  # it came from `with_stuck_reason`
        return run.stuck_reason
    return _alerts_about_stuck_runs().filter(run=run).values_list("message", flat=True).first()


@transaction.atomic
def acknowledge(*, access: Access, alert_id: str) -> Alert:
    alert = alerts_for(access).filter(id=alert_id).select_for_update().first()
    if alert is None:
        raise NotFound(f"There is no alert '{alert_id}'.")
    if not alert.acknowledged_by:
        alert.acknowledged_by = access.user.username
        alert.save(update_fields=["acknowledged_by"])
        project_ids = [alert.project_id] if alert.project_id else operated_projects(access)
        for project_id in project_ids:
            audit.record(
                "alert.acknowledged",
                actor=access.user,
                cause=alert.cause,
                project_id=project_id,
                run_id=alert.run_id or "",
                subject_id=alert.id,
            )
            send_hint(Hint.PROJECT_CHANGED, project_id)
    return alert


def update_alerts() -> None:
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [SWEEP_LOCK_ID])  # or two sweeps could open the same alert
        changed = _reconcile(findings())
    for run_id in {alert.run_id for alert in changed if alert.run_id}:
        with log_and_continue("announcing an alert"), writing(run_id, skip_locked=True) as writer:
            writer.emit(EventKind.RUN_CHANGED)
    for project_id in {alert.project_id for alert in changed if alert.project_id}:
        send_hint(Hint.PROJECT_CHANGED, project_id)


def delete_old_alerts() -> None:
    Alert.objects.filter(resolved_at__lt=timezone.now() - KEPT_FOR).delete()


def _reconcile(current: Iterable[Finding]) -> list[Alert]:
    """Make the open alerts match the findings, and return those that were opened, reworded or resolved."""
    unmatched = {(alert.cause, alert.run_id, alert.subject_id): alert for alert in open_alerts()}
    changed = []
    for finding in current:
        alert = unmatched.pop((finding.cause, finding.run_id, finding.subject_id), None)
        if alert is None:
            changed.append(Alert.objects.create(**asdict(finding)))
            queue_alert(finding.project_id, finding.cause.label)
        elif alert.message != finding.message:
            Alert.objects.filter(id=alert.id).update(message=finding.message)
            changed.append(alert)
    resolved = list(unmatched.values())
    if resolved:
        Alert.objects.filter(id__in=[alert.id for alert in resolved]).update(resolved_at=timezone.now())
    return changed + resolved


def _alerts_about_stuck_runs() -> QuerySet[Alert]:
    return open_alerts().exclude(cause__in=CAUSES_OTHER_THAN_STUCK)
