"""Running a run's setup steps. A step that asks makes the run wait, and a later task goes on from there."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from django.db import connection
from django.db.models import Q

from apps.approvals.decisions import cancel_pending
from apps.audit.log import SYSTEM
from apps.backends.catalog import KINDS, Place
from apps.core.errors import DiskFull
from apps.core.paths import relative_path
from apps.core.text import well_formed
from apps.environments.archives import BadArchive
from apps.lifecycle.placement import mark_work_interrupted, record_lost_files
from apps.policy.actions import PROXY_KINDS
from apps.policy.document import protected_paths
from apps.runs import calls, turns
from apps.runs.calls import SANDBOX_ENDED
from apps.runs.content import Invocation
from apps.runs.models import (
    CallStatus,
    EnvironmentState,
    EventKind,
    Harness,
    ItemKind,
    Occasion,
    Run,
    ToolCall,
    WaitsFor,
)
from apps.runs.selectors import SKILLS_FOLDER, boundary_of, calls_of, protected_names
from apps.runs.states import EnvironmentMove, RunMove, move_environment
from apps.runs.writer import RunWriter
from apps.sealing import blobs
from apps.worker.calls.context import CommandContext
from apps.worker.calls.driver import CallDriver
from apps.worker.calls.real_repositories import real_repositories
from apps.worker.calls.results import outcome_of
from apps.worker.calls.running_call import EndedAtOnce, Started, WaitLimits
from apps.worker.calls.starting import start_in_sandbox
from apps.worker.host.lease import Lease
from apps.worker.sandboxes.protocol import Workspace
from apps.worker.sandboxes.run_folder import RunFolder
from apps.worker.workspace import baseline
from apps.worker.workspace.clone_failures import why_clone_failed
from apps.worker.workspace.filling import CannotFill
from apps.worker.workspace.git_excludes import exclude_from_git
from apps.worker.workspace.setup_steps import Step, command_steps, entry_steps
from apps.worker.workspace.snapshots.saving import take_snapshot
from apps.worker.workspace.submodule_setup import SubmoduleSetup, cloned_submodules, is_submodule_call
from apps.worker.workspace.system_packages import INSTALL_SYSTEM
from sandgate_sandbox.errors import ExecutorAway, SandboxError
from sandgate_sandbox.git_view import usable_link
from sandgate_sandbox.linked_git import BrokenLink
from sandgate_sandbox.tree import MAX_REPOSITORIES, Node, Tree, cause_of

REPOSITORY_DEPTH = 3
REBUILT = (
    "This run's files are gone, and there is no snapshot of them. The workspace was made anew from the files, "
    "repositories and packages that the run started with. Setup commands that had run were not run again."
)
INTERRUPTED = "{label} was interrupted, so its outcome is unknown. It was not run again, and setup went on without it."


class SetupFailed(Exception):
    pass


def run_setup(lease: Lease) -> bool:
    """Return False if a step waits for a reviewer."""
    return _Setup(lease).run()


def start_over(lease: Lease) -> None:
    """Give up on the present workspace, so that setup makes a new one."""
    lease.sandboxes.end_all()
    with lease.writing() as writer:
        run = writer.run
        mark_work_interrupted(writer)
        was_in_use = run.environment_state != EnvironmentState.PREPARING or _count_started_commands(run)
        if run.may_have_unsaved_files and was_in_use:
            record_lost_files(writer, REBUILT)
        cancel_pending(writer, actor=SYSTEM, only=Q(item__kind=ItemKind.SETUP))
        for call in calls_of(run.id).filter(item__kind=ItemKind.SETUP, status=CallStatus.WAITING):
            calls.end_and_explain(writer, call, CallStatus.CANCELLED, "Setup started over.")
        move_environment(run, EnvironmentMove.START_OVER)
        run.setup_from = run.last_event
        run.hidden = []
        run.forget_unsaved_changes()


def _is_sandgates_own(call: ToolCall) -> bool:
    """Sandgate's own steps only fill the workspace, and can be repeated. The user's commands never run twice."""
    return bool(call.action and call.action.name)


def _count_started_commands(run: Run, before: float = math.inf) -> int:
    started = calls_of(run.id).filter(item__kind=ItemKind.SETUP, started_at__isnull=False)
    return sum(call.item.position <= before and not _is_sandgates_own(call) for call in started)


class _Setup:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._environment = lease.run.environment
        self._backend = lease.sandboxes.backend
        self._read_only = [relative_path(each.path) for each in self._environment.folders if each.mode == "read-only"]

    def run(self) -> bool:
        lease = self._lease
        earlier_calls = self._calls_of_earlier_tasks()
        if earlier_calls and self._was_cut_off(earlier_calls[-1]) and _is_sandgates_own(earlier_calls[-1]):
            start_over(lease)
            earlier_calls = []
        if lease.run.environment_state == EnvironmentState.PENDING:
            with self._on_host("Making the workspace"):
                self._backend.create_workspace(lease.run.id, self._environment.mounted)
                self._backend.mark_placed(lease.run.id, lease.run.placement)

        # Earlier tasks took the same steps in the same order, so their calls pair up with the first steps.
        # Submodules are the exception, because the workspace's files decide which there are.
        submodule_calls = [call for call in earlier_calls if is_submodule_call(call)]
        earlier_calls = [call for call in earlier_calls if not is_submodule_call(call)]
        remaining_calls = iter(earlier_calls)
        entries = list(entry_steps(lease))
        for step in entries:
            if not self._take(step, next(remaining_calls, None)):
                return False
        if len(earlier_calls) <= len(entries):  # otherwise a command has begun, and may have changed the files
            if not SubmoduleSetup(lease, submodule_calls, self._drive).run():
                return False
            self._add_files()
        already_run = _count_started_commands(lease.run, before=lease.run.setup_from)
        for step in command_steps(lease, already_run):
            if not self._take(step, next(remaining_calls, None)):
                return False
        lease.sandboxes.end_main()
        self._finish()
        return True

    def _calls_of_earlier_tasks(self) -> list[ToolCall]:
        run = self._lease.run
        if run.environment_state == EnvironmentState.PENDING:
            return []
        steps = calls_of(run.id).filter(item__kind=ItemKind.SETUP, item__position__gt=run.setup_from)
        # A step that a stop cancelled before it started is taken anew.
        return list(steps.exclude(status=CallStatus.CANCELLED, started_at=None).order_by("item__position"))

    def _take(self, step: Step, call: ToolCall | None) -> bool:
        """Take one step, or go on from its earlier `call`. Return False if it waits for a reviewer."""
        if call and self._was_cut_off(call):
            self._go_on_without(step, call)
            return True
        if call is None or call.is_open:
            call = self._drive(step, call)
            if call.awaits_reviewer:
                return False
            if call.started_at is None:
                why = call.note if call.approval_id else f"The policy does not allow it; see {self._lease.run.url}"
                raise SetupFailed(f"{step.label} did not run. {why}")
        self._require_success(step, call)
        return True

    def _drive(self, step: Step, call: ToolCall | None) -> ToolCall:
        """Return the step's call once it is answered, or waits for a reviewer."""
        driver = CallDriver(self._lease, start=partial(self._start, step), wait_limits=lambda _: WaitLimits())
        with self._lease.writing() as writer:
            if writer.run.environment_state == EnvironmentState.PENDING:
                move_environment(writer.run, EnvironmentMove.BEGIN_SETUP)
            if call:
                driver.take_over(writer, [call])
            else:
                driver.judge(writer, _add_setup_call(writer), step.action)
            driver.advance(writer)
            if driver.unanswered and not driver.is_busy:
                turns.wait(writer, WaitsFor.REVIEWER)
        while driver.is_busy:
            driver.work()
            with self._lease.writing() as writer:
                driver.advance(writer)
        return driver.all[0]

    def _start(self, step: Step, call: ToolCall, context: CommandContext) -> Started:
        with self._on_host(step.label):
            report = step.on_host(self._workspace.tree)
        if step.action.command is None:
            return EndedAtOnce(CallStatus.COMPLETED, report or "")
        try:
            return start_in_sandbox(self._lease, call, context)
        except ExecutorAway:
            raise
        except SandboxError as error:
            raise SetupFailed(f"{step.label} could not start: {error}") from error

    def _was_cut_off(self, call: ToolCall) -> bool:
        is_lost = call.status == CallStatus.RUNNING and self._lease.sandboxes.processes.of_call(call) is None
        return is_lost or call.status in (CallStatus.INTERRUPTED, CallStatus.CANCELLED)

    def _go_on_without(self, step: Step, call: ToolCall) -> None:
        was_stopped = call.status == CallStatus.CANCELLED
        if was_stopped or not call.is_answered:
            with self._lease.writing() as writer:
                calls.end_and_explain(writer, call, CallStatus.INTERRUPTED, call.note if was_stopped else SANDBOX_ENDED)
                writer.add_note(INTERRUPTED.format(label=step.label))

    def _require_success(self, step: Step, call: ToolCall) -> None:
        run = self._lease.run
        if step.action.command is not None and call.exit_code != 0:
            # The API returns this message, and must never return setup commands or their output: they may hold secrets.
            cause = f"{outcome_of(run, call)}."
            if step.repository:
                cause = why_clone_failed(run, call, step.repository)
            raise SetupFailed(f"{step.label} failed. {cause} Its output is at {run.url}")
        if step.action.name == INSTALL_SYSTEM:
            with self._on_host(step.label):
                self._backend.save_system_packages(run.id)

    def _add_files(self) -> None:
        """This comes after the entries, so that a file replaces theirs."""
        tree = self._backend.workspace(self._lease.run.id, ()).tree
        for folder in self._environment.mounted:  # a mount point must be a real folder
            with self._on_host(f"Making {folder.path}"):
                tree.make_folder(relative_path(folder.path))
        for file in self._environment.files:
            with self._on_host(f"Writing {file.path}"):
                tree.write(relative_path(file.path), blobs.read(file.id))
        with contextlib.suppress(OSError):  # a repository may use the name for something else
            tree.make_folder("outputs")

    def _finish(self) -> None:
        with self._on_host("Recording the workspace"):
            notes = list(self._notes_on_broken_links())
            roots = self._protected_roots(self._workspace.tree)
            if KINDS[self._lease.run.backend].place is Place.WORKER:  # nobody expects their project to be uploaded
                baseline.record(self._workspace, ["outputs", *self._read_only], roots, self._lease.check)
            self._exclude_from_git(roots)
            loads_skills = self._lease.run.harness == Harness.CLIENT and not self._workspace.tree.node(SKILLS_FOLDER)
        with self._lease.writing() as writer:
            run = writer.run
            run.may_load_skills = loads_skills
            if run.environment_state == EnvironmentState.PREPARING:
                cancel_pending(writer, actor=SYSTEM, only=Q(kind__in=PROXY_KINDS))
            move_environment(run, EnvironmentMove.FINISH_SETUP)
            run.repositories = roots
            for note in notes:
                writer.add_note(note)
            writer.emit(EventKind.ENVIRONMENT_READY)
            # In the same commit, so that a run which had nothing to set up is never shown as running.
            if not run.needs_snapshot and not run.active_turn_id:
                writer.move(RunMove.FIND_NO_TURN)
        if run.needs_snapshot:
            take_snapshot(self._lease, Occasion.SETUP)

    def _exclude_from_git(self, roots: list[str]) -> None:
        run = self._lease.run
        names = protected_names(run, boundary_of(run))
        connection.close()  # back to the pool, since the files may be on another machine
        if ".git" not in names:
            added = ["outputs", *self._read_only]
            exclude_from_git(self._workspace.tree, [".", *roots], added=added, protected=protected_paths(roots, names))

    def _notes_on_broken_links(self) -> Iterator[str]:
        for folder in self._environment.mounted:
            try:
                usable_link(Path(folder.source), RunFolder(self._lease.run.id).user)
            except BrokenLink as error:
                yield f"git won't work in {folder.path}. Its .git is a file that was not followed, because {error}."

    def _protected_roots(self, tree: Tree) -> list[str]:
        """The manifest's entries, and the folders that hold a `.git`: near the top, or anywhere in a real folder."""
        found = set(real_repositories(self._lease.run, tree))

        def note_and_skip(node: Node) -> bool:
            if node.name == ".git" and well_formed(node.path) == node.path:
                found.add(node.path.rpartition("/")[0] or ".")
            return node.name == ".git" or node.path in self._read_only or node.path.count("/") >= REPOSITORY_DEPTH

        for _ in tree.scan(skip=note_and_skip):
            self._lease.check()
        if len(found) > MAX_REPOSITORIES:
            raise SetupFailed(f"The workspace has over {MAX_REPOSITORIES} repositories, too many to protect.")
        entries = {relative_path(entry.path) for entry in self._environment.entries}
        entries.update(relative_path(place) for place in cloned_submodules(self._lease.run))
        return sorted((found | entries) - {".", *self._read_only})

    @property
    def _workspace(self) -> Workspace:
        return self._backend.workspace(self._lease.run.id, self._environment.mounted)

    @contextlib.contextmanager
    def _on_host(self, label: str) -> Iterator[None]:
        """For what the worker itself writes. Any failure in the block fails the setup, under this label."""
        try:
            with self._lease.sandboxes.filling():
                yield
        except ExecutorAway:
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


def _add_setup_call(writer: RunWriter) -> ToolCall:
    item = writer.add_item(ItemKind.SETUP)
    return calls.add_call(writer, item, Invocation(call_id=f"setup_{item.position}", name="setup", arguments=""))
