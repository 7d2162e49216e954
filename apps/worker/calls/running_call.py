"""A call that has started and isn't answered yet, and waiting for one."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from django.conf import settings

from apps.runs.content import Part
from apps.runs.models import CallStatus, ToolCall
from apps.worker.calls.process import Process
from apps.worker.host.lease import Lease

LEASE_CHECK_SECONDS = 0.2


@dataclass(frozen=True)
class WaitLimits:
    """How long the caller waits for a command before it is answered as still running, and how much output it wants."""

    seconds: float = settings.COMMAND_SECONDS + 60
    output_bytes: int = 40_000


@dataclass(frozen=True)
class ToolAnswer:
    """What an MCP server, or the worker itself, made of a call."""

    status: CallStatus
    parts: Sequence[Part] = ()
    error: str = ""


@dataclass(frozen=True)
class EndedAtOnce:
    """A call left nothing running: it could not start after all, or the worker itself has done the work."""

    status: CallStatus
    why: str


# What the start of a call gives: a command in a sandbox, a request to an MCP server, or its end
Started = Process | Future[ToolAnswer] | ToolAnswer | EndedAtOnce


@dataclass(frozen=True)
class RunningCall:
    call: ToolCall
    started: Started
    limits: WaitLimits
    started_at: float = field(default_factory=time.monotonic)

    @property
    def deadline(self) -> float:
        """When a command is answered even though it still runs. A request to a server has its own time limit."""
        return self.started_at + self.limits.seconds if isinstance(self.started, Process) else math.inf

    @property
    def is_due(self) -> bool:
        """Whether it is time to answer the call."""
        if isinstance(self.started, Process):
            return self.started.has_ended or time.monotonic() >= self.deadline
        return isinstance(self.started, ToolAnswer | EndedAtOnce) or self.started.done()


def wait_for_any(lease: Lease, running: Sequence[RunningCall], *, until: float) -> None:
    """Return when one of the calls is due, or at `until`. Raise LeaseLost if the turn is ended meanwhile."""
    until = min([until, *(each.deadline for each in running)])
    changed = lease.sandboxes.processes.changed
    with changed:
        while not any(each.is_due for each in running) and (left := until - time.monotonic()) > 0:
            lease.check()
            changed.wait(min(left, LEASE_CHECK_SECONDS))
