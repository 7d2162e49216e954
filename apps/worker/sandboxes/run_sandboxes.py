"""One run's sandboxes on this host: the long-lived one, and a sibling for each escalation."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from apps.backends.catalog import DEFAULT
from apps.core.masking import Secrets
from apps.egress import certificates, registries
from apps.egress.gateway import Gateway
from apps.policy.actions import Action, ActionKind
from apps.policy.document import SandboxMode
from apps.runs.models import Run, ToolCall
from apps.worker.calls.commands import command_for
from apps.worker.calls.context import CommandContext
from apps.worker.calls.process import Process
from apps.worker.sandboxes.clock import SandboxClock
from apps.worker.sandboxes.linked import Linked
from apps.worker.sandboxes.protocol import (
    Away,
    Backend,
    Command,
    CommandListener,
    LiveProcess,
    Sandbox,
    SandboxError,
    SandboxSpec,
)
from apps.worker.sandboxes.registry import backend_named
from apps.worker.workspace.system_packages import INSTALL_SYSTEM
from sandgate_sandbox.places import BUNDLE

REMEMBERED_SESSIONS = 64


class RunSandboxes:
    def __init__(self, run: Run, backend: Backend, after: threading.Event | None = None) -> None:
        """Nothing starts until `after` is set, because the run's earlier sandboxes are still being ended."""
        self._after, self.is_default = after, run.backend == DEFAULT
        self.run_id, self.project_id, self.placement = run.id, run.project_id, run.placement
        self.has_direct_folder = run.has_direct_folder
        self.direct_sources = [each.source for each in run.environment.mounted] if run.has_direct_folder else []
        self.backend = backend
        self.gateway = Gateway(run.id, run.project_id)
        self.secrets = Secrets()
        self.changed = threading.Condition()
        self.processes: dict[int, Process] = {}  # by the session id that the model uses
        self.used_at = time.monotonic()
        self.checked_at: object = None  # the policy and credentials that its sandbox was checked against
        self.limits_by = self.isolation = ""
        self.protected: list[str] | None = None
        self._lock = threading.RLock()
        self._filling = threading.Lock()
        self._is_shut = False
        self._main: Sandbox | None = None
        self._main_spec: SandboxSpec | None = None
        self._siblings: list[Sandbox] = []
        self._rehearsal: Sandbox | None = None
        self._rehearsal_ended_for = ""
        self._rehearsing = threading.Lock()
        self._harness: Sandbox | None = None
        self.kept: dict[str, Any] = {}  # what talks to a process here, and so outlasts a task
        self._frozen_for: object = None
        self._frozen_around: Process | None = None
        self.frozen_count = 0
        self.is_paused = False
        self.ends_when_resumed = False  # its processes would go on filling the disk
        self.placeholders: set[str] = set()  # all that its commands were given
        self.digests: dict[str, str] = {}  # for the next snapshot
        self.clock = SandboxClock()

    @property
    def is_placed(self) -> bool:
        return self.backend.placement_of(self.run_id) == self.placement

    @property
    def has_siblings(self) -> bool:
        return bool(self._siblings)

    @property
    def is_away(self) -> bool:
        return self.backend.is_away(self.run_id)

    @property
    def is_warm(self) -> bool:
        return bool((main := self._main) and main.is_alive)

    @property
    def live(self) -> list[Sandbox]:
        return [sandbox for sandbox in (self._main, *self._siblings) if sandbox and sandbox.is_alive]

    @property
    def has_sandbox_alive(self) -> bool:
        """Unlike `live`, this also counts a rehearsal's sandbox and a harness's."""
        return bool(self.live) or any(each and each.is_alive for each in (self._rehearsal, self._harness))

    @property
    def rehearsal(self) -> Sandbox | None:
        """The sandbox of the rehearsal that is under way. It may have ended, with its overlay still to be read."""
        return self._rehearsal if self._rehearsing.locked() else None

    def is_running(self, call_id: str) -> bool:
        return any(each.call_id == call_id and not each.has_ended for each in list(self.processes.values()))

    def list_processes(self) -> list[tuple[Sandbox, LiveProcess]]:
        return [(sandbox, process) for sandbox in self.live for process in sandbox.processes()]

    def process_of(self, call: ToolCall) -> Process | None:
        """Waits for a start that is under way, so that a command which is about to run isn't taken for lost."""
        with self._lock:
            return self.processes.get(call.item.position)

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Check the lease and start the command in this block. Then a later task either finds it or prevents it."""
        with self._lock:
            yield

    def start(self, run: Run, call: ToolCall, terms: CommandContext, require_wanted: Callable[[], None]) -> Process:
        """`require_wanted` is called once the sandbox is ready, and raises if the command must no longer start."""
        action = call.action
        assert action is not None
        command = command_for(run, call, action, terms)
        process = Process(
            call_id=call.id, action=action, command=command, changed=self.changed, secrets=lambda: self.secrets
        )
        with self._lock:
            self._require_unpaused()  # a stop or a pause can land between a call's commit and its start
            self.learn(terms.secrets)
            self.placeholders.update(terms.placeholders.values())
            sandbox = self._sibling(run) if action.escalated else self._main_for(run, action, terms)
            self.limits_by, self.isolation = sandbox.limits_by, sandbox.isolation
            self.require_open()  # a machine can take long to start
            try:
                require_wanted()
            except Exception:
                if action.escalated:
                    sandbox.close()  # it would wait for ever for its one command
                raise
            process.start_in(sandbox)
            self._frozen_around = process if self._frozen_for else None
            self._forget_old_sessions()
            self.processes[call.item.position] = process
            self.used_at = time.monotonic()
        return process

    def start_server(self, run: Run, terms: CommandContext, command: Command, listener: CommandListener) -> Linked:
        """In the run's own sandbox, under the same mode as the agent's commands."""
        with self._lock:
            self._require_unpaused()
            self.learn(terms.secrets)
            self.placeholders.update(terms.placeholders.values())
            sandbox = self._main_for(run, Action(kind=ActionKind.COMMAND), terms)
            self.require_open()
            return Linked(sandbox, *sandbox.start_linked(command, listener))

    def start_harness(self, spec: SandboxSpec, command: Command, listener: CommandListener) -> Linked:
        """In a bubblewrap of its own. No proxy serves it: whatever it connects to, the caller answers."""
        with self._lock:
            self.require_open()
            if self._harness:
                self._harness.close()
            self._harness = sandbox = backend_named().start(spec)
            return Linked(sandbox, *sandbox.start_linked(command, listener))

    def connect(self, port: int) -> socket.socket:
        if not (main := self._main) or not main.is_alive or self.is_paused:
            raise ConnectionRefusedError
        return main.connect(port)

    @contextlib.contextmanager
    def filling(self) -> Iterator[None]:
        """For the host's own writes. A stop waits for them, or a deleted run's folder would come back."""
        with self._filling:
            self.require_open()
            yield

    @contextlib.contextmanager
    def rehearsing(self, spec: SandboxSpec) -> Iterator[Sandbox]:
        """One at a time. Its overlay can be read until the block ends."""
        with self._rehearsing:
            try:
                with self._lock:
                    self._require_unpaused()
                    self._rehearsal_ended_for = ""
                    self._rehearsal = self.backend.start(spec)
                with contextlib.closing(self._rehearsal):
                    yield self._rehearsal
                if self._rehearsal_ended_for:
                    raise SandboxError(self._rehearsal_ended_for)
            finally:
                self.backend.discard_rehearsal(self.run_id)

    def end_rehearsal(self, why: str) -> None:
        if rehearsal := self.rehearsal:
            self._rehearsal_ended_for = why
            rehearsal.close()

    def freeze(self, holder: object) -> None:
        with self._lock:
            self._frozen_for = holder
            self.frozen_count = sum(sandbox.freeze() for sandbox in filter(None, [self._main, *self._siblings]))

    def thaw(self, holder: object) -> None:
        """A task that has lost its lease can't undo a later one's freeze."""
        with self._lock:
            if self._frozen_for is holder:
                self._frozen_for, self._frozen_around, self.frozen_count = None, None, 0
                for sandbox in filter(None, [self._main, *self._siblings]):
                    sandbox.thaw()

    def pass_on_freeze(self, holder: object, heir: object) -> str:
        """If the approved command outlives its task, as in a pause, the others stay frozen. Returns its call's id."""
        if self._frozen_for is not holder:  # without the lock, which a starting machine holds for long
            return ""
        with self._lock:
            if self._frozen_for is holder and (process := self._frozen_around) and not process.has_ended:
                self._frozen_for = heir
                return process.call_id
            self.thaw(holder)
            return ""

    def pause(self) -> int:
        """Return how many processes are frozen."""
        with self._lock:
            self.is_paused = True
            if self._rehearsal:
                self._rehearsal.close()
            return sum(sandbox.pause() for sandbox in self.live)

    def unpause(self) -> None:
        if self.is_paused:
            with self._lock:
                if self.ends_when_resumed:
                    self.end_all()
                self.is_paused = self.ends_when_resumed = False
                for sandbox in self.live:
                    sandbox.unpause()

    def is_frozen_for(self, holder: object) -> bool:
        return self._frozen_for is holder

    def learn(self, secrets: Secrets) -> None:
        """A value stays masked after it is rotated or revoked."""
        with self._lock:
            if not secrets.forms <= self.secrets.forms:
                self.secrets = Secrets(verbatim=secrets.forms | self.secrets.forms)

    def check_protection(self) -> bool:
        """An escalation can replace `.git`, which leaves it writable. If so, end the sandbox and say so."""
        if not self._siblings or self.is_away:
            return False
        with self._lock, contextlib.suppress(Away):  # an executor is asked again before each command
            for ended in [sibling for sibling in self._siblings if not sibling.is_alive]:
                ended.close()
                self._siblings.remove(ended)
            if self._main is None or self._main.protects_its_paths():
                return False
            self.end_main()
            return True
        return False

    def narrow_to(self, terms: CommandContext, checked_at: object = None) -> None:
        """End the sandbox, with all that runs in it, if it allows more than `terms` do."""
        with self._lock:
            self.learn(terms.secrets)
            self.checked_at = checked_at
            if (spec := self._main_spec) and not spec.is_setup:
                protects_less = spec.mode is SandboxMode.WORKSPACE_WRITE and not set(terms.protected) <= set(
                    spec.protected
                )
                if protects_less or not spec.mode.is_within(terms.mode):
                    self.end_main()

    def end_main(self) -> None:
        with self._lock:
            if self._main:
                self._main.close()
            self._main = self._main_spec = None

    def end_all(self) -> None:
        with self._lock:
            for sandbox in filter(None, [*self._siblings, self._rehearsal, self._harness]):
                sandbox.close()
            self.end_main()

    def shut(self) -> None:
        """End every sandbox, and start no more."""
        self._is_shut = True
        self.end_all()
        with self._filling, self._rehearsing:
            return

    def require_open(self) -> None:
        if self._after:
            self._after.wait()
        if self._is_shut:
            raise SandboxError("the run was stopped")

    def _require_unpaused(self) -> None:
        self.require_open()
        if self.is_paused:
            raise SandboxError("the run is paused")

    def _sibling(self, run: Run) -> Sandbox:
        spec = SandboxSpec(run.id, SandboxMode.FULL_ACCESS, folders=run.environment.mounted, is_sibling=True)
        self._siblings.append(sibling := self._launch(run, spec))
        return sibling

    def _main_for(self, run: Run, action: Action, terms: CommandContext) -> Sandbox:
        if action.kind is ActionKind.SETUP:
            # A step that fills a path gets none of the host's folders: git clones only into an empty one.
            folders = [] if action.name and action.paths else run.environment.mounted
            spec = SandboxSpec(run.id, SandboxMode.FULL_ACCESS, folders=folders, is_setup=True)
            spec = replace(spec, folders=[], is_system=True) if action.name == INSTALL_SYSTEM else spec
        else:
            spec = SandboxSpec(run.id, terms.mode, terms.protected, run.environment.mounted)
        self.check_protection()
        main = self._main
        # In a direct mount, or on an executor, a person too can replace a protected path.
        if (
            not main
            or not main.is_alive
            or spec != self._main_spec
            or ((run.has_direct_folder or run.is_self_hosted) and not main.protects_its_paths())
        ):
            self.end_main()
            self._main = main = self._launch(run, spec)
            self.checked_at = None
            self._main_spec, self.protected = spec, None if spec.is_setup else main.protected
        return main

    def _launch(self, run: Run, spec: SandboxSpec) -> Sandbox:
        mirrors = self.backend.system_mirrors() if spec.is_setup else []
        allowed = registries.configured().destinations(run.environment, mirrors) if spec.is_setup else None
        sandbox = self.backend.start(replace(spec, size=run.size, files={BUNDLE: certificates.sandbox_bundle()}))
        self.clock.follow(sandbox.ended)
        self.gateway.serve(sandbox.listener, sandbox.ended, allowed)
        return sandbox

    def _forget_old_sessions(self) -> None:
        over = [key for key, process in self.processes.items() if process.is_closed and not process.unrecorded_since]
        for key in over[:-REMEMBERED_SESSIONS]:
            del self.processes[key]
