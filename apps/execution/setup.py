"""Preparing a run's environment. A step that asks parks the run, and a later task goes on from there."""

import contextlib
from collections.abc import Iterator

from django.db.models import Q

from apps.approvals import gate
from apps.approvals.decisions import cancel_pending
from apps.audit.log import SYSTEM
from apps.core.paths import relative_path
from apps.core.text import well_formed
from apps.environments.archives import BadArchive
from apps.execution.endings import SETUP_INTERRUPTED
from apps.execution.inspector import WorkspaceInspector
from apps.execution.lease import Lease
from apps.execution.running import Patience, land, launch, outcome, wait_for_any
from apps.execution.setup_steps import Step, command_steps, entry_steps
from apps.execution.terms import Terms
from apps.execution.workspace import baseline
from apps.execution.workspace.filling import CannotFill
from apps.policy.actions import ActionKind
from apps.runs import calls, turns
from apps.runs.content import Invocation
from apps.runs.models import CallStatus, EnvironmentState, EventKind, ItemKind, RunState, ToolCall
from apps.runs.selectors import calls_of
from apps.runs.writer import RunWriter
from apps.sandboxes.protocol import SandboxError, Workspace
from apps.sandboxes.tree import Node, Tree, cause_of
from apps.sealing import blobs

MAX_REPOSITORIES = 50
REPOSITORY_DEPTH = 3


class SetupFailed(Exception):
    pass


def prepare_environment(lease: Lease) -> bool:
    """Returns whether there is a turn to go on with."""
    if lease.run.environment_state not in (EnvironmentState.PENDING, EnvironmentState.PREPARING):
        return True
    try:
        return _Setup(lease).run()
    except SetupFailed:
        lease.sandboxes.end_main()
        raise


class _Setup:
    def __init__(self, lease: Lease) -> None:
        self._lease, self._environment, self._backend = lease, lease.run.environment, lease.sandboxes.backend
        self._read_only = [relative_path(each.path) for each in self._environment.folders if each.mode == "read-only"]

    def run(self) -> bool:
        lease, earlier = self._lease, []
        if lease.run.environment_state == EnvironmentState.PENDING:
            with self._on_host("Making the workspace"):
                self._backend.create_workspace(lease.run.id, self._environment.mounted)
        else:
            earlier = list(calls_of(lease.run.id).filter(item__kind=ItemKind.SETUP).order_by("item__position"))
        entries = list(entry_steps(lease))
        for number, step in enumerate([*entries, *command_steps(lease), None]):
            if number == len(entries) and number >= len(earlier):
                self._add_files()
            if step and not self._take(step, earlier[number] if number < len(earlier) else None):
                return False
        lease.sandboxes.end_main()
        return self._finish()

    @property
    def _workspace(self) -> Workspace:
        return self._backend.workspace(self._lease.run.id, self._environment.mounted)

    @contextlib.contextmanager
    def _on_host(self, label: str) -> Iterator[None]:
        try:
            with self._lease.sandboxes.filling():
                yield
        except OSError as error:
            raise SetupFailed(f"{label} failed: {cause_of(error)}.") from error
        except (SandboxError, BadArchive, CannotFill) as error:
            raise SetupFailed(f"{label} failed: {error}.") from error

    def _add_files(self) -> None:
        """After the entries, so that a file replaces theirs. A mount point must be a real folder."""
        tree = self._backend.workspace(self._lease.run.id, ()).tree
        for folder in self._environment.mounted:
            with self._on_host(f"Making {folder.path}"):
                tree.make_folder(relative_path(folder.path))
        for file in self._environment.files:
            with self._on_host(f"Writing {file.path}"):
                tree.write(relative_path(file.path), blobs.read(file.id))
        with contextlib.suppress(OSError):  # a repository may use the name for something else
            tree.make_folder("outputs")

    def _take(self, step: Step, call: ToolCall | None) -> bool:
        """Returns False if the step waits for a reviewer."""
        if call and call.status == CallStatus.COMPLETED:
            return self._require_success(step, call)
        if call and call.status != CallStatus.WAITING:
            raise SetupFailed(SETUP_INTERRUPTED)
        with self._lease.writing() as writer:
            call = self._gate(writer, step, call)
            terms = Terms.of(writer.run, writer.boundary)
        if call.status == CallStatus.WAITING:
            return False
        if call.status != CallStatus.RUNNING:
            refusal = call.note if call.approval_id else f"The policy does not allow it; see {self._lease.run.url}"
            raise SetupFailed(f"{step.label} did not run. {refusal}")
        with self._on_host(step.label):
            report = step.on_host(self._workspace.tree)
        if step.action.command is None:
            with self._lease.writing() as writer:
                calls.refuse(writer, call, CallStatus.COMPLETED, report or "")
            return True
        try:
            flight = launch(self._lease, call, terms, Patience())
        except SandboxError as error:
            raise SetupFailed(f"{step.label} could not start: {error}") from error
        wait_for_any(self._lease, [flight])
        with self._lease.writing() as writer:
            call = land(self._lease, writer, flight)
        return self._require_success(step, call)

    def _gate(self, writer: RunWriter, step: Step, call: ToolCall | None) -> ToolCall:
        writer.run.environment_state, inspector = EnvironmentState.PREPARING, WorkspaceInspector(self._lease)
        if call:
            gate.settle(writer, call)
        else:
            item = writer.add_item(ItemKind.SETUP)
            call = calls.add_call(
                writer, item, Invocation(call_id=f"setup_{item.position}", name="setup", arguments="")
            )
            gate.admit(writer, call, step.action, inspector)
        while call.status == CallStatus.QUEUED:
            if gate.release(writer, call, inspector):
                calls.mark_running(writer, call)
        if call.status == CallStatus.WAITING:
            turns.park(writer)
        return call

    def _require_success(self, step: Step, call: ToolCall) -> bool:
        if step.action.command is not None and call.exit_code != 0:
            # The API never returns setup commands or their output, which may hold secrets.
            hint = " If it is private, attach a vault with a credential for its host." * bool(step.action.paths)
            raise SetupFailed(f"{step.label} failed. {outcome(call)}.{hint} Its output is at {self._lease.run.url}")
        return True

    def _finish(self) -> bool:
        with self._on_host("Recording the workspace"):
            roots = self._protected_roots(self._workspace.tree)
            baseline.record(self._workspace, ["outputs", *self._read_only], roots, self._lease.check)
        with self._lease.writing() as writer:
            run = writer.run
            if run.environment_state == EnvironmentState.PREPARING:
                cancel_pending(writer, actor=SYSTEM, only=Q(kind=ActionKind.NETWORK))
            run.environment_state, run.repositories = EnvironmentState.READY, roots
            writer.emit(EventKind.ENVIRONMENT_READY)
            if run.active_turn_id:
                turns.mark_started(writer)
            else:
                run.due_at = None
                writer.set_state(RunState.IDLE)
            return bool(run.active_turn_id)

    def _protected_roots(self, tree: Tree) -> list[str]:
        """The manifest's entries, and the folders near the top that hold a `.git`."""
        found = set()

        def skip(node: Node) -> bool:
            if node.name == ".git" and well_formed(node.path) == node.path:
                found.add(node.path.rpartition("/")[0] or ".")
            return node.name == ".git" or node.path in self._read_only or node.path.count("/") >= REPOSITORY_DEPTH

        for _ in tree.scan(skip=skip):
            self._lease.check()
        if len(found) > MAX_REPOSITORIES:
            raise SetupFailed(f"The workspace has over {MAX_REPOSITORIES} repositories, too many to protect.")
        entries = {relative_path(entry.path) for entry in self._environment.entries}
        return sorted((found | entries) - {".", *self._read_only})
