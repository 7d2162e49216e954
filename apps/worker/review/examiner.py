"""Examining the pending requests of this worker's runs, for their reviewers.

An examination has two stages, and the policy can turn each off: a rehearsal of the command, and then a model's
opinion. A request is due while its `examination_due` is set. That is cleared only once the results are stored or given
up, so a worker that restarts examines the request again.
"""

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
from apps.policy.decide import decide
from apps.policy.risks import REHEARSED_DELETE
from apps.policy.verdicts import Verdict
from apps.runs.models import EventKind, Run, RunState
from apps.runs.writer import RunWriter, writing
from apps.worker.calls.context import CommandContext
from apps.worker.host.local_host import LocalHost
from apps.worker.review.auto_review import Review, ask_for_opinion, record_cost, record_opinion
from apps.worker.review.rehearsal import rehearse
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from sandgate_sandbox.errors import SandboxError

logger = logging.getLogger(__name__)
MAX_AT_ONCE = 8
MAX_TRIES = 4
MAX_RETRY_SECONDS = 60
NOT_STORED = "Its answer could not be stored. The worker's log has the cause."


@dataclass(frozen=True)
class _RehearsalOutcome:
    state: RehearsalState
    rehearsal: Rehearsal | None = None


@dataclass
class _Examination:
    """The progress on one due request. Results are kept until they are stored, so that a retry doesn't pay twice."""

    approval_id: str
    run_id: str
    cancelled: threading.Event = field(default_factory=threading.Event)  # set once the request is no longer due
    failures: int = 0
    next_try_at: float = 0.0
    results_are_for: datetime | None = None  # the request's `examination_due` when they were made
    rehearsal_outcome: _RehearsalOutcome | None = None
    is_rehearsal_stored: bool = False
    review: Review | None = None

    def needs_rehearsal(self, approval: Approval) -> bool:
        is_wanted = approval.rehearsal_state in (RehearsalState.PENDING, RehearsalState.READY)
        return is_wanted and not self.is_rehearsal_stored

    def forget_results(self) -> None:
        self.rehearsal_outcome = None
        self.is_rehearsal_stored = False
        self.review = None

    def count_failure(self) -> None:
        self.next_try_at = time.monotonic() + min(2**self.failures, MAX_RETRY_SECONDS)
        self.failures += 1


class Examiner:
    """Examines each request on a thread of its own, and one at a time for each run."""

    def __init__(self, host: LocalHost) -> None:
        self.examination_ended = threading.Event()  # set when an examination ends, so that the next begins at once
        self._host = host
        self._due_by_request: dict[str, _Examination] = {}
        self._active_by_run: dict[str, _Examination] = {}

    def examine_requests(self) -> None:
        # The copy comes before the query. A thread that ends in between then still counts as active, so that the
        # request which it has just finished isn't examined again.
        active = dict(self._active_by_run)
        self._refresh_due_requests()
        for examination in active.values():
            if examination.approval_id not in self._due_by_request:
                examination.cancelled.set()
        for examination in self._due_by_request.values():
            is_free_to_start = examination.run_id not in active and len(active) < MAX_AT_ONCE
            if is_free_to_start and examination.next_try_at <= time.monotonic():
                active[examination.run_id] = examination
                self._active_by_run[examination.run_id] = examination
                threading.Thread(target=self._try_once, args=[examination], name="examiner", daemon=True).start()

    def _refresh_due_requests(self) -> None:
        pending = Approval.objects.filter(status=ApprovalStatus.PENDING, run__host_id=self._host.id)
        due = pending.filter(examination_due__isnull=False).exclude(run__state=RunState.PAUSED)
        self._due_by_request = {
            approval_id: self._due_by_request.get(approval_id) or _Examination(approval_id, run_id)
            for approval_id, run_id in sorted(due.values_list("id", "run_id"))
        }

    def _try_once(self, examination: _Examination) -> None:
        is_finished = False
        with log_and_continue("examining a request"):
            try:
                if examination.failures >= MAX_TRIES:
                    _give_up(examination)
                    is_finished = True
                else:
                    is_finished = self._examine(examination)
            except Exception:
                examination.count_failure()
                raise
            examination.forget_results()
            examination.failures = 0
        del self._active_by_run[examination.run_id]
        if is_finished or examination.cancelled.is_set():  # otherwise the next try waits for the poll
            self.examination_ended.set()

    def _examine(self, examination: _Examination) -> bool:
        """Return False if the request has to wait for the run's files, or the examination was cut short."""
        # 1. Read all that the stages need under the run's lock. They are slow, so they run without it.
        with writing(examination.run_id) as writer:
            run = writer.run
            approval = _pending_approval(examination.approval_id)
            if approval is None or run.host_id != self._host.id:
                return True
            sandboxes = self._host.sandboxes_of(run)
            if run.has_sandbox and (not sandboxes.is_placed or sandboxes.is_away):
                return False
            policy = writer.boundary.policy
            context = CommandContext.of(run, writer.boundary)
            is_forbidden = decide(writer.boundary, approval.action).verdict is Verdict.DENY
        connection.close()
        if examination.results_are_for != approval.examination_due:
            examination.results_are_for = approval.examination_due
            examination.forget_results()

        # 2. Rehearse the command, and store that at once, so that reviewers needn't wait for the model.
        if examination.needs_rehearsal(approval):
            if not policy.rehearsal or is_forbidden:
                examination.rehearsal_outcome = _RehearsalOutcome(RehearsalState.OFF)
            elif examination.rehearsal_outcome is None:
                examination.rehearsal_outcome = _try_rehearsal(sandboxes, run, approval, context, examination.cancelled)
            if not _store_rehearsal(run, approval, examination.rehearsal_outcome, examination.cancelled):
                return False
            examination.is_rehearsal_stored = True
        if examination.cancelled.is_set():
            return False

        # 3. Ask the model.
        if run.auto_review and policy.auto_review != "off" and not is_forbidden:
            if examination.review is None:
                examination.review = ask_for_opinion(approval, policy.auto_review_model)
            record_cost(run.id, examination.review)
        return _finish(run, approval, examination.review)


def _try_rehearsal(
    sandboxes: RunSandboxes, run: Run, approval: Approval, context: CommandContext, cancelled: threading.Event
) -> _RehearsalOutcome:
    try:
        rehearsal = rehearse(sandboxes, run, approval.action, context, cancelled)
    except SandboxError as error:
        return _RehearsalOutcome(RehearsalState.UNAVAILABLE, Rehearsal(partial=[str(error)]))
    except Exception:
        logger.exception("A rehearsal of %s failed", run.id)
        return _RehearsalOutcome(RehearsalState.UNAVAILABLE, Rehearsal(partial=["The worker's log has the cause."]))
    return _RehearsalOutcome(RehearsalState.READY, rehearsal)


def _store_rehearsal(run: Run, examined: Approval, outcome: _RehearsalOutcome, cancelled: threading.Event) -> bool:
    """Return False, and store nothing, if the rehearsal may have been cut short by a move, a pause or a cancel."""
    with writing(run.id) as writer:
        if writer.run.placement != run.placement or writer.run.state == RunState.PAUSED or cancelled.is_set():
            return False
        if approval := _pending_approval(examined.id):
            approval.rehearsal_state = outcome.state
            approval.evidence.rehearsal = outcome.rehearsal
            if outcome.state == RehearsalState.READY:  # it replaces an earlier rehearsal, and so does its mark
                approval.risks = [risk for risk in approval.risks if risk != REHEARSED_DELETE]
            _mark_if_it_deletes(approval, outcome.rehearsal)
            writer.save(approval)
            writer.save(approval.evidence)
            _announce_change(writer, approval)
            examined.risks = approval.risks  # the model is shown these next
    return True


def _finish(run: Run, examined: Approval, review: Review | None) -> bool:
    """Store the model's opinion, and mark the request as examined. Return False if the run has moved meanwhile."""
    with writing(run.id) as writer:
        if writer.run.placement != run.placement:
            return False
        approval = _pending_approval(examined.id)
        # A request that became due again meanwhile stays due, and this opinion of it is out of date.
        if approval and approval.examination_due == examined.examination_due:
            approval.examination_due = None
            writer.save(approval)
            if review:
                record_opinion(writer, approval, review.opinion)
    return True


def _give_up(examination: _Examination) -> None:
    """Leave the request to a person. This writes only the request's own row, since the rest kept failing."""
    with writing(examination.run_id) as writer:
        approval = _pending_approval(examination.approval_id)
        if approval is None:
            return
        approval.examination_due = None
        if examination.needs_rehearsal(approval):
            approval.rehearsal_state = RehearsalState.UNAVAILABLE
            if examination.rehearsal_outcome:
                _mark_if_it_deletes(approval, examination.rehearsal_outcome.rehearsal)
        if examination.review:
            approval.opinion = Opinion(model=examination.review.opinion.model, rationale=NOT_STORED)
        writer.save(approval)
        _announce_change(writer, approval)


def _pending_approval(approval_id: str) -> Approval | None:
    return Approval.objects.filter(id=approval_id, status=ApprovalStatus.PENDING).select_related("item", "run").first()


def _mark_if_it_deletes(approval: Approval, rehearsal: Rehearsal | None) -> None:
    if rehearsal and "deleted" in rehearsal.counts and REHEARSED_DELETE not in approval.risks:
        approval.risks = [*approval.risks, REHEARSED_DELETE]


def _announce_change(writer: RunWriter, approval: Approval) -> None:
    writer.emit(EventKind.ITEM_CHANGED, approval.item)
    send_hint(Hint.PROJECT_CHANGED, writer.run.project_id)
