"""Preparing a run's environment: its files, then its setup commands."""

from apps.approvals import gate
from apps.execution.endings import SETUP_INTERRUPTED
from apps.execution.lease import Lease
from apps.execution.running import Patience, land, launch, outcome, wait_for_any
from apps.policy.actions import Action, ActionKind
from apps.policy.document import SandboxMode
from apps.runs import calls
from apps.runs.content import Invocation, SetupCommand
from apps.runs.models import CallStatus, EnvironmentState, EventKind, ItemKind
from apps.sandboxes.protocol import SandboxError
from apps.sealing import blobs

MAX_REPOSITORIES = 50


class SetupFailed(Exception):
    pass


def prepare_environment(lease: Lease) -> None:
    run, sandboxes = lease.run, lease.sandboxes
    if run.environment_state == EnvironmentState.PREPARING:
        raise SetupFailed(SETUP_INTERRUPTED)
    if run.environment_state != EnvironmentState.PENDING:
        return
    sandboxes.create_workspace((file.path, blobs.read(file.id)) for file in run.environment.files)
    try:
        for number, command in enumerate(run.environment.setup_commands, start=1):
            _run(lease, number, command)
    finally:
        sandboxes.end_main()
    repositories = sandboxes.backend.find_repositories(run.id)
    if len(repositories) > MAX_REPOSITORIES:
        raise SetupFailed(f"The workspace has over {MAX_REPOSITORIES} repositories, too many to protect.")
    with lease.writing() as writer:
        writer.run.environment_state, writer.run.repositories = EnvironmentState.READY, repositories
        writer.emit(EventKind.ENVIRONMENT_READY)


def _run(lease: Lease, number: int, command: SetupCommand) -> None:
    with lease.writing() as writer:
        writer.run.environment_state = EnvironmentState.PREPARING
        invocation = Invocation(call_id=f"setup_{number}", name="setup", arguments="")
        call = calls.add_call(writer, writer.add_item(ItemKind.SETUP), invocation)
        gate.admit(writer, call, Action(kind=ActionKind.SETUP, command=command.command, workdir=command.cwd))
        if call.status != CallStatus.QUEUED:
            raise SetupFailed(f"The policy does not allow setup command {number}.")
        calls.mark_running(writer, call)
    try:
        flight = launch(lease, call, SandboxMode.FULL_ACCESS, Patience())
    except SandboxError as error:
        raise SetupFailed(f"Setup command {number} could not start: {error}") from error
    wait_for_any(lease, [flight])
    with lease.writing() as writer:
        call = land(lease, writer, flight)
    if call.exit_code != 0:
        # The API never returns setup commands or their output, which may hold secrets.
        raise SetupFailed(f"Setup command {number} failed. {outcome(call)}. Its output is at {lease.run.url}")
