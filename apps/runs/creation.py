"""Starting a run, from the API or a page."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from django.db import transaction

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.core.errors import BadRequest, Forbidden, TooLarge
from apps.core.hints import announce_on_commit
from apps.core.ids import new_id
from apps.core.paths import OUTPUTS, WORKSPACE, workspace_path
from apps.policy.document import ApprovalPolicy, SandboxMode
from apps.policy.versions import current_policy
from apps.runs.content import AgentConfig, EnvironmentConfig, InputFile, Part, SetupCommand
from apps.runs.models import EnvironmentState, EventKind, Run
from apps.runs.turns import add_message
from apps.runs.writer import RunWriter
from apps.sealing import blobs, keys

MAX_FILES = 50
MAX_FILE_BYTES = 5 * 2**20
MAX_TOTAL_FILE_BYTES = 10 * 2**20
MAX_VARIABLES_BYTES = 100_000
RESERVED_VARIABLES = re.compile(r"PATH|HOME|OPENAI_API_KEY|CODEX_.*|SANDGATE_.*")


@dataclass(frozen=True)
class NewEnvironment:
    files: Sequence[tuple[str, bytes]] = ()
    variables: dict[str, str] = field(default_factory=dict)
    setup_commands: Sequence[SetupCommand] = ()


@dataclass(frozen=True)
class NewRun:
    agent: AgentConfig
    environment: NewEnvironment | None
    messages: Sequence[list[Part]] = ()
    metadata: dict[str, str] = field(default_factory=dict)
    title: str = ""
    sandbox_mode: SandboxMode | None = None
    approval_policy: ApprovalPolicy | None = None
    is_tour: bool = False


def create_run(*, access: Access, project_id: str, new: NewRun) -> Run:
    if not new.is_tour:
        access.require(project_id, Role.MEMBER)
    mode, approvals = _narrowed(project_id, new)
    environment = new.environment or NewEnvironment()
    files = _checked_files(environment.files)
    _check_variables(environment.variables)
    run = Run(
        project_id=project_id,
        owner=access.user,
        is_tour=new.is_tour,
        sandbox_mode=mode,
        approval_policy=approvals,
        environment_state=EnvironmentState.PENDING if new.environment else EnvironmentState.NONE,
    )
    keys.create(run.id)
    with transaction.atomic():
        try:
            _store(run, new, environment, files)
        except BaseException:
            keys.destroy(run.id)
            raise
    return run


def _store(run: Run, new: NewRun, environment: NewEnvironment, files: dict[str, bytes]) -> None:
    stored = [InputFile(id=new_id("file"), path=path, size=len(data)) for path, data in files.items()]
    for file in stored:
        blobs.write(file.id, io.BytesIO(files[file.path]), key_id=run.id, size=file.size)
    run.title, run.metadata, run.agent = new.title, new.metadata, new.agent
    run.environment = EnvironmentConfig(
        files=stored, variables=environment.variables, setup_commands=list(environment.setup_commands)
    )
    run.save(force_insert=True)
    writer = RunWriter(run)
    writer.emit(EventKind.RUN_CREATED)
    writer.audit("run.created", actor=run.owner, mode=run.sandbox_mode, approval_policy=run.approval_policy)
    for message in new.messages:
        add_message(writer, message)
    writer.flush()
    announce_on_commit(run.project_id)


def _narrowed(project_id: str, new: NewRun) -> tuple[SandboxMode, ApprovalPolicy]:
    _, policy = current_policy(project_id)
    mode = new.sandbox_mode or policy.sandbox_mode
    approvals = new.approval_policy or policy.approval_policy
    for name, within, asked, allowed in (
        ("sandbox_mode", mode.is_within(policy.sandbox_mode), mode, policy.sandbox_mode),
        ("approval_policy", approvals.is_within(policy.approval_policy), approvals, policy.approval_policy),
    ):
        if not within:
            raise Forbidden(
                f"The {name} '{asked}' would widen the project's, which is '{allowed}'. A run can only narrow it.",
                param=f"sandgate.{name}",
            )
    return mode, approvals


def _checked_files(files: Sequence[tuple[str, bytes]]) -> dict[str, bytes]:
    param = "environment.files"
    if len(files) > MAX_FILES:
        raise BadRequest(f"A run can start with {MAX_FILES} files. Send more as one archive.", param=param)
    if sum(len(data) for _, data in files) > MAX_TOTAL_FILE_BYTES:
        raise TooLarge(f"The files are over the limit of {MAX_TOTAL_FILE_BYTES >> 20} MiB in all.", param=param)
    checked: dict[str, bytes] = {}
    for index, (given, data) in enumerate(files):
        try:
            path = workspace_path(given)
        except ValueError as error:
            raise BadRequest(f"Invalid file path: {error}.", param=f"{param}[{index}].path") from error
        if len(data) > MAX_FILE_BYTES:
            raise TooLarge(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a file.", param=param)
        if path in checked:
            raise BadRequest(f"Two files have the path {path}.", param=f"{param}[{index}].path")
        checked[path] = data
    folders = {WORKSPACE, OUTPUTS, *(str(parent) for path in checked for parent in PurePosixPath(path).parents)}
    if clashes := sorted(folders & checked.keys()):
        raise BadRequest(f"{clashes[0]} is a folder, so it can't also be a file.", param=param)
    return checked


def _check_variables(variables: dict[str, str]) -> None:
    param = "environment.env"
    if sum(len(f"{name}={value}".encode()) for name, value in variables.items()) > MAX_VARIABLES_BYTES:
        raise TooLarge(f"The variables are over the limit of {MAX_VARIABLES_BYTES:,} bytes.", param=param)
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value:
            raise BadRequest(f"The variable {name!r} has an invalid name, or a NUL in its value.", param=param)
        if RESERVED_VARIABLES.fullmatch(name):
            raise BadRequest(f"The variable {name} is reserved.", param=param)
