"""Self-hosted executors. One dials in, and its connection is handed to the run's host."""

import contextlib
import threading

from apps.backends.models import Executor
from apps.runs.models import Run
from apps.worker.sandboxes.bubblewrap import kill_bubblewraps
from apps.worker.sandboxes.protocol import Away, SandboxError
from apps.worker.sandboxes.remote.backend import LEFT, StationBackend
from apps.worker.sandboxes.remote.link import AWAY, StationLink
from apps.worker.sandboxes.run_folder import this_host_id

_links: dict[str, StationLink] = {}
_lock = threading.Lock()


def link_for(run_id: str) -> StationLink:
    with _lock:
        return _links.get(run_id) or _links.setdefault(run_id, StationLink())


def is_current(run_id: str, link: StationLink) -> bool:
    return _links.get(run_id) is link


class ExecutorBackend(StationBackend):
    def offer(self) -> str:
        return "Any worker can serve one"

    def is_away(self, run_id: str) -> bool:
        return not ((link := _links.get(run_id)) and link.is_present)

    def kill_all(self, run_id: str) -> int:
        here = kill_bubblewraps(run_id)
        if not Run.objects.filter(id=run_id, host_id=this_host_id()).exists():
            _forget(run_id)  # its next host ends them, or its erasure does
            return here
        if not self.is_away(run_id):
            with contextlib.suppress(SandboxError, OSError):
                return here + self._link(run_id).ask(LEFT, op="kill_all")
        if link := _links.get(run_id):
            link.reset()
        return here + Executor.objects.filter(run_id=run_id, may_have_processes=True).count()

    def set_aside(self, run_id: str) -> None:
        _forget(run_id)
        super().set_aside(run_id)

    def _link(self, run_id: str) -> StationLink:
        if (link := _links.get(run_id)) is None:
            raise Away(AWAY)
        return link


def _forget(run_id: str) -> None:
    if link := _links.pop(run_id, None):
        link.is_present = False
        link.reset()
