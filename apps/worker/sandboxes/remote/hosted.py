"""Hosted providers. A run has one of their sandboxes, which lasts as long as its bridge."""

import contextlib
import functools
import subprocess
from collections.abc import Sequence

from django.conf import settings

from apps.backends import remote_copies
from apps.backends.models import CopyState, RemoteCopy
from apps.backends.provider_options import MODULES
from apps.environments.shapes import Folder
from apps.runs.models import Run
from apps.worker.sandboxes.bubblewrap import kill_bubblewraps
from apps.worker.sandboxes.protocol import Sandbox, SandboxError, SandboxSpec
from apps.worker.sandboxes.remote.backend import LEFT, StationBackend
from apps.worker.sandboxes.remote.bridge import Bridge
from apps.worker.sandboxes.remote.link import StationLink
from apps.worker.sandboxes.run_folder import this_host_id

FIND = "import importlib.util as u, sys; print(*filter(u.find_spec, sys.argv[1:]))"
_bridges: dict[str, Bridge] = {}


class HostedBackend(StationBackend):
    def offer(self) -> str:
        if not {"agents" if self.name != "runloop" else MODULES[self.name], MODULES[self.name]} <= _installed():
            raise SandboxError(f"this worker lacks the optional extra: pip install 'sandgate[{self.name}]'")
        return "Its SDK is installed"

    def create_workspace(self, run_id: str, mounted: Sequence[Folder]) -> None:
        self.offer()
        _let_go(run_id)
        run = Run.objects.get(id=run_id)
        lifetime = int(self.options.get("lifetime_minutes") or 60) * 60
        bridge = _bridge(self.name, self.options, lifetime_seconds=lifetime, patience=settings.REMOTE_SECONDS)
        try:
            remote_copies.record(run, this_host_id(), bridge.report()["id"])
            bridge.report()
        except BaseException:
            bridge.close()
            _let_go(run_id)
            raise
        bridge.carry()
        _bridges[run_id] = bridge
        super().create_workspace(run_id, mounted)

    def placement_of(self, run_id: str) -> int | None:
        return super().placement_of(run_id) if _live(run_id) else None

    def kill_all(self, run_id: str) -> int:
        """If its station can't say that nothing runs, the whole sandbox is deleted, and that must be confirmed."""
        here, ours = kill_bubblewraps(run_id), RemoteCopy.objects.filter(run_id=run_id, host_id=this_host_id())
        with contextlib.suppress(SandboxError, OSError):
            if not self._link(run_id).ask(LEFT, op="kill_all"):
                ours.filter(state=CopyState.LIVE).update(is_quiet=True)
                return here
        _let_go(run_id)
        if not Run.objects.filter(id=run_id, host_id=this_host_id()).exists():
            return here
        return here + ours.filter(is_quiet=False).exclude(state=CopyState.DELETED).count()

    def start(self, spec: SandboxSpec) -> Sandbox:
        RemoteCopy.objects.filter(run_id=spec.run_id, state=CopyState.LIVE).update(is_quiet=False)
        return super().start(spec)

    def release_leftovers(self, run_id: str) -> None:
        _let_go(run_id)

    def set_aside(self, run_id: str) -> None:
        _let_go(run_id)
        super().set_aside(run_id)

    def remove_workspace(self, run_id: str) -> None:
        _let_go(run_id)
        super().remove_workspace(run_id)

    def _link(self, run_id: str) -> StationLink:
        if not ((bridge := _live(run_id)) and bridge.link):
            raise SandboxError("its sandbox at the provider has ended")
        return bridge.link


def delete_and_look_again(copy: RemoteCopy) -> None:
    try:
        exists, problem = _bridge(copy.backend, copy.options, delete=copy.reference).report()["exists"], ""
    except SandboxError as error:
        exists, problem = None, str(error)
    remote_copies.record_outcome(copy, exists, problem)


def _bridge(name: str, options: dict[str, str], **task: object) -> Bridge:
    if (key := remote_copies.key_of(options)) is None:
        raise SandboxError(f"the vault has no key for {name}, or it has expired; an admin can enter one under Backends")
    return Bridge(f"apps.worker.sandboxes.providers.{name}", key, options, **task)


def _live(run_id: str) -> Bridge | None:
    return bridge if (bridge := _bridges.get(run_id)) and bridge.is_open else None


def _let_go(run_id: str) -> None:
    if bridge := _bridges.pop(run_id, None):
        bridge.close()
    remote_copies.doom(run_id=run_id, host_id=this_host_id())


@functools.cache
def _installed() -> set[str]:
    command = [settings.PROVIDERS_PYTHON, "-Ic", FIND, "agents", *MODULES.values()]
    with contextlib.suppress(OSError):
        return set(subprocess.run(command, capture_output=True, text=True, check=False).stdout.split())
    return set()
