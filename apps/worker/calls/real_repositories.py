"""Protecting every `.git` in a person's real folder, and telling them of a new one.

Git runs a repository's hooks and settings as whoever uses it, so writing there would get the agent out of its sandbox.
"""

import contextlib
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace

from django.db import connection

from apps.backends.catalog import KINDS, Control
from apps.backends.models import Executor
from apps.core.paths import is_within, relative_path
from apps.core.text import well_formed
from apps.core.threads import log_and_continue
from apps.lifecycle.placement import announce_sandbox_reset
from apps.policy.actions import Action, ActionKind
from apps.policy.commands import CTRL_C
from apps.policy.document import SandboxMode
from apps.runs.models import EventKind, Run
from apps.runs.selectors import boundary_of, protected_in
from apps.runs.writer import writing
from apps.worker.calls.context import CommandContext
from apps.worker.host.lease import Lease
from sandgate_sandbox.errors import SandboxError, UnprotectablePath
from sandgate_sandbox.places import WORKSPACE
from sandgate_sandbox.tree import Tree, cause_of

KEPT_AS = "repositories"
NEW = (
    "A new git repository is in the real folder: {paths}. If you didn't make it, the agent did. Read its hooks and "
    "config before you use git there, since git runs them as you."
)
UNSEARCHABLE = "Sandgate can't find and protect every git repository in the real folder {folder}: {cause}"
RESTARTED = (
    "There is more to protect, such as a new git repository in the real folder, so the sandbox restarted. Its "
    "background processes and /tmp are gone."
)


def real_repositories(run: Run, tree: Tree) -> list[str]:
    """Return the folders that hold a `.git`. Raise UnprotectablePath if there could be more."""
    found = []
    for place in _real_folders(run):
        try:
            roots = tree.repositories(place)
            if any(well_formed(root) != root for root in roots):
                raise UnprotectablePath("the path of one isn't valid UTF-8")
        except (UnprotectablePath, OSError) as error:
            cause = cause_of(error) if isinstance(error, OSError) else error
            raise UnprotectablePath(UNSEARCHABLE.format(folder=_shown(place), cause=cause)) from error
        found += roots
    return found


def protect_new_repositories(lease: Lease, action: Action, context: CommandContext) -> CommandContext:
    """Add new repositories to the protected paths. Raise UnprotectablePath if one could have been missed."""
    is_harmless = action.kind is ActionKind.STDIN and action.chars in ("", CTRL_C)
    if is_harmless or action.kind is ActionKind.SETUP or not _real_folders(lease.run):
        return context
    can_protect = KINDS[lease.run.backend].enforces(Control.PROTECTED_PATHS)
    must_protect = can_protect and context.mode is SandboxMode.WORKSPACE_WRITE
    try:
        _record_changes(lease)
    except UnprotectablePath as error:
        if must_protect and not action.escalated:
            raise UnprotectablePath(f"{error}. Only escalated commands can run until that is mended.") from error
    context = replace(context, protected=protected_in(lease.run, boundary_of(lease.run)))
    connection.close()
    if lease.sandboxes.is_warm:
        lease.sandboxes.narrow_to(context)
        if not lease.sandboxes.is_warm:
            with lease.writing() as writer:
                announce_sandbox_reset(writer, RESTARTED)
    return context


def look_for_repositories(lease: Lease) -> None:
    """This works without the lease too, since a run that was stopped may have made one."""
    if not lease.run.has_direct_folder and not lease.run.is_self_hosted:
        return
    with log_and_continue("looking for repositories"), contextlib.suppress(SandboxError):
        if _real_folders(lease.run) and not lease.sandboxes.is_away:
            _record_changes(lease)


@contextlib.contextmanager
def watching_repositories(lease: Lease) -> Iterator[None]:
    look_for_repositories(lease)
    try:
        yield
    finally:
        look_for_repositories(lease)


@dataclass
class _LastSearch:
    repositories: set[str]
    problem: str = ""


def _record_changes(lease: Lease) -> None:
    run = lease.run
    places = _real_folders(run)
    tree = lease.sandboxes.backend.workspace(run.id, run.environment.mounted).tree
    last = lease.sandboxes.kept.setdefault(KEPT_AS, _LastSearch({".", *run.repositories}))
    try:
        found = set(real_repositories(run, tree))
    except UnprotectablePath as error:
        if str(error) != last.problem:
            with writing(run.id) as writer:
                writer.add_notice(f"{error}.")
            last.problem = str(error)
        raise
    found -= {place for place in places if _has_only_an_empty_git(tree, place)}
    if new := sorted(found - last.repositories):
        with writing(run.id) as writer:
            own = [root for root in writer.run.repositories if not any(is_within(root, place) for place in places)]
            writer.run.repositories = sorted({*own, *places, *found} - {"."})
            run.repositories = writer.run.repositories
            writer.add_notice(NEW.format(paths=", ".join(f"{_shown(root)}/.git" for root in new)))
            writer.emit(EventKind.RUN_CHANGED)
    last.repositories = found
    last.problem = ""


def _has_only_an_empty_git(tree: Tree, place: str) -> bool:
    """While a sandbox runs, an empty folder stands where a real folder has no `.git` of its own."""
    with contextlib.suppress(OSError):
        return not tree.children(posixpath.normpath(f"{place}/.git"))
    return False


def _real_folders(run: Run) -> list[str]:
    """Return the places in the workspace where the agent writes to a person's own files."""
    if not run.is_self_hosted:
        return [relative_path(folder.path) for folder in run.environment.mounted if folder.mode == "direct"]
    has_project_folder = Executor.objects.filter(run_id=run.id, has_project_folder=True).exists()
    connection.close()  # back to the pool, since a search follows
    return ["."] if has_project_folder else []


def _shown(path: str) -> str:
    return posixpath.normpath(posixpath.join(WORKSPACE, path))
