"""Holding a run's other processes still while an approved command runs, so that they can't change its files."""

import threading
from collections.abc import Callable

from apps.worker.calls.process import Process
from apps.worker.sandboxes.protocol import Sandbox


class ApprovalFreeze:
    """A freeze has a holder, which is a task's lease or the host. Only the holder can end it.

    So a task that has lost its lease can't undo a later task's freeze.
    """

    def __init__(self, lock: threading.RLock, sandboxes: Callable[[], list[Sandbox]]) -> None:
        self._lock = lock
        self._sandboxes = sandboxes
        self._holder: object = None
        self._approved: Process | None = None
        self.frozen_count = 0

    def is_held_by(self, holder: object) -> bool:
        return self._holder is holder

    def begin(self, holder: object) -> None:
        with self._lock:
            self._holder = holder
            self.frozen_count = sum(sandbox.freeze() for sandbox in self._sandboxes())

    def note_start(self, process: Process) -> None:
        """A command that starts during a freeze is the one that the freeze is for."""
        self._approved = process if self._holder else None

    def end(self, holder: object) -> None:
        with self._lock:
            if self._holder is not holder:
                return
            self._holder = None
            self._approved = None
            self.frozen_count = 0
            for sandbox in self._sandboxes():
                sandbox.thaw()

    def end_if_finished(self, holder: object) -> None:
        """End the holder's freeze if its command has ended, and otherwise leave it with the holder."""
        self.hand_over(holder, holder)

    def hand_over(self, holder: object, heir: object) -> str:
        """Pass the freeze on if its command still runs, and return that call's id. Otherwise end the freeze.

        An approved command can outlive its task, as it does in a pause.
        """
        if self._holder is not holder:  # checked without the lock, which a starting machine holds for long
            return ""
        with self._lock:
            if self._holder is holder and self._approved and not self._approved.has_ended:
                self._holder = heir
                return self._approved.call_id
            self.end(holder)
            return ""
