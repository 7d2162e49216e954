"""The driver's stage 5: writing a command's output and exit to Postgres."""

import math

from django.utils import timezone

from apps.core.disk import database_has_spare_room
from apps.core.errors import NotFound
from apps.core.text import whole_characters
from apps.runs import calls
from apps.runs.calls import SANDBOX_ENDED
from apps.runs.models import CallStatus, EventKind, ToolCall
from apps.runs.step_queries import call_of
from apps.runs.writer import RunWriter, writing
from apps.worker.calls.process import Process, Progress
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

CHUNK_BYTES = 64 * 1024


def record_progress(writer: RunWriter, process: Process) -> ToolCall:
    """Store what is new of the process, and return the row of the call that started it.

    The call's task and the duty `output` both call this. The run's lock orders them, and a repeat changes nothing.
    """
    call = call_of(writer.run.id, process.call_id)
    progress = process.progress(call.head_bytes)
    _record_output(writer, call, progress)
    if call.status == CallStatus.RUNNING:
        _record_end(writer, call, process, progress)
    return call


def _record_output(writer: RunWriter, call: ToolCall, progress: Progress) -> None:
    kind = EventKind.OUTPUT if call.status == CallStatus.RUNNING else EventKind.LATE_OUTPUT
    for chunk in _chunks(progress.new_head):
        writer.emit(kind, call.item, chunk)
    if progress.total == call.output_bytes:
        return
    writer.run.stored_output_bytes += len(progress.new_head) + len(progress.tail) - len(call.tail)
    call.head_bytes += len(progress.new_head)
    call.output_bytes = progress.total
    call.heard_at = timezone.now()
    if progress.tail:
        call.tail = progress.tail
        writer.emit(EventKind.ITEM_CHANGED, call.item)
    writer.save(call)


def _record_end(writer: RunWriter, call: ToolCall, process: Process, progress: Progress) -> None:
    if progress.exit_code is None:
        if progress.is_closed:
            calls.end(writer, call, CallStatus.INTERRUPTED, SANDBOX_ENDED)
        return
    call.exit_code = progress.exit_code
    if progress.timed_out:
        limit = process.command.timeout_seconds
        calls.end(writer, call, CallStatus.FAILED, f"Killed at the time limit of {limit} seconds.")
    elif process.killed_by:
        note = f"An operator, {process.killed_by}, killed it or a part of it."
        calls.end(writer, call, CallStatus.FAILED if progress.exit_code else CallStatus.COMPLETED, note)
    else:
        calls.end(writer, call, CallStatus.COMPLETED)


def record_unrecorded(sandboxes: RunSandboxes, *, before: float = math.inf) -> None:
    """Record each process whose news is older than `before`, in a commit of its own."""
    for process in sandboxes.processes.all():
        if process.rewrites_its_tail and not database_has_spare_room():
            continue  # each rewrite leaves a dead row on the disk, so it waits for the command's end
        if (since := process.unrecorded_since) and since <= before:
            try:
                with writing(sandboxes.run_id) as writer:
                    if writer.run.placement != sandboxes.placement:
                        raise NotFound("The run has left this host.")
                    writer.tolerate_audit_failure()
                    record_progress(writer, process)
            except NotFound:
                process.unrecorded_since = None
            except Exception:
                process.mark_unrecorded()
                raise


def _chunks(data: bytes) -> list[bytes]:
    """Cut between characters, so that each stored chunk decodes alone."""
    chunks = []
    start = 0
    while start < len(data):
        chunk = data[start : start + CHUNK_BYTES]
        chunks.append(whole_characters(chunk) if start + CHUNK_BYTES < len(data) else chunk)
        start += len(chunks[-1])
    return chunks
