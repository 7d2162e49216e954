"""Hosted providers. A run has one of their sandboxes, which lasts as long as the run's `ProviderProcess`."""

import contextlib
import functools
import subprocess
from collections.abc import Sequence

from django.conf import settings

from apps.backends import remote_copies
from apps.backends.models import CopyState, RemoteCopy
from apps.backends.provider_options import MODULES
from apps.environments.config_types import Folder
from apps.runs.models import Run
from apps.worker.sandboxes.bubblewrap_backend import kill_bubblewraps
from apps.worker.sandboxes.protocol import Sandbox, SandboxSpec
from apps.worker.sandboxes.remote.backend import NON_NEGATIVE, RemoteBackend
from apps.worker.sandboxes.remote.client import RemoteAgentClient
from apps.worker.sandboxes.remote.provider_process import ProviderProcess
from apps.worker.sandboxes.run_folder import this_host_id
from sandgate_sandbox.errors import SandboxError

PRINT_INSTALLED = "import importlib.util, sys; print(*filter(importlib.util.find_spec, sys.argv[1:]))"
_processes: dict[str, ProviderProcess] = {}  # by run


class HostedBackend(RemoteBackend):
    def check_available(self) -> str:
        needed = {MODULES[self.name]}
        if self.name != "runloop":  # the others' adapters build on the Agents SDK
            needed.add("agents")
        if not needed <= _installed_sdks():
            raise SandboxError(f"this worker lacks the optional extra: pip install 'sandgate[{self.name}]'")
        return "Its SDK is installed"

    def create_workspace(self, run_id: str, mounted: Sequence[Folder]) -> None:
        self.check_available()
        _give_up_sandbox(run_id)
        run = Run.objects.get(id=run_id)
        lifetime = int(self.options.get("lifetime_minutes") or 60) * 60
        process = _start_process(
            self.name, self.options, lifetime_seconds=lifetime, silence_limit=settings.REMOTE_SECONDS
        )
        try:
            sandbox_id = process.next_report()["id"]
            remote_copies.record(run, this_host_id(), sandbox_id)
            process.next_report()  # the remote agent has started
        except BaseException:
            process.close()
            _give_up_sandbox(run_id)
            raise
        process.start_relaying()
        _processes[run_id] = process
        super().create_workspace(run_id, mounted)

    def placement_of(self, run_id: str) -> int | None:
        return super().placement_of(run_id) if _live_process(run_id) else None

    def kill_all(self, run_id: str) -> int:
        """If the remote agent can't say that nothing runs, the whole sandbox is deleted, and that must be confirmed."""
        left_here = kill_bubblewraps(run_id)
        copies = RemoteCopy.objects.filter(run_id=run_id, host_id=this_host_id())
        with contextlib.suppress(SandboxError, OSError):
            left_there = self._client(run_id).ask(NON_NEGATIVE, op="kill_all")
            if not left_there:
                copies.filter(state=CopyState.LIVE).update(is_quiet=True)
                return left_here
        _give_up_sandbox(run_id)
        if not Run.objects.filter(id=run_id, host_id=this_host_id()).exists():
            return left_here
        return left_here + copies.filter(is_quiet=False).exclude(state=CopyState.DELETED).count()

    def start(self, spec: SandboxSpec) -> Sandbox:
        RemoteCopy.objects.filter(run_id=spec.run_id, state=CopyState.LIVE).update(is_quiet=False)
        return super().start(spec)

    def release_leftovers(self, run_id: str) -> None:
        _give_up_sandbox(run_id)

    def set_aside(self, run_id: str) -> None:
        _give_up_sandbox(run_id)
        super().set_aside(run_id)

    def remove_workspace(self, run_id: str) -> None:
        _give_up_sandbox(run_id)
        super().remove_workspace(run_id)

    def _client(self, run_id: str) -> RemoteAgentClient:
        process = _live_process(run_id)
        if not process or not process.client:
            raise SandboxError("its sandbox at the provider has ended")
        return process.client


def delete_and_confirm(copy: RemoteCopy) -> None:
    try:
        process = _start_process(copy.backend, copy.options, delete=copy.reference)
        exists = process.next_report()["exists"]
        problem = ""
    except SandboxError as error:
        exists = None
        problem = str(error)
    remote_copies.record_outcome(copy, exists, problem)


def _start_process(name: str, options: dict[str, str], **task: object) -> ProviderProcess:
    key = remote_copies.provider_key(options)
    if key is None:
        raise SandboxError(f"the vault has no key for {name}, or it has expired; an admin can enter one under Backends")
    return ProviderProcess(f"apps.worker.sandboxes.providers.{name}", key, options, **task)


def _live_process(run_id: str) -> ProviderProcess | None:
    process = _processes.get(run_id)
    return process if process and process.is_open else None


def _give_up_sandbox(run_id: str) -> None:
    """Have the run's sandbox deleted, and record that its deletion is still to be confirmed."""
    if process := _processes.pop(run_id, None):
        process.close()
    remote_copies.mark_for_deletion(run_id=run_id, host_id=this_host_id())


@functools.cache
def _installed_sdks() -> set[str]:
    command = [settings.PROVIDERS_PYTHON, "-Ic", PRINT_INSTALLED, "agents", *MODULES.values()]
    with contextlib.suppress(OSError):
        return set(subprocess.run(command, capture_output=True, text=True, check=False).stdout.split())
    return set()
