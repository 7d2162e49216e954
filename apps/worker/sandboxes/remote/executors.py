"""Self-hosted executors. An executor connects to the web process, which relays that to the run's worker."""

import contextlib
import threading

from apps.backends.models import Executor
from apps.runs.models import Run
from apps.worker.sandboxes.bubblewrap_backend import kill_bubblewraps
from apps.worker.sandboxes.remote.backend import NON_NEGATIVE, RemoteBackend
from apps.worker.sandboxes.remote.client import AWAY, RemoteAgentClient
from apps.worker.sandboxes.run_folder import this_host_id
from sandgate_sandbox.errors import ExecutorAway, SandboxError

_clients: dict[str, RemoteAgentClient] = {}  # by run
_lock = threading.Lock()


def client_for(run_id: str) -> RemoteAgentClient:
    with _lock:
        return _clients.get(run_id) or _clients.setdefault(run_id, RemoteAgentClient())


def is_current(run_id: str, client: RemoteAgentClient) -> bool:
    return _clients.get(run_id) is client


class ExecutorBackend(RemoteBackend):
    def check_available(self) -> str:
        return "Any worker can serve one"

    def is_away(self, run_id: str) -> bool:
        client = _clients.get(run_id)
        return client is None or not client.is_connected

    def kill_all(self, run_id: str) -> int:
        left_here = kill_bubblewraps(run_id)
        if not Run.objects.filter(id=run_id, host_id=this_host_id()).exists():
            _forget(run_id)  # its next worker ends the executor's processes, or its erasure does
            return left_here
        if not self.is_away(run_id):
            with contextlib.suppress(SandboxError, OSError):
                return left_here + self._client(run_id).ask(NON_NEGATIVE, op="kill_all")
        # The executor can't be asked. It ends its sandboxes when it is back, and until then they count as left.
        if client := _clients.get(run_id):
            client.reset()
        return left_here + Executor.objects.filter(run_id=run_id, may_have_processes=True).count()

    def set_aside(self, run_id: str) -> None:
        _forget(run_id)
        super().set_aside(run_id)

    def _client(self, run_id: str) -> RemoteAgentClient:
        client = _clients.get(run_id)
        if client is None:
            raise ExecutorAway(AWAY)
        return client


def _forget(run_id: str) -> None:
    if client := _clients.pop(run_id, None):
        client.is_connected = False
        client.reset()
