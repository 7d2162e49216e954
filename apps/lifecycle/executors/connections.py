"""What the web process decides and records about one connection of an executor."""

from enum import StrEnum
from typing import Literal

from django.db.models import F, Q
from django.utils import timezone
from pydantic import BaseModel, Field

from apps.accounts.access import access_of
from apps.accounts.models import Role
from apps.audit.log import SYSTEM
from apps.backends.models import Executor
from apps.backends.selectors import get_backend
from apps.core.database import in_database_thread
from apps.core.errors import Forbidden
from apps.core.threads import log_and_continue
from apps.lifecycle.ask_host.messages import Question
from apps.lifecycle.ask_host.stream import Stream, connect
from apps.lifecycle.executors.credentials import executor_with
from apps.lifecycle.executors.waiting import mark_disconnected
from apps.lifecycle.placement import find_host_for_files
from apps.lifecycle.start import check_backend_again
from apps.runs.models import Run
from apps.runs.writer import RunWriter, writing


class Hello(BaseModel):
    version: Literal[1]
    backend: Literal["executor", "executor-codex", "local-unix"]
    workspace_id: str = Field(pattern=r"^\w{1,64}$")
    has_project_folder: bool
    machine: str = Field(max_length=200)


class Instruction(StrEnum):
    """What the server tells a connected executor to do."""

    STAY = "stay"
    ERASE = "erase"
    LEAVE = "leave"
    YIELD = "yield"  # to a later connection


class ExecutorConnection:
    def __init__(self, run_id: str, credential: str) -> None:
        self.run_id = run_id
        self._credential = credential
        self._number = 0

    def order(self) -> Instruction:
        """Check the executor's credential and its run again, and return what it is to do now."""
        if (executor := executor_with(self.run_id, self._credential)) is None:
            return Instruction.LEAVE
        run = Run.objects.filter(id=self.run_id).select_related("owner").first()
        if run is None or run.is_expired:
            return Instruction.ERASE
        if not run.owner.is_active or not access_of(run.owner).has(run.project_id, Role.MEMBER):
            return Instruction.LEAVE
        if self._number and executor.connection != self._number:
            return Instruction.YIELD
        Executor.objects.filter(run_id=self.run_id).update(seen_at=timezone.now())
        return Instruction.STAY

    def workspace_directory(self) -> str:
        return Run.objects.get(id=self.run_id).environment.workspace_directory

    async def connect_to_worker(self, hello: Hello) -> Stream:
        run = await in_database_thread(self._admit, hello)
        return await connect(run, Question(about="attach", connection=self._number))

    def _admit(self, hello: Hello) -> Run:
        with writing(self.run_id) as writer:
            executor = Executor.objects.get(run_id=self.run_id)
            if not executor.workspace_id:
                _bind(writer, executor, hello)
            elif (executor.workspace_id, writer.run.backend) != (hello.workspace_id, hello.backend):
                raise Forbidden(
                    "This environment was first connected from another machine or folder, or with another kind of "
                    "sandbox. Connect it as before, or start a new run."
                )
            self._number = executor.connection + 1
            Executor.objects.filter(run_id=self.run_id).update(connection=F("connection") + 1, may_have_processes=True)
            find_host_for_files(writer)
        return writer.run

    def record_parting(self, *, is_quiet: bool, has_erased: bool, workspace_id: str) -> None:
        """Record an executor's last words. They count only from the machine that has the run's files.

        The first half of a workspace's id names that machine.
        """
        is_the_one = Q(workspace_id="") | Q(workspace_id__startswith=workspace_id[:32].ljust(32))
        ours = Executor.objects.filter(is_the_one, run_id=self.run_id)
        if has_erased:
            ours.update(may_have_processes=False, has_erased=True, credential_hash="")
        elif is_quiet:
            ours.filter(connection=self._number).update(may_have_processes=False)

    def end(self) -> None:
        with log_and_continue("recording an executor's state"), writing(self.run_id) as writer:
            if Executor.objects.filter(run_id=self.run_id, connection=self._number).exists():
                mark_disconnected(writer)


def _bind(writer: RunWriter, executor: Executor, hello: Hello) -> None:
    """The first executor that connects decides the run's backend, and is the only one that may come back."""
    run = writer.run
    if hello.backend != run.backend:
        run.backend_options = {"declared_region": get_backend(run.project_id, hello.backend).region}
    check_backend_again(writer, hello.backend)
    run.has_scratch_executor = not hello.has_project_folder
    executor.workspace_id = hello.workspace_id
    executor.has_project_folder = hello.has_project_folder
    executor.save(update_fields=["workspace_id", "has_project_folder"])
    writer.audit("executor.connected", actor=SYSTEM, **hello.model_dump())
