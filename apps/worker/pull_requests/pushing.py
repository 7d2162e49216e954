"""Pushing an approved commit to its branch. This is safe to repeat, and moves the branch only from where it was."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from apps.core.errors import Conflict
from apps.core.text import decode
from apps.egress.git import history
from apps.egress.git.packs import take_pack
from apps.egress.git.remote import Remote
from apps.egress.git.scratch import GitFailed, ScratchRepository, scratch_repository
from apps.policy.actions import BRANCH_PREFIX, PushedRef
from apps.pull_requests.models import Build
from apps.worker.pull_requests.git_jobs import is_in_history, pack_file


class Outdated(Conflict):
    """The forge has changed so that this commit can never be pushed. A new request makes one that can."""


class PushRefused(Conflict):
    """The forge has said that it did not take the push."""


@dataclass(frozen=True)
class Push:
    remote: Remote
    base: str
    ref: PushedRef
    build: Build
    pack: bytes = field(repr=False)

    @property
    def commit(self) -> str:
        assert self.ref.new
        return self.ref.new


async def push_commit(push: Push, just_before: Callable[[], None]) -> str:
    """Return a remark if the base branch has moved on. `just_before` is called on a thread, and may raise."""
    base_ref = BRANCH_PREFIX + push.base
    async with scratch_repository(push.remote, len(push.commit)) as repository:
        remote_refs = await history.read_remote_refs(repository, [base_ref, push.ref.name])
        base_tip = remote_refs.ids.get(base_ref)
        head_tip = remote_refs.ids.get(push.ref.name)
        await history.fetch_commits(repository, filter(None, [base_tip, head_tip]))
        if head_tip == push.ref.old:
            await _require_base(repository, push, base_tip)
            with pack_file([push.pack]) as pack:
                await take_pack(repository, pack, [push.commit, push.build.workspace_commit])
            await asyncio.to_thread(just_before)
            await _move(repository, push.ref)
        elif head_tip is None or not await is_in_history(repository, push.commit, head_tip):
            raise Outdated(f"Someone has changed the branch {push.ref.short_name} since this commit was made.")
    if base_tip == push.build.base_commit:
        return ""
    return f"{push.base} has moved on since the work started. The forge shows whether the two conflict."


async def remove_branch(push: Push) -> None:
    """Take back a branch that the push has made, unless someone has added to it."""
    async with scratch_repository(push.remote, len(push.commit)) as repository:
        await _move(repository, PushedRef(name=push.ref.name, old=push.commit, new=None))


async def _require_base(repository: ScratchRepository, push: Push, base_tip: str | None) -> None:
    if base_tip is None:
        raise Conflict(f"The base branch {push.base} is gone.")
    # Otherwise the pull request would bring back the commits that were dropped, which no reviewer was shown.
    if not await is_in_history(repository, push.build.base_commit, base_tip):
        then = "close the pull request, and ask for a new one" if push.ref.old else "and then ask again"
        raise Conflict(
            f"The base branch {push.base} was rewritten, and no longer has the commit that this one builds on. "
            f"Unless the branch is restored, have the agent fetch it and rebase only its own work onto it, {then}."
        )


async def _move(repository: ScratchRepository, ref: PushedRef) -> None:
    # The lease forces nothing, since the new commit is a child of the old. It has the forge refuse a moved branch.
    lease = f"--force-with-lease={ref.name}:{ref.old or ''}"
    try:
        await repository.git("push", "--porcelain", "--no-thin", lease, "origin", f"{ref.new or ''}:{ref.name}")
    except GitFailed as error:
        for line in decode(error.output).splitlines():
            if line.startswith("!") and "rejected]" in line:
                reason = line.rpartition("]")[2].strip()
                raise PushRefused(f"The forge refused the push {reason}: {error}") from None
        raise
