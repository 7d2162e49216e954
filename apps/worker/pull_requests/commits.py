"""Making the one commit of a request, from the workspace's files and what the forge has now.

The **start** is the newest commit of the base branch that the workspace has. A first commit is the files on top of the
start. A later one is what has changed in the workspace since the last push, on top of wherever the branch is now, so
that it keeps what people have pushed there. After a merge, the same is done on top of the base branch.
"""

import contextlib
import shlex
from dataclasses import dataclass, field

from apps.core.errors import BadRequest, Conflict
from apps.core.masking import Secrets
from apps.core.text import decode
from apps.egress.blocked import Blocked
from apps.egress.git import history, objects
from apps.egress.git.description import PushDescription, describe_push
from apps.egress.git.history import RemoteRefs
from apps.egress.git.packs import take_pack
from apps.egress.git.remote import Remote
from apps.egress.git.scratch import GitFailed, ScratchRepository, scratch_repository
from apps.policy.actions import BRANCH_PREFIX, PushedRef
from apps.pull_requests.forge_clients import RemotePull
from apps.pull_requests.models import Build
from apps.worker.pull_requests.git_jobs import is_in_history, newest_among, pack_file, tree_of
from apps.worker.pull_requests.reading import RepositoryReader

COMMITTER = {"GIT_COMMITTER_NAME": "Sandgate", "GIT_COMMITTER_EMAIL": "agent@sandgate.invalid"}
MAX_NAMED_CONFLICTS = 5
CLOSE_IT = "Close the pull request, whose branch still has the dropped commits, and ask for a new one."


@dataclass(frozen=True)
class Sent:
    """A commit that an earlier request pushed, or may have pushed."""

    commit: str
    build: Build
    is_pushed: bool
    pack: bytes = field(repr=False)


@dataclass(frozen=True)
class Order:
    """What to make."""

    base: str | None  # without one, `started_from` if that is a branch, or else the default branch
    started_from: str | None
    head: str
    message: str
    author_name: str
    author_email: str
    secrets: Secrets
    earlier_pull: RemotePull | None = None  # an open one to update, or a merged one to go on from
    sent: list[Sent] = field(default_factory=list)  # to that pull request, the newest first
    built_on: list[tuple[str, str]] = field(default_factory=list)  # each earlier request's base branch and its commit


@dataclass(frozen=True)
class Made:
    base: str
    commit: str
    build: Build
    description: PushDescription
    new_paths: list[str]
    pack: bytes = field(repr=False)


async def make_commit(remote: Remote, reader: RepositoryReader, order: Order) -> Made | None:
    """Return None if the forge has all that the workspace has."""
    trees = await reader.history()
    async with scratch_repository(remote, len(next(iter(trees), "0" * 40))) as repository:
        return await _Maker(repository, reader, order, trees).make()


class _Maker:
    def __init__(
        self, repository: ScratchRepository, reader: RepositoryReader, order: Order, trees: dict[str, str]
    ) -> None:
        self._repository = repository
        self._reader = reader
        self._order = order
        self._trees = trees  # of the workspace's commits
        self._author = {"GIT_AUTHOR_NAME": order.author_name, "GIT_AUTHOR_EMAIL": order.author_email}

    async def make(self) -> Made | None:
        # 1. Ask the forge where its branches are.
        order = self._order
        names = [BRANCH_PREFIX + name for name in (order.base, order.started_from, order.head) if name]
        remote_refs = await history.read_remote_refs(self._repository, names)
        base_ref = self._choose_base(remote_refs)
        base_tip = remote_refs.ids[base_ref]
        is_update = order.earlier_pull is not None and order.earlier_pull.state == "open"
        head_tip = remote_refs.ids.get(BRANCH_PREFIX + order.head) if is_update else None
        if is_update and head_tip is None:
            raise Conflict(f"The branch {order.head} is gone. Close its pull request, and ask again for a new one.")
        await history.fetch_commits(self._repository, filter(None, [base_tip, head_tip]))

        # 2. Take the workspace's files, and put them where they belong.
        base = base_ref.removeprefix(BRANCH_PREFIX)
        from_base = await self._reader.taken_from(base)
        from_base += [commit for branch, commit in order.built_on if branch == base]
        start = await self._find_start(base, base_tip, from_base)
        await self._require_none_dropped(base, base_tip, head_tip, from_base)
        workspace_commit = await self._take_files(start)
        if head_tip:
            build = await self._on_branch(start, workspace_commit, head_tip)
        else:
            build = await self._on_base(start, workspace_commit, base_tip)
        if build.tree == await tree_of(self._repository, build.parents[0]):
            return None
        commit = await self._commit(build.tree, build.parents, order.message)

        # 3. Describe it for the reviewer, against the base branch, and pack it for later.
        ref = PushedRef(name=BRANCH_PREFIX + order.head, old=head_tip, new=commit)
        against_base = RemoteRefs(remote_refs.ids, base_ref)
        description = await describe_push(self._repository, [ref], against_base, [commit], order.secrets)
        files = await objects.files_between(self._repository, build.parents[0], commit)
        pack = await self._pack(commit, build)
        new_paths = [file.path for file in files if not file.before]
        return Made(base, commit, build, description, new_paths, pack)

    def _choose_base(self, remote_refs: RemoteRefs) -> str:
        order = self._order
        if order.base:
            if BRANCH_PREFIX + order.base not in remote_refs.ids:
                raise BadRequest(f"The repository has no branch {order.base} to merge into.", param="base")
            return BRANCH_PREFIX + order.base
        for name in (f"{BRANCH_PREFIX}{order.started_from or ''}", remote_refs.default_branch):
            if name in remote_refs.ids:
                return name
        raise BadRequest("The repository has no default branch. Name a branch to merge into.", param="base")

    async def _find_start(self, base: str, base_tip: str, from_base: list[str]) -> str:
        start = await newest_among(self._repository, list(self._trees), base_tip)
        # The token may read what the run's owner can't, and a diff would show it to them. So the workspace must prove
        # that it is a clone, by knowing more of this commit than the id, which links and logs give away.
        if start is None or self._trees[start] != await tree_of(self._repository, start):
            problem = f"The workspace has no commit in common with {base}, which may have been rewritten."
            raise Conflict(f"{problem} {self._how_to_rebase(base, from_base) or 'Rebase the work onto it.'}")
        return start

    async def _require_none_dropped(self, base: str, base_tip: str, head_tip: str | None, from_base: list[str]) -> None:
        """What a rewrite has dropped, such as a leaked key, would come back as the owner's work."""
        dropped = [each for each in set(from_base) if not await is_in_history(self._repository, each, base_tip)]
        if not dropped:
            return
        remedies = [self._how_to_rebase(base, dropped)]
        if head_tip and await newest_among(self._repository, dropped, head_tip):
            remedies.append(CLOSE_IT)
        if any(remedies):
            problem = f"The base branch {base} was rewritten, and this would bring back commits that it has dropped."
            raise Conflict(" ".join([problem, *filter(None, remedies)]))

    def _how_to_rebase(self, base: str, dropped: list[str]) -> str:
        """Return nothing if the workspace has none of them. A rebase without --onto would copy them."""
        newest = next((commit for commit in self._trees if commit in dropped), None)
        if newest is None:
            return ""
        fetch = f"git fetch origin {shlex.quote(BRANCH_PREFIX + base)}"
        rebase = f"git rebase --autostash --onto FETCH_HEAD {newest[:12]}"
        return f"Have the agent fetch it and rebase the work first: `{fetch} && {rebase}`."

    async def _take_files(self, start: str) -> str:
        with pack_file() as pack:
            commit = await self._reader.pack(start, pack)
            packed = await take_pack(self._repository, pack, [commit])
        if packed != [commit] or await self._repository.lines("rev-parse", f"{commit}^@") != [start]:
            raise Conflict("git in the sandbox did not give the commit that it was asked for.")
        return commit

    async def _on_base(self, start: str, workspace_commit: str, base_tip: str) -> Build:
        tree = await tree_of(self._repository, workspace_commit)
        parent = start
        merged = next(iter(self._order.sent), None)
        if merged and merged.build.start == start:  # the workspace doesn't know of the merge
            with contextlib.suppress(Conflict):  # then the forge shows the conflict, and no work is lost
                tree = await self._replay(merged, workspace_commit, onto=base_tip)
                parent = base_tip
        return Build(start=start, workspace_commit=workspace_commit, tree=tree, parents=[parent], base_commit=parent)

    async def _on_branch(self, start: str, workspace_commit: str, head_tip: str) -> Build:
        if head_tip in self._trees:  # the workspace has pulled the branch
            tree = await tree_of(self._repository, workspace_commit)
        else:
            tree = await self._replay(await self._last_arrived(head_tip), workspace_commit, onto=head_tip)
        parents = [head_tip]
        if not await is_in_history(self._repository, start, head_tip):  # the workspace has pulled the base branch
            parents.append(start)
        return Build(start=start, workspace_commit=workspace_commit, tree=tree, parents=parents, base_commit=start)

    async def _last_arrived(self, head_tip: str) -> Sent:
        for sent in self._order.sent:
            if sent.is_pushed or await is_in_history(self._repository, sent.commit, head_tip):
                return sent
        raise self._needs_pull("The branch has none of this run's commits.")

    async def _replay(self, sent: Sent, workspace_commit: str, *, onto: str) -> str:
        """Return the tree of `onto`, with what has changed in the workspace since `sent`."""
        new_tree = await tree_of(self._repository, workspace_commit)
        try:
            with pack_file([sent.pack]) as pack:
                await take_pack(self._repository, pack, [sent.commit, sent.build.workspace_commit])
        except Blocked as blocked:
            raise self._needs_pull(f"The last commit can't be compared with. {blocked.because}") from None
        old_tree = await tree_of(self._repository, sent.build.workspace_commit)
        their_tree = await tree_of(self._repository, onto)
        if their_tree == old_tree:
            return new_tree
        # git merges commits, so these three stand for the trees.
        old = await self._commit(old_tree, [], "Old")
        sides = [await self._commit(tree, [old], "Side") for tree in (their_tree, new_tree)]
        try:
            [tree] = await self._repository.lines("merge-tree", "--write-tree", "--name-only", "--no-messages", *sides)
        except GitFailed as error:
            _, *paths = decode(error.output).splitlines() or [""]
            if not paths:
                raise self._needs_pull("Someone has pushed to the branch, and merging needs git 2.38.") from None
            named = ", ".join(paths[:MAX_NAMED_CONFLICTS])
            raise self._needs_pull(f"Someone has pushed changes that conflict with the workspace's: {named}.") from None
        return tree

    def _needs_pull(self, why: str) -> Conflict:
        remedy = f"Merge the branch {self._order.head} into the workspace, or close its pull request. Then ask again."
        return Conflict(f"{why} {remedy}")

    async def _commit(self, tree: str, parents: list[str], message: str) -> str:
        options = [word for parent in parents for word in ("-p", parent)]
        variables = self._author | COMMITTER
        output = await self._repository.git("commit-tree", *options, tree, stdin=message.encode(), variables=variables)
        return output.decode().strip()

    async def _pack(self, commit: str, build: Build) -> bytes:
        """Pack each object whole, so that a trace can search it without the forge."""
        revisions = [commit, build.workspace_commit, *(f"^{each}" for each in (build.start, *build.parents))]
        options = ("--quiet", "--revs", "--stdout", "--window=0", "--no-reuse-delta")
        return await self._repository.git("pack-objects", *options, stdin="\n".join([*revisions, ""]).encode())
