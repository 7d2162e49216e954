"""Tool calls that are under way together, from the gate to their answers."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence

from django.utils import timezone

from apps.approvals import gate
from apps.approvals.models import Approval, ApprovalStatus, RehearsalState
from apps.core.hints import Hint, send_hint
from apps.core.text import decode
from apps.policy.actions import ActionKind
from apps.runs import calls
from apps.runs.calls import OUTPUT_FOLLOWS, SANDBOX_ENDED
from apps.runs.models import CallStatus, ToolCall
from apps.runs.output import excerpts
from apps.runs.selectors import call_of, is_function_call
from apps.runs.writer import RunWriter
from apps.worker.calls.context import CommandContext
from apps.worker.calls.recording import record_progress
from apps.worker.calls.repeats import count_repeats
from apps.worker.calls.running import RunningCall, WaitLimits, land, launch, outcome, wait_for_any
from apps.worker.harnesses.toolbox import Toolbox
from apps.worker.harnesses.tools import MalformedCall, patience_for
from apps.worker.host.lease import Lease
from apps.worker.host.local_host import local_host
from apps.worker.review.inspector import WorkspaceInspector

# Calls start in order. A command that is still running after this long no longer holds up the next one.
HEAD_START_SECONDS = 1
DECISION_POLL_SECONDS = 1
ANSWER_LOST = "Sandgate was interrupted before the server answered, so its outcome is unknown. It was not sent again."


def asked_patience(call: ToolCall) -> WaitLimits:
    return patience_for(call.invocation)


class StepCalls:
    def __init__(
        self,
        lease: Lease,
        toolbox: Toolbox,
        step_calls: Iterable[ToolCall] = (),
        patience: Callable[[ToolCall], WaitLimits] = asked_patience,
    ) -> None:
        self._lease, self._toolbox, self._patience = lease, toolbox, patience
        self._calls = {call.id: call for call in step_calls}
        self._flights: list[RunningCall] = []
        self._starting: tuple[ToolCall, CommandContext] | None = None
        self._inspector = WorkspaceInspector(lease)
        self._frozen_for = ""  # the call during which all else is held still
        self.is_cut_short = False  # a call could start, but the host is draining or the executor is away
        self._settled_at = 0.0
        self._has_news = False  # since the waiting calls were last examined

    @property
    def all(self) -> list[ToolCall]:
        return list(self._calls.values())

    @property
    def is_busy(self) -> bool:
        return bool(self._starting or self._flights)

    @property
    def unanswered(self) -> list[ToolCall]:
        return [call for call in self._calls.values() if not call.is_answered]

    def judge(self, writer: RunWriter, new: Sequence[ToolCall]) -> None:
        """All at once, so that a reviewer sees every request of the step together."""
        self._has_news = True
        typed: dict[int, str] = {}  # by session: the unfinished line, once the earlier calls have run
        for call in new:
            self._calls[call.id] = call
            try:
                action = self._toolbox.action_for(writer, call.invocation, typed)
            except MalformedCall as error:
                calls.refuse(writer, call, CallStatus.FAILED, f"Malformed call, not run: {error}")
                continue
            gate.admit(writer, call, action, self._inspector)
            if call.status == CallStatus.QUEUED and is_function_call(call):
                calls.hand_over(writer, call)
        count_repeats(writer.run, new)

    def take_answered(self) -> list[ToolCall]:
        return [self._calls.pop(call.id) for call in self.all if call.is_answered]

    def recover(self, writer: RunWriter) -> None:
        """Deal with calls that an earlier task started. None is ever started again."""
        self._frozen_for = self._lease.sandboxes.pass_on_freeze(local_host(), self._lease)
        for call in self.unanswered:
            if call.approval_id and call.status in (CallStatus.QUEUED, CallStatus.WAITING):
                approval_id = call.approval_id
                gate.ask_again_if_stale(writer, call, self._inspector)
                self._has_news |= call.approval_id != approval_id
                continue
            process = self._lease.sandboxes.process_of(call)
            if process and not process.has_ended:
                self._flights.append(RunningCall(call, self._patience(call), time.monotonic(), process))
            elif call.status not in (CallStatus.QUEUED, CallStatus.WAITING):
                self._has_news = True
                if process:
                    self._calls[call.id] = call = record_progress(writer, process)
                    writer.flush()
                if call.action and call.action.kind is ActionKind.MCP:
                    calls.refuse(writer, call, CallStatus.INTERRUPTED, ANSWER_LOST)
                    continue
                if call.status == CallStatus.RUNNING:
                    calls.end(writer, call, CallStatus.INTERRUPTED, SANDBOX_ENDED)
                calls.answer(
                    writer, call, f"{outcome(writer.run, call)}{OUTPUT_FOLLOWS}{decode(excerpts([call])[call.id])}"
                )

        if self._frozen_for not in [flight.call.id for flight in self._flights]:
            self._thaw()

    def advance(self, writer: RunWriter) -> None:
        """Record what has happened, and commit to the next call that can start."""
        sandboxes = self._lease.sandboxes
        for flight in [flight for flight in self._flights if flight.is_due]:
            self._flights.remove(flight)
            self._calls[flight.call.id], self._has_news = land(self._lease, writer, flight), True
            if flight.call.id == self._frozen_for:
                self._thaw()
        self._settle_waiting(writer)
        if process := next(filter(None, (flight.process for flight in self._flights)), None):
            writer.run.awaited_call_id = process.call_id
        while (call := self._next_queued()) and time.monotonic() >= self._earliest_start(call):
            if not self._flights and self._lease.is_wanted_back:
                self.is_cut_short = True
                return
            is_released = gate.release(writer, call, self._inspector)
            if is_released and is_function_call(call):
                calls.hand_over(writer, call)
            elif is_released:
                calls.mark_running(writer, call)
                if not self._flights:
                    typed_into = sandboxes.processes.get((call.action and call.action.session_id) or 0)
                    writer.run.awaited_call_id = typed_into.call_id if typed_into else call.id
                self._starting = (call, CommandContext.of(writer.run, writer.boundary))
                self._frozen_for = call.id if sandboxes.is_frozen_for(self._lease) else ""
                return
            self._thaw()
            self._has_news = True
        if self._has_news and not self._flights and any(call.awaits_reviewer for call in self.unanswered):
            self._bring_requests_up_to_date(writer)

    def _thaw(self) -> None:
        self._lease.sandboxes.thaw(self._lease)
        self._frozen_for = ""

    def _bring_requests_up_to_date(self, writer: RunWriter) -> None:
        """The calls before them have run, and may have changed what they name or would do."""
        self._has_news = False
        writer.flush()
        pending = Approval.objects.filter(run=writer.run, status=ApprovalStatus.PENDING).select_related("item")
        waiting = {call.approval_id: call for call in self.unanswered if call.awaits_reviewer}
        for approval in pending.filter(id__in=waiting):
            gate.replace_if_stale(writer, waiting[approval.id], approval, self._inspector)
        writer.flush()
        due = pending.filter(id__in=[call.approval_id for call in waiting.values()])
        if not writer.run.auto_review:
            due = due.filter(rehearsal_state__in=[RehearsalState.PENDING, RehearsalState.READY])
        if due.update(examination_due=timezone.now()):
            send_hint(Hint.EXAMINATION_CHANGED, writer.run.host_id)
        if self._next_queued():  # a grant, or a wider policy, covers what replaced one
            self.advance(writer)

    def work(self, seconds: float = math.inf) -> bool:
        """Outside any transaction: start the committed call, and wait. Returns whether there may be more to record."""
        if self._starting:
            (call, terms), self._starting = self._starting, None
            is_served = call.action and call.action.kind is ActionKind.MCP
            flight = self._toolbox.launch(call) if is_served else launch(self._lease, call, terms, self._patience(call))
            self._flights.append(flight)
        until = self._earliest_start(queued) if (queued := self._next_queued()) else math.inf
        if any(call.status == CallStatus.WAITING for call in self.unanswered):
            until = min(until, self._settled_at + DECISION_POLL_SECONDS)
        wait_for_any(self._lease, self._flights, until=min(until, time.monotonic() + seconds))
        return time.monotonic() >= until or any(flight.is_due for flight in self._flights)

    def _settle_waiting(self, writer: RunWriter) -> None:
        self._settled_at = time.monotonic()
        waiting = [call.id for call in self.unanswered if call.status == CallStatus.WAITING]
        if not waiting:
            return
        writer.flush()
        for call in [call_of(writer.run.id, call_id) for call_id in waiting]:
            self._calls[call.id] = call  # a function's result arrives on its row
            if call.awaits_reviewer:
                gate.settle(writer, call)

    def _next_queued(self) -> ToolCall | None:
        """Nothing overtakes a call that waits for a reviewer, or it could change what that call will do."""
        in_line = itertools.takewhile(lambda call: not call.awaits_reviewer, self.unanswered)
        return next((call for call in in_line if call.status == CallStatus.QUEUED), None)

    def _earliest_start(self, call: ToolCall) -> float:
        """Only commands overlap. A patch, typed input or an approved command runs alone."""
        if not self._flights:
            return 0
        if self._frozen_for or self._lease.sandboxes.is_away:
            return math.inf
        involved = [call, *(flight.call for flight in self._flights)]
        if all(each.action and each.action.kind is ActionKind.COMMAND for each in involved):
            return self._flights[-1].started + HEAD_START_SECONDS
        return math.inf
