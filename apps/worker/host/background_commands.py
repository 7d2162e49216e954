"""Looking after commands that have started, whether or not a task still waits for them."""

import time

from apps.core.threads import log_and_continue
from apps.runs.models import CallStatus, ToolCall
from apps.worker.calls.recording import record_unrecorded
from apps.worker.host.local_host import LocalHost

# Newer output is left to the command's own task, which stores a quick command's output together with its result.
OUTPUT_AGE_SECONDS = 0.1


def record_output(host: LocalHost) -> None:
    for sandboxes in host.runs:
        processes = sandboxes.processes.all()
        for process in processes:
            process.release_held_output()
        if any(process.unrecorded_since for process in processes):
            with log_and_continue("recording output"):
                record_unrecorded(sandboxes, before=time.monotonic() - OUTPUT_AGE_SECONDS)


def kill_cancelled(host: LocalHost) -> None:
    running = {}
    for sandboxes in host.runs:
        for process in sandboxes.processes.all():
            if not process.has_ended:
                running[process.call_id] = process
    cancelled = ToolCall.objects.filter(id__in=list(running), status=CallStatus.CANCELLED)
    for call_id in cancelled.values_list("id", flat=True):
        running[call_id].kill()


def thaw_once_approved_commands_end(host: LocalHost) -> None:
    """The host holds the freeze of a command that has outlived its task. Nobody else would end that freeze."""
    for sandboxes in host.runs:
        sandboxes.freeze.end_if_finished(host)
