"""A host's work on its runs' pending requests: the rehearsal, and then a model's opinion."""

import logging
import threading

from django.db import connection

from apps.approvals.models import Approval, ApprovalStatus, RehearsalState
from apps.approvals.shapes import Rehearsal
from apps.core.hints import announce_on_commit
from apps.core.prepared import Prepared, Slot
from apps.execution.auto_review import opinion_on, record_opinion
from apps.execution.duties import surviving
from apps.execution.host import LocalHost
from apps.execution.rehearsal import rehearse
from apps.execution.terms import Terms
from apps.policy.decide import Verdict, decide
from apps.runs.models import EventKind, RunState
from apps.runs.writer import RunWriter, writing
from apps.sandboxes.protocol import SandboxError

logger = logging.getLogger(__name__)
MAX_AT_ONCE = 8
_due = Prepared(
    lambda: (
        Approval.objects.filter(status=ApprovalStatus.PENDING, run__host_id=Slot("host"), examination_due__isnull=False)
        .exclude(run__state=RunState.PAUSED)
        .values_list("id", "run_id")
    )
)


class Examiner:
    """A request stays due until its results are stored, so a worker that restarts simply does it again."""

    def __init__(self, host: LocalHost, wake: threading.Event) -> None:
        self._host, self._wake = host, wake
        self._working: dict[str, tuple[str, threading.Event]] = {}  # by run: its request, and whether to give up

    def examine_requests(self) -> None:
        working = dict(self._working)
        runs = dict(sorted(_due.all(host=self._host.id)))
        for approval_id, is_moot in working.values():
            if approval_id not in runs:
                is_moot.set()
        for approval_id, run_id in runs.items():
            if run_id not in working and len(working) < MAX_AT_ONCE:
                working[run_id] = self._working[run_id] = (approval_id, threading.Event())
                threading.Thread(
                    target=self._work, args=[run_id, *working[run_id]], name="examiner", daemon=True
                ).start()

    def _work(self, run_id: str, approval_id: str, is_moot: threading.Event) -> None:
        with surviving("examining a request"):
            if self._examine(run_id, approval_id, is_moot):
                is_moot.set()
        del self._working[run_id]
        if is_moot.is_set():  # after a failure, the next try waits for the poll
            self._wake.set()

    def _examine(self, run_id: str, approval_id: str, is_moot: threading.Event) -> bool:
        """Returns False if it has to wait for the run's files."""
        with writing(run_id) as writer:
            if (approval := _pending(approval_id)) is None or writer.run.host_id != self._host.id:
                return True
            if writer.run.has_sandbox and (not (ours := self._host.sandboxes_of(writer.run)).is_placed or ours.is_away):
                return False
            run, policy, sandboxes = writer.run, writer.boundary.policy, self._host.sandboxes_of(writer.run)
            terms, is_forbidden = (
                Terms.of(run, writer.boundary),
                decide(writer.boundary, approval.action).verdict is Verdict.DENY,
            )
        connection.close()
        if approval.rehearsal_state in (RehearsalState.PENDING, RehearsalState.READY):
            state, result = RehearsalState.OFF, None
            try:
                if policy.rehearsal and not is_forbidden:
                    result = rehearse(sandboxes, run, approval.action, terms, lambda: not is_moot.is_set())
                    state = RehearsalState.READY
            except SandboxError as error:
                state, result = RehearsalState.UNAVAILABLE, Rehearsal(partial=[str(error)])
            except Exception:
                logger.exception("A rehearsal of %s failed", run_id)
                state, result = RehearsalState.UNAVAILABLE, Rehearsal(partial=["The worker's log has the cause."])
            with writing(run_id) as writer:
                if writer.run.placement != run.placement or writer.run.state == RunState.PAUSED:
                    return False
                _store(writer, approval_id, state, result)
        wants_opinion = run.auto_review and policy.auto_review != "off" and not is_forbidden and not is_moot.is_set()
        opinion = opinion_on(approval, policy.auto_review_model) if wants_opinion else None
        with writing(run_id) as writer:
            if writer.run.placement != run.placement:
                return False
            if (now := _pending(approval_id)) and now.examination_due == approval.examination_due:
                now.examination_due = None
                writer.save(now)
                if opinion:
                    record_opinion(writer, now, opinion)
        return True


def _pending(approval_id: str) -> Approval | None:
    return Approval.objects.filter(id=approval_id, status=ApprovalStatus.PENDING).select_related("item", "run").first()


def _store(writer: RunWriter, approval_id: str, state: RehearsalState, result: Rehearsal | None) -> None:
    if approval := _pending(approval_id):
        approval.rehearsal_state, approval.evidence.rehearsal = state, result
        writer.save(approval)
        writer.save(approval.evidence)
        writer.emit(EventKind.ITEM_CHANGED, approval.item)
        announce_on_commit(writer.run.project_id)
