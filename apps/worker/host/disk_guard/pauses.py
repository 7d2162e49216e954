"""Recording that a run was frozen for filling the disk, and resuming it once there is room."""

import contextlib
import threading

from django.template.defaultfilters import filesizeformat

from apps.audit.log import SYSTEM
from apps.core.errors import NotFound
from apps.core.threads import log_and_continue
from apps.lifecycle.pause import FOR_DISK, begin_pause, end_pause
from apps.runs.models import Run, RunState
from apps.runs.writer import writing
from apps.worker.host.disk_guard.usage import Usage
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.run_sandboxes import RunSandboxes

NOTICE = (
    "This run was filling the server's disk, and is paused. It has {usage}. It goes on by itself once the disk has "
    "room. Resuming it sooner ends its processes, so that the agent can delete files."
)
NOTE = (
    "You were paused, because your commands were filling the server's disk. You have {usage}, and some writes may "
    "have failed. Delete the files that you don't need, and don't write that much again."
)


class DiskPauses:
    """Does the guard's work in Postgres, on another thread, so that the guard never waits for the database."""

    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self.has_room = False  # as the guard last saw it
        self.pause_added = threading.Event()  # wakes the thread that records the pauses
        self._unrecorded: dict[RunSandboxes, Usage] = {}  # frozen runs, until Postgres takes the pause
        self._may_have_paused_runs = True  # this spares a query at each poll

    def is_paused_for_disk(self, sandboxes: RunSandboxes) -> bool:
        return sandboxes in self._unrecorded or sandboxes.ends_when_resumed

    def add(self, sandboxes: RunSandboxes, usage: Usage) -> None:
        self._unrecorded[sandboxes] = usage
        self.pause_added.set()

    def record_pauses(self) -> None:
        for sandboxes, usage in list(self._unrecorded.items()):
            with log_and_continue("pausing a run that fills the disk"):
                with contextlib.suppress(NotFound):
                    self._record(sandboxes, usage)
                del self._unrecorded[sandboxes]

    def resume_once_there_is_room(self) -> None:
        if not (self.has_room and self._may_have_paused_runs):
            return
        paused = Run.objects.filter(host_id=self._host.id, state=RunState.PAUSED, pause_cause=FOR_DISK)
        run_ids = list(paused.values_list("id", flat=True))
        self._may_have_paused_runs = bool(run_ids)
        for run_id in run_ids:
            with log_and_continue("resuming a run"):
                self._resume(run_id)

    def _resume(self, run_id: str) -> None:
        with writing(run_id) as writer:
            if writer.run.pause_cause != FOR_DISK:
                return
            if sandboxes := self._host.find(run_id):
                sandboxes.ends_when_resumed = False  # with room on the disk, its processes may go on
            writer.add_notice("The server's disk has room again, so the run goes on.")
            end_pause(writer, actor=SYSTEM)

    def _record(self, sandboxes: RunSandboxes, usage: Usage) -> None:
        self._may_have_paused_runs = True
        with writing(sandboxes.run_id) as writer:
            is_here = writer.run.placement == sandboxes.placement
            is_paused_now = is_here and begin_pause(writer, actor=SYSTEM, cause=FOR_DISK)
            if is_paused_now:
                writer.run.disk_bytes = usage.size
                usage_in_words = f"{usage.files:,} files and folders, which take {filesizeformat(usage.size)}"
                writer.add_notice(NOTICE.format(usage=usage_in_words))
                writer.add_note(NOTE.format(usage=usage_in_words))
        sandboxes.ends_when_resumed = is_paused_now
        sandboxes.pause()
