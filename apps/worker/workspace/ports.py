"""The worker's end of a preview's connection, which joins a viewer to a port in the run's sandbox."""

import asyncio
import contextlib

from django.db.models import Case, F, Value, When
from django.utils import timezone

from apps.core.errors import Conflict, Unavailable
from apps.egress.gateway import egress_thread
from apps.egress.streams import DISCONNECT_ERRORS, SocketStream, copy_stream, first_of
from apps.lifecycle.ask_host.stream import Stream
from apps.runs.models import Run
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from sandgate_sandbox.errors import SandboxError

MAX_CONNECTIONS_PER_RUN = 64
CONNECTIONS_KEY = "preview connections"


def connect(sandboxes: RunSandboxes | None, port: int, viewer: Stream) -> None:
    nothing_listens = f"Nothing in the sandbox listens on port {port} now."
    if sandboxes is None:
        raise Conflict(nothing_listens)
    connections = sandboxes.kept.setdefault(CONNECTIONS_KEY, set())
    if len(connections) >= MAX_CONNECTIONS_PER_RUN:
        raise Unavailable("Too many connections to this run's previews are open.")
    try:
        program = SocketStream(sandboxes.connect(port))
    except (OSError, SandboxError):
        raise Conflict(nothing_listens) from None
    # This can wait for the run's lock, so it comes before the answer: the web process sends its next question as soon
    # as it has this answer.
    try:
        _note_view(sandboxes.run_id)
    except Exception:
        program.close()
        raise
    task = egress_thread.submit(_relay(sandboxes, program, viewer))
    connections.add(task)
    task.add_done_callback(connections.discard)


def _note_view(run_id: str) -> None:
    """Keep the run from being suspended while people look at it, and from expiring, which would delete its files."""
    now = timezone.now()
    used_at = Case(When(expiry_minutes=None, then=F("used_at")), default=Value(now))
    Run.objects.filter(id=run_id).update(viewed_at=now, used_at=used_at)


async def _relay(sandboxes: RunSandboxes, program: SocketStream, viewer: Stream) -> None:
    task = asyncio.current_task()
    assert task is not None
    sandboxes.gateway.open_connections.add(task)  # a stop checks that it has ended
    try:
        with contextlib.suppress(*DISCONNECT_ERRORS):
            await viewer.accept_connection()
            await first_of(
                copy_stream(program, viewer), copy_stream(viewer, program), _wait_for_sandbox_to_end(sandboxes)
            )
    finally:
        program.close()
        sandboxes.gateway.open_connections.discard(task)
        await viewer.aclose()


async def _wait_for_sandbox_to_end(sandboxes: RunSandboxes) -> None:
    """Poll the sandbox, because a viewer that reads nothing would keep us from seeing its socket close."""
    while sandboxes.is_warm:
        await asyncio.sleep(0.5)
