"""One run's sandboxes on this host: the long-lived one, and a sibling for each escalation."""

import threading
import time
from collections.abc import Iterable

from django.conf import settings

from apps.core.paths import WORKSPACE
from apps.execution.process import Process
from apps.policy.actions import Action, ActionKind
from apps.policy.document import SandboxMode
from apps.runs.models import Run, ToolCall
from apps.sandboxes.protocol import Backend, Command, Sandbox, SandboxError, SandboxSpec

BASE_VARIABLES = {
    "PATH": "/home/agent/.local/bin:/opt/env/bin:/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
    ":/run/sandgate/bin",
    "HOME": "/home/agent",
    "USER": "agent",
    "LANG": "C.UTF-8",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
}
PATCH_SECONDS = 60
LEAST_STORED_BYTES = 4096
REMEMBERED_SESSIONS = 64


class RunSandboxes:
    def __init__(self, run_id: str, backend: Backend) -> None:
        self.run_id = run_id
        self.backend = backend
        self.changed = threading.Condition()
        self.processes: dict[int, Process] = {}  # by the session id that the model uses
        self.used_at = time.monotonic()
        self.limits_by = ""
        self.protected: list[str] | None = None
        self._lock = threading.RLock()
        self._is_shut = False
        self._main: Sandbox | None = None
        self._main_spec: SandboxSpec | None = None
        self._siblings: list[Sandbox] = []

    def start(self, run: Run, call: ToolCall, mode: SandboxMode) -> Process:
        action = call.action
        assert action is not None
        process = Process(call_id=call.id, action=action, command=self._command(run, action), changed=self.changed)
        with self._lock:
            # A stop can land between a call's commit and its start.
            if self._is_shut:
                raise SandboxError("the run was stopped")
            sandbox = self._sibling() if action.escalated else self._main_for(run, action, mode)
            self.limits_by = sandbox.limits_by
            process.start_in(sandbox)
            self._forget_old_sessions()
            self.processes[call.item.position] = process
            self.used_at = time.monotonic()
        return process

    def create_workspace(self, files: Iterable[tuple[str, Iterable[bytes]]]) -> None:
        with self._lock:
            if self._is_shut:  # or a deleted run's folder would come back
                raise SandboxError("the run was stopped")
            self.backend.create_workspace(self.run_id, files)

    def check_protection(self) -> bool:
        """An escalation can replace `.git`, which leaves it writable. If so, end the sandbox and say so."""
        with self._lock:
            if not self._siblings:
                return False
            for ended in [sibling for sibling in self._siblings if not sibling.is_alive]:
                ended.close()
                self._siblings.remove(ended)
            if self._main is None or self._main.protects_its_paths():
                return False
            self.end_main()
            return True

    def narrow_to(self, mode: SandboxMode) -> None:
        """End the sandbox, with all that runs in it, if it allows more than `mode` does."""
        with self._lock:
            if (spec := self._main_spec) and not spec.is_setup and not spec.mode.is_within(mode):
                self.end_main()

    def end_main(self) -> None:
        with self._lock:
            if self._main:
                self._main.close()
            self._main = self._main_spec = None

    def shut(self) -> None:
        """End every sandbox, and start no more."""
        with self._lock:
            self._is_shut = True
            for sibling in self._siblings:
                sibling.close()
            self.end_main()

    def _sibling(self) -> Sandbox:
        sibling = self.backend.start(SandboxSpec(self.run_id, SandboxMode.FULL_ACCESS, is_sibling=True))
        self._siblings.append(sibling)
        return sibling

    def _main_for(self, run: Run, action: Action, mode: SandboxMode) -> Sandbox:
        if action.kind is ActionKind.SETUP:
            spec = SandboxSpec(self.run_id, SandboxMode.FULL_ACCESS, is_setup=True)
        else:
            spec = SandboxSpec(self.run_id, mode, run.repositories)
        self.check_protection()
        if self._main is None or not self._main.is_alive or spec != self._main_spec:
            self.end_main()
            self._main, self._main_spec = self.backend.start(spec), spec
            self.protected = None if spec.is_setup else self._main.protected
        return self._main

    def _command(self, run: Run, action: Action) -> Command:
        room = max(LEAST_STORED_BYTES, settings.RUN_OUTPUT_BYTES - run.stored_output_bytes)
        is_patch = action.kind is ActionKind.PATCH
        return Command(
            argv=self.backend.patcher(follow_links=not action.escalated)
            if is_patch
            else self.backend.shell(action.command or ""),
            stdin=(action.patch or "").encode(),
            cwd=action.workdir or WORKSPACE,
            variables={**BASE_VARIABLES, "TERM": "xterm" if action.tty else "dumb", **run.environment.variables},
            tty=bool(action.tty),
            timeout_seconds=PATCH_SECONDS if is_patch else settings.COMMAND_SECONDS,
            full_rate_bytes=min(room, settings.COMMAND_OUTPUT_BYTES),
        )

    def _forget_old_sessions(self) -> None:
        over = [key for key, process in self.processes.items() if process.is_closed and not process.unrecorded_since]
        for key in over[:-REMEMBERED_SESSIONS]:
            del self.processes[key]
