"""A host's end of a preview's connection."""

import asyncio
import contextlib

from django.utils import timezone

from apps.core.errors import Conflict, Unavailable
from apps.egress.gateway import egress_thread
from apps.egress.wire import HANG_UPS, Wire, first_of, pump
from apps.lifecycle.ask_host.stream import Stream
from apps.runs.models import Run
from apps.worker.sandboxes.protocol import SandboxError
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

MAX_CONNECTIONS = 64  # for a run
KEPT_AS = "preview connections"


def connect(sandboxes: RunSandboxes | None, port: int, viewer: Stream) -> None:
    try:
        if sandboxes is None:
            raise ConnectionRefusedError
        if len(carried := sandboxes.kept.setdefault(KEPT_AS, set())) >= MAX_CONNECTIONS:
            raise Unavailable("Too many connections to this run's previews are open.")
        wire = Wire(sandboxes.connect(port))
    except (OSError, SandboxError):
        raise Conflict(f"Nothing in the sandbox listens on port {port} now.") from None
    carried.add(task := egress_thread.submit(_carry(sandboxes, wire, viewer)))
    task.add_done_callback(carried.discard)
    Run.objects.filter(id=sandboxes.run_id).update(
        used_at=timezone.now()
    )  # so that it isn't suspended under its viewers


async def _carry(sandboxes: RunSandboxes, wire: Wire, viewer: Stream) -> None:
    task = asyncio.current_task()
    assert task is not None
    sandboxes.gateway.open_passages.add(task)  # a stop checks that it has ended
    try:
        with contextlib.suppress(*HANG_UPS):
            await viewer.accept_connection()
            await first_of(pump(wire, viewer), pump(viewer, wire), _end_of(sandboxes))
    finally:
        wire.close()
        sandboxes.gateway.open_passages.discard(task)
        await viewer.aclose()


async def _end_of(sandboxes: RunSandboxes) -> None:
    """A viewer that reads nothing would keep us from seeing the socket close."""
    while sandboxes.is_warm:
        await asyncio.sleep(0.5)
