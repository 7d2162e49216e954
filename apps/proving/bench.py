"""Real runs on one backend, in a project that belongs to nobody and holds only made-up data."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from django.db import connection

from apps.accounts.access import Access, access_of
from apps.accounts.models import CHECKS, Membership, Project, Role, User
from apps.audit.log import SYSTEM
from apps.backends.catalog import Place
from apps.backends.models import ProjectBackend, Waiver
from apps.compliance import erasure
from apps.compliance.models import Erasure, ErasureStatus
from apps.core.text import decode
from apps.lifecycle.executors.credentials import issue_credential, remote_url
from apps.lifecycle.inputs import Message, submit
from apps.lifecycle.start import start_run
from apps.llm import playbook
from apps.policy.document import Policy
from apps.policy.versions import save_policy
from apps.runs.content import AgentConfig, Part
from apps.runs.creation import NewEnvironment, NewRun
from apps.runs.models import EnvironmentState, Run, ToolCall
from apps.runs.output import stored_output
from apps.runs.selectors import model_calls_of

WAIT_SECONDS = 300
EXECUTOR_FLAGS = {"executor": [], "executor-codex": ["--sandbox", "codex"], "local-unix": ["--unconfined"]}
T = TypeVar("T")


class CannotRun(Exception):
    """The check could not be made. The message says why."""


@dataclass(frozen=True)
class Result:
    call: ToolCall
    output: str

    @property
    def succeeded(self) -> bool:
        return self.call.exit_code == 0


class Bench:
    def __init__(self, backend: ProjectBackend, policy: Policy, undo: contextlib.ExitStack) -> None:
        """It goes by another project's settings for the backend, with every control waived so that each is tried."""
        self._kind, self._undo = backend.kind, undo
        self._executors: dict[str, subprocess.Popen[bytes]] = {}
        self.project = Project.objects.get_or_create(slug=CHECKS)[0]
        user = User.objects.get_or_create(username=CHECKS, defaults={"is_service": True, "password": "!"})[0]
        Membership.objects.get_or_create(user=user, project=self.project, defaults={"roles": [Role.ADMIN]})
        self.access: Access = access_of(user)
        save_policy(project=self.project, policy=policy, actor=SYSTEM)
        settings = {"is_on": True, "options": backend.options}
        ProjectBackend.objects.update_or_create(project=self.project, name=backend.name, defaults=settings)
        for control in backend.kind.lacks:
            why = {"admin": user, "reason": "It is being checked."}
            Waiver.objects.get_or_create(project=self.project, backend=backend.name, control=control, defaults=why)
        self.executors_folder = Path(tempfile.mkdtemp(prefix="sandgate-check-", dir="/tmp"))
        self.executors_folder.chmod(0o711)  # under root, its sandboxes run as other users
        undo.callback(shutil.rmtree, self.executors_folder, ignore_errors=True)

    def start(self, environment: NewEnvironment | None, agent: AgentConfig | None = None, **fields: Any) -> Run:
        new = NewRun(agent or AgentConfig(model=playbook.NAME), environment, title="A backend's check", **fields)
        run = start_run(access=self.access, project_id=self.project.id, new=replace(new, backend=self._kind.name))
        if environment and self._kind.place is Place.EXECUTOR:
            self._executors[run.id] = self._undo.enter_context(self._executor(run))
        return run

    def send(self, run: Run, *lines: str) -> None:
        submit(access=self.access, run_id=run.id, inputs=[Message([Part(text="\n".join(lines))])])

    def play(self, run: Run, *lines: str) -> list[Result]:
        """A turn, with the result of each line."""
        self.send(run, *lines)
        ended = self.wait(run, lambda now: not now.is_active)
        if ended.error or ended.environment_state == EnvironmentState.FAILED:
            raise CannotRun(ended.error)
        calls = [each for each in self.calls(run) if each.invocation.name != "write_stdin"][-len(lines) :]
        return [Result(each, decode(stored_output(each))) for each in calls]

    def calls(self, run: Run) -> list[ToolCall]:
        return list(model_calls_of(run.id).order_by("item__position"))

    def wait(self, run: Run, is_there: Callable[[Run], object]) -> Run:
        def look() -> Run | None:
            if (executor := self._executors.get(run.id)) and executor.poll() is not None and executor.stderr:
                raise CannotRun(f"Its executor ended: {decode(executor.stderr.read()).strip()[-300:]}")
            return now if is_there(now := Run.objects.get(id=run.id)) else None

        return until(look, "a run")

    def erase(self, *runs: Run) -> Erasure:
        selection = erasure.select(self.access, [run.id for run in runs])
        begun = erasure.request_erasure(access=self.access, selection=selection, reason="A backend's check")
        return until(Erasure.objects.filter(id=begun.id).exclude(status=ErasureStatus.RUNNING).first, "an erasure")

    def clear(self) -> None:
        """Also what a check that crashed has left."""
        if runs := list(Run.objects.filter(project=self.project)):
            self.erase(*runs)

    @contextlib.contextmanager
    def _executor(self, run: Run) -> Iterator[subprocess.Popen[bytes]]:
        """On this machine, so the report says nothing of the machines that owners connect."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        if (program := shutil.which("sandgate-executor", path=path)) is None:
            raise CannotRun("It needs sandgate-executor, from the distribution sandgate-client, on the server.")
        variables = {
            **{name: os.environ[name] for name in ("PATH", "SANDGATE_BWRAP", "SSL_CERT_FILE") if name in os.environ},
            "SANDGATE_EXECUTOR_CREDENTIAL": issue_credential(access=self.access, run_id=run.id),
            "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
        }
        options = ["--state", str(self.executors_folder), "--allow-plain-http", *EXECUTOR_FLAGS[self._kind.name]]
        command = [program, remote_url(run.id), *options]
        with subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as executor:
            try:
                yield executor
            finally:
                executor.terminate()


def until(look: Callable[[], T | None], what: str) -> T:
    deadline, pause = time.monotonic() + WAIT_SECONDS, 0.05
    while not (found := look()):
        if time.monotonic() > deadline:
            raise CannotRun(f"It waited {WAIT_SECONDS} seconds for {what}. Are a worker and beat running?")
        connection.close()
        time.sleep(pause := min(pause * 1.2, 0.5))
    return found
