"""Cloning the submodules of the manifest's repositories, with a setup step for each.

Most work needs only some of a repository's submodules. So one that can't be cloned doesn't fail the setup: a note tells
the agent and the run's people why it is missing.
"""

from collections import deque
from collections.abc import Callable

from apps.core.text import shorten
from apps.runs.models import ItemKind, Run, ToolCall
from apps.runs.selectors import boundary_of, calls_of
from apps.worker.host.lease import Lease
from apps.worker.workspace.clone_failures import why_clone_failed
from apps.worker.workspace.setup_steps import CLONE_SUBMODULE, Step, submodule_step
from apps.worker.workspace.submodules import BadGitmodules, Submodule, awaits_clone, submodules_of

MAX_SUBMODULES = 50  # of one run. Each is one more repository to protect.
NOT_ON_THE_WEB = "Its address in .gitmodules is not an HTTPS, HTTP or SSH one. Paths and file:// are never followed."


def is_submodule_call(call: ToolCall) -> bool:
    return bool(call.action and (call.action.name or "").startswith(CLONE_SUBMODULE))


def cloned_submodules(run: Run) -> list[str]:
    """Return the folders that the latest setup cloned submodules into."""
    done = calls_of(run.id).filter(item__kind=ItemKind.SETUP, item__position__gt=run.setup_from, exit_code=0)
    actions = [call.action for call in done if call.action and is_submodule_call(call)]
    return [path for action in actions for path in action.paths or []]


class SubmoduleSetup:
    def __init__(
        self, lease: Lease, earlier_calls: list[ToolCall], drive: Callable[[Step, ToolCall | None], ToolCall]
    ) -> None:
        """`drive` takes a step until its call is answered, or waits for a reviewer."""
        self._lease = lease
        self._drive = drive
        self._earlier_calls = {
            call.action.paths[0]: call for call in earlier_calls if call.action and call.action.paths
        }
        self._pending: deque[tuple[Submodule, int | None]] = deque()  # each with its depth
        self._problems: list[str] = []

    def run(self) -> bool:
        """Return False if a step waits for a reviewer."""
        for repository in self._lease.run.environment.repositories:
            if repository.submodules:
                self._find_in(repository.path, repository.url, repository.depth)
        for _ in range(MAX_SUBMODULES):
            if self._pending and not self._clone(*self._pending.popleft()):
                return False
        if self._pending:
            left = len(self._pending)
            self._problems.append(f"Setup clones {MAX_SUBMODULES} submodules at most, so {left:,} more are missing.")
        if self._problems:
            with self._lease.writing() as writer:
                writer.add_note("\n".join(self._problems))
        return True

    def _find_in(self, folder: str, url: str, depth: int | None) -> None:
        tree = self._lease.sandboxes.backend.workspace(self._lease.run.id, ()).tree
        try:
            submodules = submodules_of(tree, folder, url)
        except BadGitmodules as error:
            self._problems.append(f"No submodule of {shorten(folder, 200)!r} was cloned. As for .gitmodules, {error}.")
            return
        mounted = {each.path for each in self._lease.run.environment.mounted}
        by_place = {submodule.place: submodule for submodule in submodules if submodule.place not in mounted}
        for place, submodule in by_place.items():
            if place in self._earlier_calls or awaits_clone(tree, submodule):
                self._pending.append((submodule, depth))

    def _clone(self, submodule: Submodule, depth: int | None) -> bool:
        if submodule.url is None:
            self._note_missing(submodule, NOT_ON_THE_WEB)
            return True
        call = self._earlier_calls.get(submodule.place)
        if call is None or call.is_open:
            # No member named this host, so a project that denies unlisted hosts denies this one too.
            opens_host = boundary_of(self._lease.run).policy.network.unlisted != "deny"
            call = self._drive(submodule_step(submodule, submodule.url, depth, opens_host=opens_host), call)
        if call.awaits_reviewer:
            return False
        if call.exit_code == 0:
            self._find_in(submodule.place, submodule.url, depth)
        else:
            self._note_missing(submodule, why_clone_failed(self._lease.run, call, None))
        return True

    def _note_missing(self, submodule: Submodule, why: str) -> None:
        self._problems.append(f"The submodule {submodule.shown_place} could not be cloned, so it is empty. {why}")
