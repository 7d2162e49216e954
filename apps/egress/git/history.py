"""Reading a remote's refs and commits, while fetching no more of its history than the question needs."""

import contextlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from apps.approvals.shapes import Commit
from apps.core.masking import Secrets
from apps.core.text import decode, shorten
from apps.egress.git.scratch import GitFailed, ScratchRepository

FIRST_DEPTH = 100
MAX_MESSAGE_CHARS = 4000
FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--stdin")


@dataclass(frozen=True)
class RemoteRefs:
    ids: dict[str, str]  # by the ref's full name
    default_branch: str | None  # a full name. An empty repository may have none
    aliases: dict[str, str] = field(default_factory=dict)  # the refs that are only other names, with their targets

    @property
    def default_id(self) -> str | None:
        return self.ids.get(self.default_branch or "")


async def read_remote_refs(repository: ScratchRepository, names: Collection[str]) -> RemoteRefs:
    """Ask the remote for its default branch, and for where that and the named refs are now."""
    ids = {}
    aliases = {}
    for line in await repository.lines("ls-remote", "--symref", "origin", "HEAD", *names):
        value, _, name = line.partition("\t")
        if value.startswith("ref: "):
            aliases[name] = value.removeprefix("ref: ")
        else:
            ids[name] = value
    default_branch = aliases.get("HEAD")
    if default_branch and "HEAD" in ids:
        ids[default_branch] = ids["HEAD"]
    return RemoteRefs(ids, default_branch, aliases)


async def fetch_commits(repository: ScratchRepository, ids: Iterable[str]) -> None:
    """Fetch the commits that we lack, with their recent history and its trees, but no files."""
    if missing := await missing_among(repository, ids):
        await repository.lines(*FETCH, "--filter=blob:none", f"--depth={FIRST_DEPTH}", "origin", given=missing)


async def fetch_all_branches(repository: ScratchRepository) -> None:
    """Fetch the whole history. An old server sends a commit only if a ref names it, or leads to it."""
    depth = ["--unshallow"] if _cut_commits(repository) else []
    await repository.lines(*FETCH, "--filter=blob:none", *depth, "origin", given=["+refs/heads/*:refs/heads/*"])


async def fetch_files(repository: ScratchRepository, ids: Iterable[str]) -> None:
    """Fetch the blobs that we lack. git would do so unasked, but with a request for each."""
    if missing := await missing_among(repository, ids):
        await repository.lines(*FETCH, "--filter=blob:none", "origin", given=missing)


async def missing_among(repository: ScratchRepository, ids: Iterable[str]) -> set[str]:
    wanted = set(ids)
    if not wanted:
        return wanted
    # Of git's commands, only this one can be told not to fetch what it misses.
    options = ("--objects", "--no-object-names", "--no-walk", "--filter=tree:0", "--missing=allow-any")
    present = await repository.lines("rev-list", *options, "--ignore-missing", "--stdin", given=wanted)
    return wanted - set(present)


async def commits_between(repository: ScratchRepository, excluded: Iterable[str | None], tip: str) -> list[str]:
    """Return the commits that `tip` leads to and `excluded` don't, newest first."""
    revisions = [tip, *(f"^{each}" for each in excluded if each)]
    walk = ("rev-list", "--topo-order", "--parents", "--stdin")
    lines = await repository.lines(*walk, given=revisions)
    # If the walk ran out of parents, the two sides may meet in history that isn't fetched yet.
    ran_out = any(len(line.split()) == 1 for line in lines)
    if ran_out and (cut_at := _cut_commits(repository)):
        await repository.lines(*FETCH, "--filter=tree:0", "--unshallow", "origin", given=cut_at)
        lines = await repository.lines(*walk, given=revisions)
    return [line.split()[0] for line in lines]


async def merge_base(repository: ScratchRepository, one: str, other: str) -> str | None:
    with contextlib.suppress(GitFailed):  # The two have no commit in common.
        [base] = await repository.lines("merge-base", one, other)
        return base
    return None


async def read_commits(repository: ScratchRepository, ids: list[str], secrets: Secrets) -> list[Commit]:
    if not ids:
        return []
    options = ("--no-walk=unsorted", "-z", "--format=%an <%ae>%n%cn <%ce>%n%B")
    output = await repository.git("log", *options, *ids, "--")
    commits = []
    for commit_id, entry in zip(ids, secrets.mask(output).split(b"\0")[:-1], strict=True):
        author, committer, message = decode(entry).split("\n", 2)
        message = shorten(message.strip(), MAX_MESSAGE_CHARS)
        commits.append(
            Commit(id=commit_id, author=shorten(author, 200), committer=shorten(committer, 200), message=message)
        )
    return commits


def _cut_commits(repository: ScratchRepository) -> set[str]:
    """Return the commits whose parents were not fetched."""
    path = repository.path / "shallow"
    return set(path.read_text().split()) if path.exists() else set()
