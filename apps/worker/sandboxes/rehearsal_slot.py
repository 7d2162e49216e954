"""The sandbox in which a run's request is rehearsed. A run has one at a time."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from apps.worker.sandboxes.protocol import Sandbox
from sandgate_sandbox.errors import SandboxError


class RehearsalSlot:
    def __init__(self) -> None:
        self._in_use = threading.Lock()
        self._sandbox: Sandbox | None = None
        self._aborted_because = ""

    @property
    def sandbox(self) -> Sandbox | None:
        """The sandbox of the rehearsal that is under way. It may have ended, with its overlay still to be read."""
        return self._sandbox if self._in_use.locked() else None

    @property
    def is_alive(self) -> bool:
        return bool(self._sandbox and self._sandbox.is_alive)

    @contextlib.contextmanager
    def occupied(self, discard_overlay: Callable[[], None]) -> Iterator[None]:
        """Call `hold` in the block. Raise SandboxError at its end if the rehearsal was aborted."""
        with self._in_use:
            try:
                yield
            finally:
                try:
                    self.close()
                finally:
                    discard_overlay()
            if self._aborted_because:
                raise SandboxError(self._aborted_because)

    def hold(self, sandbox: Sandbox) -> None:
        self._aborted_because = ""
        self._sandbox = sandbox

    def abort(self, why: str) -> None:
        if self.sandbox:
            self._aborted_because = why
            self.close()

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()

    def wait_until_free(self) -> None:
        with self._in_use:
            return
