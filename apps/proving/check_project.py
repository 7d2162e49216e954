"""The project in which a backend's checks start real runs. It belongs to nobody, and holds only made-up data."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from django.db import connection

from apps.accounts.access import Access, access_of
from apps.accounts.models import BACKEND_CHECKS_NAME, Membership, Project, Role, User
from apps.audit.log import SYSTEM
from apps.backends.catalog import Place
from apps.backends.models import ProjectBackend, Waiver
from apps.compliance.erasure.request import request_erasure
from apps.compliance.erasure.selection import select_for_erasure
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
INHERITED_VARIABLES = ("PATH", "SANDGATE_BWRAP", "SSL_CERT_FILE")
T = TypeVar("T")


class CannotRun(Exception):
    """The check could not be made. The message says why."""


@dataclass(frozen=True)
class CallResult:
    call: ToolCall
    output: str

    @property
    def succeeded(self) -> bool:
        return self.call.exit_code == 0


class CheckProject:
    """Drives runs on one backend. Their model is the playbook, which turns each line of a message into a tool call."""

    def __init__(self, backend: ProjectBackend, policy: Policy, cleanup: contextlib.ExitStack) -> None:
        self._kind = backend.kind
        self._cleanup = cleanup
        self._executors: dict[str, subprocess.Popen[bytes]] = {}  # by run id
        self.project, _ = Project.objects.get_or_create(slug=BACKEND_CHECKS_NAME)
        user, _ = User.objects.get_or_create(
            username=BACKEND_CHECKS_NAME, defaults={"is_service": True, "password": "!"}
        )
        Membership.objects.get_or_create(user=user, project=self.project, defaults={"roles": [Role.ADMIN]})
        self.access: Access = access_of(user)
        save_policy(project=self.project, policy=policy, actor=SYSTEM)
        self._copy_backend(backend, admin=user)
        self.executors_folder = Path(tempfile.mkdtemp(prefix="sandgate-check-", dir="/tmp"))
        self.executors_folder.chmod(0o711)  # under root, an executor's sandboxes run as other users
        cleanup.callback(shutil.rmtree, self.executors_folder, ignore_errors=True)

    def start(self, environment: NewEnvironment | None, agent: AgentConfig | None = None, **fields: Any) -> Run:
        agent = agent or AgentConfig(model=playbook.NAME)
        new = NewRun(agent, environment, title="A backend's check", backend=self._kind.name, **fields)
        run = start_run(access=self.access, project_id=self.project.id, new=new)
        if environment and self._kind.place is Place.EXECUTOR:
            self._executors[run.id] = self._cleanup.enter_context(self._running_executor(run))
        return run

    def send(self, run: Run, *lines: str) -> None:
        submit(access=self.access, run_id=run.id, inputs=[Message([Part(text="\n".join(lines))])])

    def run_turn(self, run: Run, *lines: str) -> list[CallResult]:
        """Send the lines, wait for the turn's end, and return the result of each line."""
        self.send(run, *lines)
        ended = self.wait_until(run, lambda now: not now.is_active)
        if ended.error or ended.environment_state == EnvironmentState.FAILED:
            raise CannotRun(ended.error)
        calls = [call for call in self.calls(run) if call.invocation.name != "write_stdin"]
        return [CallResult(call, decode(stored_output(call))) for call in calls[-len(lines) :]]

    def calls(self, run: Run) -> list[ToolCall]:
        return list(model_calls_of(run.id).order_by("item__position"))

    def wait_until(self, run: Run, condition: Callable[[Run], object]) -> Run:
        """Return the run as it is once it meets the condition."""

        def run_if_ready() -> Run | None:
            self._require_live_executor(run)
            current = Run.objects.get(id=run.id)
            return current if condition(current) else None

        return poll(run_if_ready, "a run")

    def erase(self, *runs: Run) -> Erasure:
        selection = select_for_erasure(self.access, [run.id for run in runs])
        erasure = request_erasure(access=self.access, selection=selection, reason="A backend's check")
        finished = Erasure.objects.filter(id=erasure.id).exclude(status=ErasureStatus.RUNNING)
        return poll(finished.first, "an erasure")

    def erase_all_runs(self) -> None:
        """Erase this check's runs, and any that a crashed check has left."""
        if runs := Run.objects.filter(project=self.project):
            self.erase(*runs)

    def _copy_backend(self, backend: ProjectBackend, admin: User) -> None:
        """Take over another project's settings for the backend, and waive every control so that each is tried."""
        settings = {"is_on": True, "options": backend.options}
        ProjectBackend.objects.update_or_create(project=self.project, name=backend.name, defaults=settings)
        waiver = {"admin": admin, "reason": "It is being checked."}
        for control in backend.kind.lacks:
            Waiver.objects.get_or_create(project=self.project, backend=backend.name, control=control, defaults=waiver)

    def _require_live_executor(self, run: Run) -> None:
        executor = self._executors.get(run.id)
        if executor and executor.poll() is not None and executor.stderr:
            errors = decode(executor.stderr.read()).strip()
            raise CannotRun(f"Its executor ended: {errors[-300:]}")

    @contextlib.contextmanager
    def _running_executor(self, run: Run) -> Iterator[subprocess.Popen[bytes]]:
        """Run an executor on this machine. So the report says nothing of the machines that owners connect."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        program = shutil.which("sandgate-executor", path=path)
        if program is None:
            raise CannotRun("It needs sandgate-executor, from the distribution sandgate-client, on the server.")
        variables = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
        variables["SANDGATE_EXECUTOR_CREDENTIAL"] = issue_credential(access=self.access, run_id=run.id)
        variables["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"
        options = ["--state", str(self.executors_folder), "--allow-plain-http", *EXECUTOR_FLAGS[self._kind.name]]
        command = [program, remote_url(run.id), *options]
        with subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as executor:
            try:
                yield executor
            finally:
                executor.terminate()


def poll(find: Callable[[], T | None], what: str) -> T:
    """Call `find` until it gives something, and return that."""
    deadline = time.monotonic() + WAIT_SECONDS
    pause = 0.05
    while True:
        if found := find():
            return found
        if time.monotonic() > deadline:
            raise CannotRun(f"It waited {WAIT_SECONDS} seconds for {what}. Are a worker and beat running?")
        connection.close()  # so that waiting holds no database connection
        pause = min(pause * 1.2, 0.5)
        time.sleep(pause)
