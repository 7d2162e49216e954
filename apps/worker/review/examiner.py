"""A host's work on its runs' pending requests: the rehearsal, and then a model's opinion."""

import logging
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime

from django.db import connection

from apps.approvals.models import Approval, ApprovalStatus, RehearsalState
from apps.approvals.shapes import Opinion, Rehearsal
from apps.core.hints import Hint, send_hint
from apps.core.threads import log_and_continue
from apps.policy.decide import Verdict, decide
from apps.policy.risks import REHEARSED_DELETE
from apps.runs.models import EventKind, Run, RunState
from apps.runs.writer import RunWriter, writing
from apps.worker.calls.context import CommandContext
from apps.worker.host.local_host import LocalHost
from apps.worker.review.auto_review import Review, ask_for_opinion, record_cost, record_opinion
from apps.worker.review.rehearsal import rehearse
from apps.worker.sandboxes.protocol import SandboxError
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

logger = logging.getLogger(__name__)
MAX_AT_ONCE = 8
MAX_TRIES = 4
LONGEST_PAUSE_SECONDS = 60
NOT_STORED = "Its answer could not be stored. The worker's log has the cause."


@dataclass
class _Examination:
    """What is known of one due request. Results are kept until they are stored, so a retry doesn't pay twice."""

    approval_id: str
    run_id: str
    is_moot: threading.Event = field(default_factory=threading.Event)
    failures: int = 0
    next_try: float = 0.0
    due: datetime | None = None  # the request's `examination_due`, for which the results were made
    rehearsed: tuple[RehearsalState, Rehearsal | None] | None = None
    is_rehearsal_stored: bool = False
    review: Review | None = None

    def owes_rehearsal(self, approval: Approval) -> bool:
        is_wanted = approval.rehearsal_state in (RehearsalState.PENDING, RehearsalState.READY)
        return is_wanted and not self.is_rehearsal_stored

    def forget_results(self) -> None:
        self.rehearsed = None
        self.is_rehearsal_stored = False
        self.review = None


class Examiner:
    """A request stays due until its results are stored or given up, so a worker that restarts does it again."""

    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self.has_room = threading.Event()  # set when an examination ends, so that the next begins at once
        self._known: dict[str, _Examination] = {}  # by request
        self._working: dict[str, _Examination] = {}  # by run

    def examine_requests(self) -> None:
        working = dict(self._working)
        due = sorted(
            Approval.objects.filter(
                status=ApprovalStatus.PENDING, run__host_id=self._host.id, examination_due__isnull=False
            )
            .exclude(run__state=RunState.PAUSED)
            .values_list("id", "run_id")
        )
        self._known = {id: self._known.get(id) or _Examination(id, run_id) for id, run_id in due}
        for each in working.values():
            if each.approval_id not in self._known:
                each.is_moot.set()
        for each in self._known.values():
            if each.run_id not in working and len(working) < MAX_AT_ONCE and each.next_try <= time.monotonic():
                working[each.run_id] = self._working[each.run_id] = each
                threading.Thread(target=self._work, args=[each], name="examiner", daemon=True).start()

    def _work(self, examination: _Examination) -> None:
        is_done = False
        with log_and_continue("examining a request"):
            try:
                is_done = _give_up(examination) if examination.failures >= MAX_TRIES else self._examine(examination)
            except Exception:
                examination.next_try = time.monotonic() + min(2**examination.failures, LONGEST_PAUSE_SECONDS)
                examination.failures += 1
                raise
            examination.forget_results()
            examination.failures = 0
        del self._working[examination.run_id]
        if is_done or examination.is_moot.is_set():  # otherwise the next try waits for the poll
            self.has_room.set()

    def _examine(self, examination: _Examination) -> bool:
        """Returns False if it has to wait for the run's files, or was cut short."""
        run_id, is_moot = examination.run_id, examination.is_moot
        with writing(run_id) as writer:
            if (approval := _pending(examination.approval_id)) is None or writer.run.host_id != self._host.id:
                return True
            run = writer.run
            sandboxes = self._host.sandboxes_of(run)
            if run.has_sandbox and (not sandboxes.is_placed or sandboxes.is_away):
                return False
            policy = writer.boundary.policy
            context = CommandContext.of(run, writer.boundary)
            is_forbidden = decide(writer.boundary, approval.action).verdict is Verdict.DENY
        connection.close()
        if examination.due != approval.examination_due:
            examination.due = approval.examination_due
            examination.forget_results()

        if examination.owes_rehearsal(approval):
            if not policy.rehearsal or is_forbidden:
                examination.rehearsed = (RehearsalState.OFF, None)
            examination.rehearsed = examination.rehearsed or _rehearse(sandboxes, run, approval, context, is_moot)
            with writing(run_id) as writer:
                if writer.run.placement != run.placement or writer.run.state == RunState.PAUSED or is_moot.is_set():
                    return False
                if now := _pending(approval.id):
                    _store_rehearsal(writer, now, *examination.rehearsed)
                    approval.risks = now.risks
            examination.is_rehearsal_stored = True
        if is_moot.is_set():
            return False

        if run.auto_review and policy.auto_review != "off" and not is_forbidden:
            examination.review = examination.review or ask_for_opinion(approval, policy.auto_review_model)
            record_cost(run_id, examination.review)
        with writing(run_id) as writer:
            if writer.run.placement != run.placement:
                return False
            if (now := _pending(approval.id)) and now.examination_due == approval.examination_due:
                now.examination_due = None
                writer.save(now)
                if examination.review:
                    record_opinion(writer, now, examination.review.opinion)
        return True


def _rehearse(
    sandboxes: RunSandboxes, run: Run, approval: Approval, context: CommandContext, is_moot: threading.Event
) -> tuple[RehearsalState, Rehearsal]:
    try:
        return RehearsalState.READY, rehearse(sandboxes, run, approval.action, context, lambda: not is_moot.is_set())
    except SandboxError as error:
        return RehearsalState.UNAVAILABLE, Rehearsal(partial=[str(error)])
    except Exception:
        logger.exception("A rehearsal of %s failed", run.id)
        return RehearsalState.UNAVAILABLE, Rehearsal(partial=["The worker's log has the cause."])


def _give_up(examination: _Examination) -> bool:
    """Leaves the request to a person. It writes only the request's own row, since the rest kept failing."""
    with writing(examination.run_id) as writer:
        if approval := _pending(examination.approval_id):
            approval.examination_due = None
            if examination.owes_rehearsal(approval):
                approval.rehearsal_state = RehearsalState.UNAVAILABLE
                _mark_deletes(approval, examination.rehearsed[1] if examination.rehearsed else None)
            if examination.review:
                approval.opinion = Opinion(model=examination.review.opinion.model, rationale=NOT_STORED)
            writer.save(approval)
            writer.emit(EventKind.ITEM_CHANGED, approval.item)
            send_hint(Hint.PROJECT_CHANGED, writer.run.project_id)
    return True


def _pending(approval_id: str) -> Approval | None:
    return Approval.objects.filter(id=approval_id, status=ApprovalStatus.PENDING).select_related("item", "run").first()


def _store_rehearsal(writer: RunWriter, approval: Approval, state: RehearsalState, result: Rehearsal | None) -> None:
    approval.rehearsal_state = state
    approval.evidence.rehearsal = result
    if state == RehearsalState.READY:  # it replaces an earlier one, and so does its mark
        approval.risks = [risk for risk in approval.risks if risk != REHEARSED_DELETE]
    _mark_deletes(approval, result)
    writer.save(approval)
    writer.save(approval.evidence)
    writer.emit(EventKind.ITEM_CHANGED, approval.item)
    send_hint(Hint.PROJECT_CHANGED, writer.run.project_id)


def _mark_deletes(approval: Approval, result: Rehearsal | None) -> None:
    if result and "deleted" in result.counts and REHEARSED_DELETE not in approval.risks:
        approval.risks = [*approval.risks, REHEARSED_DELETE]
