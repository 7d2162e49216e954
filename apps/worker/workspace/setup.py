"""Preparing a run's environment. A step that asks parks the run, and a later task goes on from there."""

import contextlib
import math
import time
from collections.abc import Iterator

from django.db.models import Q

from apps.approvals import gate
from apps.approvals.decisions import cancel_pending
from apps.audit.log import SYSTEM
from apps.backends.catalog import DEFAULT, KINDS, Place
from apps.core.errors import DiskFull, Forbidden
from apps.core.paths import relative_path
from apps.core.text import well_formed
from apps.environments.archives import BadArchive
from apps.lifecycle.placement import end_what_ran, record_lost_files
from apps.lifecycle.start import readmit
from apps.policy.actions import ActionKind
from apps.runs import calls, turns
from apps.runs.calls import SANDBOX_ENDED
from apps.runs.content import Invocation
from apps.runs.models import (
    CallStatus,
    EnvironmentState,
    EventKind,
    ItemKind,
    Occasion,
    Run,
    RunState,
    ToolCall,
)
from apps.runs.selectors import calls_of
from apps.runs.writer import RunWriter
from apps.sealing import blobs
from apps.worker.calls.context import CommandContext
from apps.worker.calls.real_repositories import real_repositories
from apps.worker.calls.running import RunningCall, WaitLimits, land, launch, outcome, wait_for_any
from apps.worker.host.lease import Lease
from apps.worker.review.inspector import WorkspaceInspector
from apps.worker.sandboxes.protocol import Away, SandboxError, Workspace
from apps.worker.workspace import baseline
from apps.worker.workspace.filling import CannotFill
from apps.worker.workspace.setup_steps import Step, command_steps, entry_steps
from apps.worker.workspace.snapshots.restoring import ensure_files
from apps.worker.workspace.snapshots.saving import take_snapshot
from apps.worker.workspace.system_packages import INSTALL_SYSTEM
from sandgate_sandbox.tree import MAX_REPOSITORIES, Node, Tree, cause_of

REPOSITORY_DEPTH = 3
REBUILT = (
    "This run's files are gone, and there is no snapshot of them. The workspace was made anew from the files, "
    "repositories and packages that the run started with. Setup commands that had run were not run again."
)
INTERRUPTED = "{label} was interrupted, so its outcome is unknown. It was not run again, and setup went on without it."


class SetupFailed(Exception):
    pass


def prepare_environment(lease: Lease) -> bool:
    """Returns whether there is a turn to go on with."""
    state, sandboxes = lease.run.environment_state, lease.sandboxes
    if state != EnvironmentState.NONE:
        require_backend(lease)
    if state == EnvironmentState.NONE or (state == EnvironmentState.READY and sandboxes.is_placed):
        return _has_turn(lease)
    if state != EnvironmentState.PENDING and not (state == EnvironmentState.PREPARING and sandboxes.is_placed):
        if ensure_files(sandboxes):
            return _has_turn(lease)
        _start_over(lease)
    try:
        return _Setup(lease).run()
    except SetupFailed:
        lease.sandboxes.end_main()
        raise


def _has_turn(lease: Lease) -> bool:
    if not lease.run.active_turn_id:
        with lease.writing() as writer:
            _rest_unless_asked(writer)
    return bool(lease.run.active_turn_id)


def _rest_unless_asked(writer: RunWriter) -> None:
    if not writer.run.active_turn_id:
        writer.run.due_at = None
        writer.set_state(RunState.IDLE)


def _start_over(lease: Lease) -> None:
    lease.sandboxes.end_all()
    with lease.writing() as writer:
        run = writer.run
        end_what_ran(writer)
        was_in_use = run.environment_state != EnvironmentState.PREPARING or _started_commands(run)
        if run.may_have_unsaved_files and was_in_use:
            record_lost_files(writer, REBUILT)
        cancel_pending(writer, actor=SYSTEM, only=Q(item__kind=ItemKind.SETUP))
        for call in calls_of(run.id).filter(item__kind=ItemKind.SETUP, status=CallStatus.WAITING):
            calls.refuse(writer, call, CallStatus.CANCELLED, "Setup started over.")
        run.environment_state, run.setup_from, run.hidden = EnvironmentState.PENDING, run.last_event, []
        run.saved_changes, run.had_processes, run.snapshot_failed = run.changes, False, False


def _started_commands(run: Run, before: float = math.inf) -> int:
    """The user's own, which are never run twice. Sandgate's steps only fill the workspace, and can be repeated."""
    started = calls_of(run.id).filter(item__kind=ItemKind.SETUP, started_at__isnull=False)
    return sum(call.item.position <= before and not (call.action and call.action.name) for call in started)


class _Setup:
    def __init__(self, lease: Lease) -> None:
        self._lease, self._environment, self._backend = lease, lease.run.environment, lease.sandboxes.backend
        self._read_only = [relative_path(each.path) for each in self._environment.folders if each.mode == "read-only"]

    def run(self) -> bool:
        lease, earlier = self._lease, []
        if lease.run.environment_state == EnvironmentState.PENDING:
            with self._on_host("Making the workspace"):
                self._backend.create_workspace(lease.run.id, self._environment.mounted)
                self._backend.mark_placed(lease.run.id, lease.run.placement)
        else:
            steps = calls_of(lease.run.id).filter(item__kind=ItemKind.SETUP, item__position__gt=lease.run.setup_from)
            # A step that a stop cancelled before it started is taken anew.
            earlier = list(steps.exclude(status=CallStatus.CANCELLED, started_at=None).order_by("item__position"))
            if earlier and self._was_cut_off(last := earlier[-1]) and last.action and last.action.name:
                _start_over(lease)
                return self.run()
        entries = list(entry_steps(lease))
        skipped = _started_commands(lease.run, lease.run.setup_from) if lease.run.setup_from else 0
        for number, step in enumerate([*entries, *command_steps(lease, skipped), None]):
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
        except Away:
            raise
        except DiskFull as error:
            if KINDS[self._backend.name].place is Place.WORKER:  # half a workspace would only take up room
                self._lease.sandboxes.end_all()
                self._backend.remove_workspace(self._lease.run.id)
            raise SetupFailed(f"{label} failed. {error.message}") from error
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
        if call and self._was_cut_off(call):
            return self._go_on_without(step, call)
        if call and call.status == CallStatus.RUNNING:  # it has outlived an earlier task
            process = self._lease.sandboxes.processes[call.item.position]
            return self._await(step, RunningCall(call, WaitLimits(), time.monotonic(), process))
        if call and call.status != CallStatus.WAITING:
            return self._require_success(step, call)
        with self._lease.writing() as writer:
            call = self._gate(writer, step, call)
            terms = CommandContext.of(writer.run, writer.boundary)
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
            flight = launch(self._lease, call, terms, WaitLimits())
        except Away:
            raise
        except SandboxError as error:
            raise SetupFailed(f"{step.label} could not start: {error}") from error
        return self._await(step, flight)

    def _await(self, step: Step, flight: RunningCall) -> bool:
        wait_for_any(self._lease, [flight])
        with self._lease.writing() as writer:
            call = land(self._lease, writer, flight)
        return self._require_success(step, call)

    def _was_cut_off(self, call: ToolCall) -> bool:
        is_lost = call.status == CallStatus.RUNNING and self._lease.sandboxes.process_of(call) is None
        return is_lost or call.status in (CallStatus.INTERRUPTED, CallStatus.CANCELLED)

    def _go_on_without(self, step: Step, call: ToolCall) -> bool:
        was_stopped = call.status == CallStatus.CANCELLED
        if was_stopped or not call.is_answered:
            with self._lease.writing() as writer:
                calls.refuse(writer, call, CallStatus.INTERRUPTED, call.note if was_stopped else SANDBOX_ENDED)
                writer.add_note(INTERRUPTED.format(label=step.label))
        return True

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
                writer.run.awaited_call_id = call.id
        if call.status == CallStatus.WAITING:
            turns.park(writer)
        return call

    def _require_success(self, step: Step, call: ToolCall) -> bool:
        if step.action.command is not None and call.exit_code != 0:
            # The API never returns setup commands or their output, which may hold secrets.
            hint = " If it is private, attach a vault with a credential for its host." * bool(step.action.paths)
            raise SetupFailed(
                f"{step.label} failed. {outcome(self._lease.run, call)}.{hint} Its output is at {self._lease.run.url}"
            )
        if step.action.name == INSTALL_SYSTEM:
            with self._on_host(step.label):
                self._backend.keep_system(self._lease.run.id)
        return True

    def _finish(self) -> bool:
        with self._on_host("Recording the workspace"):
            roots = self._protected_roots(self._workspace.tree)
            if KINDS[self._lease.run.backend].place is Place.WORKER:  # nobody expects their project to be uploaded
                baseline.record(self._workspace, ["outputs", *self._read_only], roots, self._lease.check)
        with self._lease.writing() as writer:
            run = writer.run
            if run.environment_state == EnvironmentState.PREPARING:
                cancel_pending(writer, actor=SYSTEM, only=Q(kind=ActionKind.NETWORK))
            run.environment_state, run.repositories = EnvironmentState.READY, roots
            writer.emit(EventKind.ENVIRONMENT_READY)
            if run.active_turn_id:
                turns.mark_started(writer)
            if not run.needs_snapshot:
                _rest_unless_asked(writer)
                return bool(run.active_turn_id)
        take_snapshot(self._lease, Occasion.SETUP)
        return _has_turn(self._lease)

    def _protected_roots(self, tree: Tree) -> list[str]:
        """The manifest's entries, and the folders that hold a `.git`: near the top, or anywhere in a real folder."""
        found = set(real_repositories(self._lease.run, tree))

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


class Refused(Exception):
    """The run may no longer use its backend."""


def require_backend(lease: Lease) -> None:
    """At the start of each task, so that a backend which was turned off, or a withdrawn waiver, counts from then on."""
    if (run := lease.run).backend != DEFAULT:
        with lease.writing() as writer:
            try:
                readmit(writer, run.backend)
            except Forbidden as error:
                raise Refused(error.message) from None
    if lease.sandboxes.is_away:
        raise Away
