"""Starting, pausing and ending one run's sandboxes on this worker.

The **main** sandbox runs the agent's commands, and lasts from one to the next. Each **escalated** command has a sandbox
of its own, with the access that was approved. A rehearsal and Codex have one each too.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from apps.backends.catalog import DEFAULT_BACKEND
from apps.core.host_names import Destination
from apps.egress import certificates, registries
from apps.egress.gateway import Gateway
from apps.policy.actions import Action, ActionKind
from apps.policy.document import SandboxMode
from apps.policy.versions import current_policy
from apps.runs.models import Run
from apps.worker.calls.context import CommandContext
from apps.worker.sandboxes.approval_freeze import ApprovalFreeze
from apps.worker.sandboxes.clock import SandboxClock
from apps.worker.sandboxes.process_table import ProcessTable
from apps.worker.sandboxes.protocol import Backend, Command, CommandListener, LiveProcess, Sandbox, SandboxSpec
from apps.worker.sandboxes.registry import backend_named
from apps.worker.sandboxes.rehearsal_slot import RehearsalSlot
from apps.worker.sandboxes.run_secrets import RunSecrets
from apps.worker.sandboxes.stdio_program import StdioProgram
from apps.worker.workspace.system_packages import INSTALL_SYSTEM
from sandgate_sandbox.errors import ExecutorAway, SandboxError
from sandgate_sandbox.places import CA_BUNDLE


class RunSandboxes:
    """This outlasts a task: the worker keeps it for as long as the run is placed here and in use."""

    def __init__(self, run: Run, backend: Backend, predecessor_ended: threading.Event | None = None) -> None:
        """If the run's earlier sandboxes are still being ended, nothing starts until `predecessor_ended` is set."""
        self.run_id = run.id
        self.project_id = run.project_id
        self.placement = run.placement
        self.backend = backend
        self.is_bubblewrap = run.backend == DEFAULT_BACKEND
        self.has_direct_folder = run.has_direct_folder
        self.direct_sources = [each.source for each in run.environment.mounted] if run.has_direct_folder else []

        # Whoever starts, freezes or ends a sandbox, or starts a command, holds this.
        self.lock = threading.RLock()
        self._filling = threading.Lock()
        self._predecessor_ended = predecessor_ended
        self._is_shut = False
        self.is_paused = False
        self.ends_when_resumed = False  # its processes would go on filling the disk

        self._main: Sandbox | None = None
        self._main_spec: SandboxSpec | None = None
        self._escalated: list[Sandbox] = []
        self._harness: Sandbox | None = None
        self.checked_against: object = None  # the policy and credentials that the main sandbox is known to obey
        self.protected: list[str] | None = None  # the paths that the main sandbox really protects

        # Each of these has a file of its own.
        self.processes = ProcessTable(self.lock)
        self.freeze = ApprovalFreeze(self.lock, self._command_sandboxes)
        self.rehearsal = RehearsalSlot()
        self.secrets = RunSecrets()
        self.clock = SandboxClock()
        self.gateway = Gateway(run.id, run.project_id)

        self.used_at = time.monotonic()
        self.kept: dict[str, Any] = {}  # what other modules keep between tasks, such as a session with Codex
        self.file_digests: dict[str, str] = {}  # for the next snapshot

    # What there is

    @property
    def is_placed(self) -> bool:
        """Whether the run's present workspace is on this worker."""
        return self.backend.placement_of(self.run_id) == self.placement

    @property
    def is_away(self) -> bool:
        """Whether the run's executor is disconnected."""
        return self.backend.is_away(self.run_id)

    @property
    def is_warm(self) -> bool:
        """Whether the main sandbox is alive, with its /tmp and background processes."""
        main = self._main
        return bool(main and main.is_alive)

    @property
    def has_escalated(self) -> bool:
        return bool(self._escalated)

    @property
    def live(self) -> list[Sandbox]:
        return [sandbox for sandbox in self._command_sandboxes() if sandbox.is_alive]

    @property
    def has_sandbox_alive(self) -> bool:
        """Unlike `live`, this also counts a rehearsal's sandbox and a harness's."""
        return bool(self.live) or self.rehearsal.is_alive or bool(self._harness and self._harness.is_alive)

    def list_processes(self) -> list[tuple[Sandbox, LiveProcess]]:
        return [(sandbox, process) for sandbox in self.live for process in sandbox.processes()]

    def connect(self, port: int) -> socket.socket:
        main = self._main
        if not main or not main.is_alive or self.is_paused:
            raise ConnectionRefusedError
        return main.connect(port)

    # Starting

    def sandbox_for(self, run: Run, action: Action, context: CommandContext) -> Sandbox:
        """Return the sandbox in which the action runs, starting it if need be. Hold `lock` until its command runs."""
        self._require_unpaused()  # a stop or a pause can land between a call's commit and its start
        self.secrets.learn(context.secrets)
        self.secrets.placeholders_given.update(context.placeholders.values())
        sandbox = self._start_escalated(run, context) if action.escalated else self._main_for(run, action, context)
        self.require_open()  # a machine can take long to start
        return sandbox

    def start_harness(self, spec: SandboxSpec, command: Command, listener: CommandListener) -> StdioProgram:
        """Start Codex in a bubblewrap of its own. No proxy serves it: the caller answers whatever it connects to."""
        with self.lock:
            self.require_open()
            if self._harness:
                self._harness.close()
            self._harness = backend_named().start(spec)
            return StdioProgram(self._harness, *self._harness.start_with_socket(command, listener))

    @contextlib.contextmanager
    def rehearsing(self, spec: SandboxSpec) -> Iterator[Sandbox]:
        """The rehearsal's overlay can be read until the block ends."""
        with self.rehearsal.occupied(discard_overlay=lambda: self.backend.discard_rehearsal(self.run_id)):
            with self.lock:
                self._require_unpaused()
                sandbox = self.backend.start(spec)
                self.rehearsal.hold(sandbox)
            yield sandbox

    @contextlib.contextmanager
    def filling(self) -> Iterator[None]:
        """For the worker's own writes. A stop waits for them, or a deleted run's folder would come back."""
        with self._filling:
            self.require_open()
            yield

    def require_open(self) -> None:
        if self._predecessor_ended:
            self._predecessor_ended.wait()
        if self._is_shut:
            raise SandboxError("the run was stopped")

    # Pausing

    def pause(self) -> int:
        """Return how many processes are frozen."""
        with self.lock:
            self.is_paused = True
            self.rehearsal.close()
            return sum(sandbox.pause() for sandbox in self.live)

    def unpause(self) -> None:
        if not self.is_paused:
            return
        with self.lock:
            if self.ends_when_resumed:
                self.end_all()
            self.is_paused = False
            self.ends_when_resumed = False
            for sandbox in self.live:
                sandbox.unpause()

    # Ending

    def end_main_if_unprotected(self) -> bool:
        """An escalated command can replace `.git`, which leaves it writable. Return True if this ended the sandbox."""
        if not self._escalated or self.is_away:
            return False
        with self.lock, contextlib.suppress(ExecutorAway):  # an executor is asked again before each command
            for ended in [sandbox for sandbox in self._escalated if not sandbox.is_alive]:
                ended.close()
                self._escalated.remove(ended)
            if self._main and not self._main.protects_its_paths():
                self.end_main()
                return True
        return False

    def narrow_to(self, context: CommandContext, checked_against: object = None) -> None:
        """End the main sandbox, with all that runs in it, if it allows more than `context` does."""
        with self.lock:
            self.secrets.learn(context.secrets)
            self.checked_against = checked_against
            if self._main_spec and _allows_more(self._main_spec, context):
                self.end_main()

    def end_main(self) -> None:
        with self.lock:
            if self._main:
                self._main.close()
            self._main = None
            self._main_spec = None

    def end_all(self) -> None:
        with self.lock:
            for sandbox in self._escalated:
                sandbox.close()
            self.rehearsal.close()
            if self._harness:
                self._harness.close()
            self.end_main()

    def shut(self) -> None:
        """End every sandbox, start no more, and return once the worker itself no longer writes to the run's folder."""
        self._is_shut = True
        self.end_all()
        with self._filling:
            self.rehearsal.wait_until_free()

    def _command_sandboxes(self) -> list[Sandbox]:
        return [sandbox for sandbox in (self._main, *self._escalated) if sandbox]

    def _require_unpaused(self) -> None:
        self.require_open()
        if self.is_paused:
            raise SandboxError("the run is paused")

    def _start_escalated(self, run: Run, context: CommandContext) -> Sandbox:
        spec = SandboxSpec(run.id, SandboxMode.FULL_ACCESS, folders=run.environment.mounted, is_sibling=True)
        sandbox = self._start(run, replace(spec, toolchains=context.toolchains))
        self._escalated.append(sandbox)
        return sandbox

    def _main_for(self, run: Run, action: Action, context: CommandContext) -> Sandbox:
        spec = replace(_main_spec_for(run, action, context), toolchains=context.toolchains)
        self.end_main_if_unprotected()
        main = self._main
        # In a mounted folder, or on an executor, a person too can replace a protected path or change git's folder.
        is_shared = bool(run.environment.mounted) or run.is_self_hosted
        if main and main.is_alive and spec == self._main_spec:
            has_lost_protection = is_shared and not main.protects_its_paths()
            if not has_lost_protection and not main.has_lost_a_cover():
                return main
        self.end_main()
        main = self._start(run, spec)
        self._main = main
        self._main_spec = spec
        self.checked_against = None
        self.protected = None if spec.is_setup else main.protected
        return main

    def _start(self, run: Run, spec: SandboxSpec) -> Sandbox:
        setup_destinations = self._registries_for_setup(run, spec) if spec.is_setup else None
        sandbox = self.backend.start(replace(spec, size=run.size, files=sandbox_files()))
        self.clock.follow(sandbox.ended)
        self.gateway.serve(sandbox.listener, sandbox.ended, setup_destinations)
        return sandbox

    def _registries_for_setup(self, run: Run, spec: SandboxSpec) -> frozenset[Destination]:
        """Setup itself needs pip's and npm's. It gets the other tools' only if the policy lets the agent read those."""
        _, policy = current_policy(run.project_id)
        mirrors = self.backend.system_mirrors()
        if policy.network.registries:
            mirrors = [*mirrors, *registries.of_toolchains(spec.toolchains)]
        configured = registries.configured()
        destinations = configured.destinations(run.environment, mirrors, only_pip_and_npm=not policy.network.registries)
        return destinations | {spec.clones_from} if spec.clones_from else destinations


def sandbox_files() -> dict[str, bytes]:
    """Return the files with which a sandbox's tools trust the proxy, and find the server's mirrors."""
    return {CA_BUNDLE: certificates.sandbox_bundle(), **registries.configured().files}


def _main_spec_for(run: Run, action: Action, context: CommandContext) -> SandboxSpec:
    if action.kind is not ActionKind.SETUP:
        return SandboxSpec(run.id, context.mode, context.protected, run.environment.mounted)
    if action.name == INSTALL_SYSTEM:
        return SandboxSpec(run.id, SandboxMode.FULL_ACCESS, folders=[], is_setup=True, is_system=True)
    # A step that fills a path gets none of the host's folders, because git clones only into an empty one.
    fills_a_path = action.name and action.paths
    folders = [] if fills_a_path else run.environment.mounted
    clones_from = action.destination if action.is_registry else None
    return SandboxSpec(run.id, SandboxMode.FULL_ACCESS, folders=folders, is_setup=True, clones_from=clones_from)


def _allows_more(spec: SandboxSpec, context: CommandContext) -> bool:
    if spec.is_setup:
        return False
    protects_less = spec.mode is SandboxMode.WORKSPACE_WRITE and not set(context.protected) <= set(spec.protected)
    return protects_less or not spec.mode.is_within(context.mode)
