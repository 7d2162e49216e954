"""Compliance's periodic work. It runs in `sandgate beat`, which has the keys folder."""

import logging

from django.utils import timezone

from apps.audit import tree
from apps.audit.models import Unsequenced
from apps.audit.signatures import Unverified
from apps.compliance import retention
from apps.compliance.documents import Retention
from apps.compliance.erasure.execute import execute_erasure
from apps.compliance.models import Erasure, Trace
from apps.compliance.trace.execute import execute_trace
from apps.compliance.trace.request import forget_old_traces
from apps.core.threads import KeyedThreads, log_and_continue

logger = logging.getLogger(__name__)
_trace_threads = KeyedThreads("tracing", at_once=3)
_is_log_broken = False  # so that the error is logged once, and not at every round


def sign_new_audit_entries() -> None:
    global _is_log_broken
    if not Unsequenced.objects.exists():
        return
    try:
        tree.sequence()
        _is_log_broken = False
    except Unverified as error:
        if not _is_log_broken:
            logger.error("The audit log signs nothing new. %s Run `sandgate audit_verify`.", error)
        _is_log_broken = True


def carry_out_due_erasures() -> None:
    due = Erasure.objects.filter(due_at__lte=timezone.now()).order_by("due_at")
    for erasure_id in due.values_list("id", flat=True):
        with log_and_continue("erasing"):
            execute_erasure(erasure_id)


def start_due_traces() -> None:
    unfinished = Trace.objects.filter(finished_at=None).order_by("id")
    _trace_threads.start(execute_trace, unfinished.values_list("id", flat=True))


def apply_retention() -> None:
    forget_old_traces()
    for project_id in Retention.of_all():
        with log_and_continue("applying retention"):
            while retention.erase_due_batch(project_id):
                continue
