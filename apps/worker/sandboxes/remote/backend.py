"""What executors and hosted providers share: the run's files and processes are on a remote agent's machine."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from pydantic import NonNegativeInt, TypeAdapter

from apps.backends.catalog import KINDS, Control
from apps.environments.config_types import Folder
from apps.runs.models import EnvironmentState, Run
from apps.worker.sandboxes.folder_backend import FolderBackend, as_sandbox_error
from apps.worker.sandboxes.protocol import Sandbox, SandboxSpec, Workspace
from apps.worker.sandboxes.remote.client import ANYTHING, RemoteAgentClient
from apps.worker.sandboxes.remote.sandbox import RemoteSandbox
from apps.worker.sandboxes.remote.tree import RemoteTree
from apps.worker.sandboxes.run_folder import RunFolder
from sandgate_sandbox.tree import Tree

NON_NEGATIVE = TypeAdapter[int](NonNegativeInt)


class RemoteBackend(FolderBackend):
    @abstractmethod
    def _client(self, run_id: str) -> RemoteAgentClient: ...

    def create_workspace(self, run_id: str, mounted: Sequence[Folder]) -> None:
        """The run gets a folder on the worker too. It stays empty, but a harness's sandbox runs as its owner."""
        super().create_workspace(run_id, ())
        is_in_use = Run.objects.filter(id=run_id, environment_state=EnvironmentState.READY).exists()
        with as_sandbox_error():
            self._client(run_id).ask(ANYTHING, op="prepare", afresh=not is_in_use)

    def outputs_since(self, run_id: str) -> int:
        with as_sandbox_error():
            return self._client(run_id).ask(NON_NEGATIVE, op="began")

    def areas(self, run_id: str) -> dict[str, Tree]:
        return {area: RemoteTree(self._client(run_id), area) for area in ("workspace", "home", "env")}

    def workspace(self, run_id: str, mounted: Sequence[Folder]) -> Workspace:
        return Workspace(RemoteTree(self._client(run_id), "workspace"), RunFolder(run_id).baseline)

    def start(self, spec: SandboxSpec) -> Sandbox:
        with as_sandbox_error():
            kind = KINDS[self.name]
            if not kind.enforces(Control.PROTECTED_PATHS):
                spec = replace(spec, protected=())
            return RemoteSandbox(spec, self._client(spec.run_id), kind.isolation)

    def rehearsal_layers(self, run_id: str, mounted: Sequence[Folder]) -> dict[str, Tree]:
        return {".": RemoteTree(self._client(run_id), "rehearsal")}

    def discard_rehearsal(self, run_id: str) -> None:
        with as_sandbox_error():
            self._client(run_id).ask(ANYTHING, op="discard_rehearsal")
