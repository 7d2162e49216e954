"""Running an admitted call in a sandbox, and wording its result for the model."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from django.conf import settings

from apps.approvals import gate
from apps.core.text import decode
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import CTRL_C
from apps.runs import calls
from apps.runs.calls import OUTPUT_FOLLOWS
from apps.runs.content import Part
from apps.runs.models import CallStatus, EventKind, Run, ToolCall
from apps.runs.writer import RunWriter
from apps.worker.calls.context import CommandContext
from apps.worker.calls.process import Process
from apps.worker.calls.real_repositories import terms_for_launch
from apps.worker.calls.recording import record_progress
from apps.worker.host.lease import Lease, LeaseLost
from apps.worker.sandboxes.protocol import UnprotectablePath
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

KILLED = 137
LEASE_CHECK_SECONDS = 0.2
WERE_PAUSED = "Your other processes were paused until now, as they are for any approved command. They go on now."
RESTARTED = "A protected path was replaced, so the sandbox restarted: its background processes and /tmp are gone."


@dataclass(frozen=True)
class WaitLimits:
    """How long the model waits for a call, and how much output it wants."""

    seconds: float = settings.COMMAND_SECONDS + 60
    output_bytes: int = 40_000


@dataclass(frozen=True)
class ToolAnswer:
    status: CallStatus
    parts: Sequence[Part] = ()
    error: str = ""


@dataclass(frozen=True)
class RunningCall:
    """A call that was started and isn't answered yet."""

    call: ToolCall
    patience: WaitLimits
    started: float
    process: Process | None = None
    refusal: str = ""
    answer: Future[ToolAnswer] | None = None  # of an MCP server

    @property
    def deadline(self) -> float:
        return self.started + self.patience.seconds

    @property
    def is_due(self) -> bool:
        if self.answer:
            return self.answer.done()
        return self.process is None or self.process.has_ended or time.monotonic() >= self.deadline


def launch(lease: Lease, call: ToolCall, terms: CommandContext, patience: WaitLimits) -> RunningCall:
    """The call must already be committed as running. Raises SandboxError if there is no working sandbox."""
    action = call.action
    assert action is not None
    lease.check()
    try:
        terms = terms_for_launch(lease, action, terms)
    except UnprotectablePath as error:
        return RunningCall(call, patience, time.monotonic(), refusal=f"Not run: {error}")
    with lease.sandboxes.starting():
        lease.check()  # that search can take seconds
        if action.kind is ActionKind.STDIN:
            return _type(lease, call, action, terms, patience)
        try:
            process = lease.sandboxes.start(lease.run, call, terms, lambda: _require_wanted(lease, call))
        except UnprotectablePath as error:
            return RunningCall(call, patience, time.monotonic(), refusal=f"Not run: {error}")
    return RunningCall(call, patience, time.monotonic(), process)


def _type(lease: Lease, call: ToolCall, action: Action, terms: CommandContext, patience: WaitLimits) -> RunningCall:
    lease.sandboxes.narrow_to(terms)
    process = lease.sandboxes.processes.get(action.session_id or 0)
    if process is None or (action.chars and process.has_ended):
        return RunningCall(call, patience, time.monotonic(), refusal="Nothing was typed: the command has ended.")
    if action.chars not in ("", CTRL_C) and process.typed != (action.typed_before or ""):
        return RunningCall(
            call, patience, time.monotonic(), refusal="Nothing was typed: it was judged as part of another line."
        )
    if action.chars:
        process.type(action.chars)
    return RunningCall(call, patience, time.monotonic(), process)


def _require_wanted(lease: Lease, call: ToolCall) -> None:
    """The lease can be lost while the sandbox starts. If the call is still running, the next task will take it over."""
    try:
        lease.check()
    except LeaseLost:
        if not ToolCall.objects.filter(id=call.id, status=CallStatus.RUNNING).exists():
            raise


def wait_for_any(lease: Lease, flights: Sequence[RunningCall], *, until: float = float("inf")) -> None:
    until = min([until, *(flight.deadline for flight in flights if not flight.answer)])
    with lease.sandboxes.changed:
        while not any(flight.is_due for flight in flights) and (left := until - time.monotonic()) > 0:
            lease.check()
            lease.sandboxes.changed.wait(min(left, LEASE_CHECK_SECONDS))


def land(lease: Lease, writer: RunWriter, flight: RunningCall) -> ToolCall:
    """Answer a due call. Returns its fresh row."""
    call, process = flight.call, flight.process
    if flight.answer:
        return _land_answer(writer, call, flight.answer.result())
    if process is None:
        calls.refuse(writer, call, CallStatus.FAILED, flight.refusal)
        return call
    _record_enforcement(writer, lease.sandboxes)
    writer.run.is_warm |= process.action.kind is not ActionKind.SETUP and lease.sandboxes.is_warm
    source = record_progress(writer, process)
    lines = [outcome(writer.run, source), gate.reviewer_remark(call), *lease.sandboxes.gateway.take_news()]
    if process.action.escalated and not source.is_open:
        process.sandbox.close()
        if lease.sandboxes.check_protection():
            lines.append(RESTARTED)
            writer.run.is_warm = False
    if lease.sandboxes.is_frozen_for(lease) and lease.sandboxes.frozen_count and source.is_open:
        lines.append(WERE_PAUSED)
    if source.id == call.id:
        call = source
    else:
        calls.end(writer, call, CallStatus.COMPLETED)
    output = decode(process.take_unread(flight.patience.output_bytes))
    calls.answer(writer, call, "\n".join(filter(None, lines)) + OUTPUT_FOLLOWS + output)
    return call


def _land_answer(writer: RunWriter, call: ToolCall, answer: ToolAnswer) -> ToolCall:
    remark = [Part(text=text) for text in [gate.reviewer_remark(call)] if text]
    calls.end(writer, call, answer.status, answer.error)
    calls.answer(writer, call, [*remark, *(answer.parts or [Part(text=answer.error)])])
    return call


def outcome(run: Run, call: ToolCall) -> str:
    if call.status == CallStatus.RUNNING:
        return f"Process running with session ID {call.item.position} (pass it to write_stdin as session_id)"
    exited = "" if call.exit_code is None else f"Process exited with code {call.exit_code}"
    memory = f"It was killed, perhaps for passing the memory limit of {run.size.memory_bytes >> 20} MiB."
    return "\n".join(filter(None, [exited, call.note or (memory if call.exit_code == KILLED else "")]))


def _record_enforcement(writer: RunWriter, sandboxes: RunSandboxes) -> None:
    """The run's page shows what its sandbox really enforces."""
    run = writer.run
    protected = run.protected if sandboxes.protected is None else sandboxes.protected
    if (run.isolation, run.limits_by, run.protected) != (now := (sandboxes.isolation, sandboxes.limits_by, protected)):
        run.isolation, run.limits_by, run.protected = now
        writer.emit(EventKind.RUN_CHANGED)
