"""Compliance's standing work. It runs beside the sweep, where the keys are, on threads of its own."""

import logging
import math
import time

from celery import shared_task
from django.utils import timezone

from apps.audit import tree
from apps.audit.models import Unsequenced
from apps.audit.signatures import Unverified
from apps.compliance import erasing, retention, traces, tracing
from apps.compliance.documents import Retention
from apps.compliance.models import Erasure, Trace
from apps.core.prepared import Prepared, Slot
from apps.core.threads import KeyedThreads, log_and_continue

logger = logging.getLogger(__name__)
RETENTION_SECONDS = 10
_log, _retention = KeyedThreads("signing the audit log"), KeyedThreads("applying retention")
_erasures, _traces = KeyedThreads("erasing"), KeyedThreads("tracing", at_once=3)
_retained_at = -math.inf
_is_log_broken = False
_unsequenced = Prepared(lambda: Unsequenced.objects.order_by("-id").values_list("id")[:1])
_due = Prepared(lambda: Erasure.objects.filter(due_at__lte=Slot("now")).order_by("due_at").values_list("id"))
_running = Prepared(lambda: Trace.objects.filter(finished_at=None).order_by("id").values_list("id"))


@shared_task(name="comply")
def comply() -> None:
    global _retained_at
    with log_and_continue("compliance"):
        _log.start(_sequence, ["all"] if _unsequenced.first() else [])
        _erasures.start(_erase, ["all"] if _due_erasures() else [])
        _traces.start(tracing.carry_out, [id for (id,) in _running.all()])
        if time.monotonic() - _retained_at > RETENTION_SECONDS:
            _retained_at = time.monotonic()
            _retention.start(_retain, ["all"])


def _sequence(_: str) -> None:
    global _is_log_broken
    try:
        tree.sequence()
        _is_log_broken = False
    except Unverified as error:
        if not _is_log_broken:
            logger.error("The audit log signs nothing new. %s Run `sandgate audit_verify`.", error)
        _is_log_broken = True


def _retain(_: str) -> None:
    traces.forget_old()
    for project_id in Retention.of_all():
        with log_and_continue("applying retention"):
            while retention.erase_due(project_id):
                continue


def _erase(_: str) -> None:
    for erasure_id in _due_erasures():
        with log_and_continue("erasing"):
            erasing.carry_out(erasure_id)


def _due_erasures() -> list[str]:
    return [id for (id,) in _due.all(now=timezone.now())]
