"""The one driver that takes a tool call from the gate to its answer.

The calls of every harness, calls to MCP servers and the steps of a setup all go through the same six stages:

1. **Judge.** The gate allows it, denies it, or opens a request.
2. **Wait.** A call with a request waits for its decision. Calls behind it wait too.
3. **Check again.** Just before it runs, the gate spends its approval, and the call is committed as running.
4. **Start.** Only after that commit, and never twice.
5. **Record.** Its output and exit code are stored.
6. **Answer.** Whoever made the call is told the result.

Stage 4 happens in `work`, outside any transaction. The others need the run's lock, and all but the first happen in
`advance`. So a caller judges its calls, and then calls `advance` and `work` in turn for as long as `is_busy`.

A pull request is judged by its commit. So its call is queued first, and **prepared** in `work` when its turn comes.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterable

from apps.approvals import gate
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import decide
from apps.policy.verdicts import Verdict
from apps.runs import calls
from apps.runs.models import CallStatus, ToolCall
from apps.runs.selectors import is_function_call
from apps.runs.step_queries import call_of
from apps.runs.writer import RunWriter
from apps.worker.calls import results, starting
from apps.worker.calls.context import CommandContext
from apps.worker.calls.pending_requests import refresh_requests
from apps.worker.calls.process import Process
from apps.worker.calls.recording import record_progress
from apps.worker.calls.running_call import EndedAtOnce, RunningCall, Started, ToolAnswer, WaitLimits, wait_for_any
from apps.worker.host.lease import Lease
from apps.worker.host.local_host import local_host
from apps.worker.pull_requests import tool as pull_request_tool
from apps.worker.review.inspector import WorkspaceInspector
from apps.worker.sandboxes.protocol import Command
from apps.worker.sandboxes.stdio_program import StderrTail, StdioProgram

# Calls start in order. A command that is still running after this long no longer holds up the next one.
HEAD_START_SECONDS = 1
DECISION_POLL_SECONDS = 1


class CallDriver:
    """Drives the calls that are under way together, such as those of one reply of the model."""

    def __init__(
        self,
        lease: Lease,
        start: Callable[[ToolCall, CommandContext], Started],
        wait_limits: Callable[[ToolCall], WaitLimits],
    ) -> None:
        """`start` does the work of stage 4. For a command, it calls `starting.start_in_sandbox`."""
        self._lease = lease
        self._start = start
        self._wait_limits = wait_limits
        self._inspector = WorkspaceInspector(lease)
        self._calls: dict[str, ToolCall] = {}  # in the order in which they were made
        self._to_prepare: ToolCall | None = None
        self._judge_prepared: pull_request_tool.Judge | None = None
        self._to_start: tuple[ToolCall, CommandContext] | None = None  # between stages 3 and 4
        self._running: list[RunningCall] = []  # between stages 4 and 6
        self._frozen_for_call_id = ""  # the approved command, during which the run's other processes are held still
        self._looked_for_decisions_at = 0.0
        self._requests_may_be_stale = False
        self.needs_another_task = False  # a call could start, but the worker is draining or the executor is away

    @property
    def all(self) -> list[ToolCall]:
        return list(self._calls.values())

    @property
    def unanswered(self) -> list[ToolCall]:
        return [call for call in self._calls.values() if not call.is_answered]

    @property
    def is_busy(self) -> bool:
        """Whether `work` has something to do. If not, any unanswered call waits for a reviewer or the application."""
        return bool(self._to_prepare or self._judge_prepared or self._to_start or self._running)

    def take_answered(self) -> list[ToolCall]:
        return [self._calls.pop(call.id) for call in self.all if call.is_answered]

    def advance(self, writer: RunWriter) -> None:
        """Finish the calls that are due, apply new decisions, and commit to the next call that can start."""
        if judge := self._judge_prepared:
            self._judge_prepared = None
            judge(writer)
        for running in [each for each in self._running if each.is_due]:
            self._record_and_answer(writer, running)
        self._note_awaited_call(writer)
        self._apply_decisions(writer)
        self._commit_to_next_call(writer)
        if self._requests_may_be_stale and not self.is_busy and not self.needs_another_task:
            self._refresh_requests(writer)

    # Stage 1: judge

    def judge(self, writer: RunWriter, call: ToolCall, action: Action) -> None:
        """The call is left queued, waiting for a reviewer, or denied."""
        self._calls[call.id] = call
        self._requests_may_be_stale = True
        if pull_request_tool.is_unprepared(action) and decide(writer.boundary, action).verdict is not Verdict.DENY:
            call.action = action
            call.status = CallStatus.QUEUED
            writer.save(call)
            return
        gate.admit(writer, call, action, self._inspector)
        if call.status == CallStatus.QUEUED and is_function_call(call):
            calls.hand_over(writer, call)  # the application runs its own functions

    def reject(self, writer: RunWriter, call: ToolCall, why: str) -> None:
        """Fail a call that is too malformed to be judged."""
        self._calls[call.id] = call
        self._requests_may_be_stale = True
        calls.end_and_explain(writer, call, CallStatus.FAILED, why)

    # Stage 2: wait

    def _apply_decisions(self, writer: RunWriter) -> None:
        """An approved call is queued again, and a denied one is answered."""
        self._looked_for_decisions_at = time.monotonic()
        waiting_ids = [call.id for call in self.unanswered if call.status == CallStatus.WAITING]
        if waiting_ids:
            writer.flush()
        for call_id in waiting_ids:
            call = call_of(writer.run.id, call_id)  # read anew, since a function's result arrives on its row
            self._calls[call_id] = call
            if call.awaits_reviewer:
                gate.apply_decision(writer, call)

    def expect_changed_files(self) -> None:
        """Have the next `advance` compare the waiting requests with the files, though no call has run since."""
        self._requests_may_be_stale = True

    def _refresh_requests(self, writer: RunWriter) -> None:
        """The calls before the waiting ones have run, and may have changed what those name or would do."""
        waiting = [call for call in self.unanswered if call.awaits_reviewer and not call.is_setup]
        if waiting:
            self._requests_may_be_stale = False
            refresh_requests(writer, waiting, self._inspector)
            if self._next_in_line():  # a grant, or a wider policy, covers what replaced a request
                self.advance(writer)

    def _next_in_line(self) -> ToolCall | None:
        """Nothing overtakes a call that waits for a reviewer, or it could change what that call will do."""
        in_line = itertools.takewhile(lambda call: not call.awaits_reviewer, self.unanswered)
        return next((call for call in in_line if call.status == CallStatus.QUEUED), None)

    def _earliest_start(self, call: ToolCall) -> float:
        """Only commands overlap. A patch, typed input or an approved command runs alone."""
        if not self._running:
            return 0
        if self._frozen_for_call_id or self._lease.sandboxes.is_away:
            return math.inf
        involved = [call, *(each.call for each in self._running)]
        if all(each.action and each.action.kind is ActionKind.COMMAND for each in involved):
            return self._running[-1].started_at + HEAD_START_SECONDS
        return math.inf

    # Stage 3: check again

    def _commit_to_next_call(self, writer: RunWriter) -> None:
        if self._to_start:  # it was taken over
            return
        while (call := self._next_in_line()) and time.monotonic() >= self._earliest_start(call):
            # A half-made workspace can't move to another worker, so setup goes on.
            if not self._running and not call.is_setup and self._lease.is_wanted_back:
                self.needs_another_task = True
                return
            if pull_request_tool.is_unprepared(call.action):
                self._to_prepare = call
                return
            may_run = gate.check_again(writer, call, self._inspector)
            if may_run and not is_function_call(call):
                self._mark_running(writer, call)
                return
            if may_run:
                calls.hand_over(writer, call)
            self._thaw()  # the check may have frozen the run, for a call that won't start now
            self._requests_may_be_stale = True

    def _mark_running(self, writer: RunWriter, call: ToolCall) -> None:
        sandboxes = self._lease.sandboxes
        calls.mark_running(writer, call)
        if not self._running:
            typed_into = sandboxes.processes.in_session(call.action.session_id if call.action else None)
            writer.run.awaited_call_id = typed_into.call_id if typed_into else call.id
        self._to_start = (call, CommandContext.of(writer.run, writer.boundary))
        self._frozen_for_call_id = call.id if sandboxes.freeze.is_held_by(self._lease) else ""

    # Stage 4: start

    def work(self, seconds: float = math.inf) -> bool:
        """Start the committed call, and wait up to `seconds`. Return whether `advance` may have something to do."""
        if unprepared := self._to_prepare:
            self._to_prepare = None
            self._judge_prepared = pull_request_tool.prepare_call(self._lease, unprepared)
            return True
        if self._to_start:
            call, context = self._to_start
            self._to_start = None
            self._follow(call, self._start(call, context))
        due_at = math.inf
        if queued := self._next_in_line():
            due_at = self._earliest_start(queued)
        if any(call.status == CallStatus.WAITING for call in self.unanswered):
            due_at = min(due_at, self._looked_for_decisions_at + DECISION_POLL_SECONDS)
        wait_for_any(self._lease, self._running, until=min(due_at, time.monotonic() + seconds))
        return time.monotonic() >= due_at or any(each.is_due for each in self._running)

    def _follow(self, call: ToolCall, started: Started) -> None:
        self._running.append(RunningCall(call, started, self._wait_limits(call)))

    def _note_awaited_call(self, writer: RunWriter) -> None:
        """The diagnosis of stuck runs, and a draining worker, go by the command that the agent is waiting for."""
        for running in self._running:
            if isinstance(running.started, Process):
                writer.run.awaited_call_id = running.started.call_id
                return

    # Stages 5 and 6: record and answer

    def _record_and_answer(self, writer: RunWriter, running: RunningCall) -> None:
        self._running.remove(running)
        call = running.call
        started = running.started
        if isinstance(started, Process):
            command_call = record_progress(writer, started)
            call = results.answer_from_process(self._lease, writer, running, started, command_call)
        elif isinstance(started, EndedAtOnce):
            calls.end_and_explain(writer, call, started.status, started.why)
        else:
            results.answer_from_tool(writer, call, started if isinstance(started, ToolAnswer) else started.result())
        self._calls[call.id] = call
        self._requests_may_be_stale = True
        if call.id == self._frozen_for_call_id:
            self._thaw()

    def _thaw(self) -> None:
        self._lease.sandboxes.freeze.end(self._lease)
        self._frozen_for_call_id = ""

    # In a new task

    def take_over(self, writer: RunWriter, stored: Iterable[ToolCall]) -> None:
        """Go on with the calls of an earlier task, each from the stage that it had reached. None starts again."""
        self._calls = {call.id: call for call in stored}
        self._frozen_for_call_id = self._lease.sandboxes.freeze.hand_over(local_host(), self._lease)
        for call in self.unanswered:
            if call.status not in (CallStatus.QUEUED, CallStatus.WAITING):
                self._take_over_started(writer, call)
            elif call.approval_id and gate.ask_again_if_stale(writer, call, self._inspector):
                self._requests_may_be_stale = True
        if self._frozen_for_call_id not in [each.call.id for each in self._running]:
            self._thaw()

    def _take_over_started(self, writer: RunWriter, call: ToolCall) -> None:
        if call.action and call.action.kind is ActionKind.PULL_REQUEST:  # its start only waits for the outcome
            self._to_start = (call, CommandContext.of(writer.run, writer.boundary))
            return
        process = self._lease.sandboxes.processes.of_call(call)
        if process and not process.has_ended:
            self._follow(call, process)
            return
        if process:
            call = record_progress(writer, process)
            self._calls[call.id] = call
            writer.flush()
        results.answer_from_stored_output(writer, call)
        self._requests_may_be_stale = True


class ServerNotAllowed(Exception):
    pass


def drive_server_start(
    lease: Lease, label: str, action: Action, command_for: Callable[[CommandContext], Command], stderr: StderrTail
) -> StdioProgram:
    """Take the command that starts an MCP server in the sandbox through the stages that it has: judge, and start.

    It is no call, so it can't wait for a reviewer and gets no answer. Each call to its tools goes through all six.
    """
    with lease.writing() as writer:
        ruling = gate.judge(writer, action, subject_id="")
        context = CommandContext.of(writer.run, writer.boundary)
        if ruling.verdict is Verdict.ALLOW:
            writer.add_notice(f"Starting the MCP server {label} in the sandbox.")
            writer.run.changes += 1
    if ruling.verdict is not Verdict.ALLOW:
        raise ServerNotAllowed(f"The policy doesn't allow its command outright. {ruling.because}")
    return starting.start_server(lease, context, command_for(context), stderr)
