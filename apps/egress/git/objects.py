"""Reading objects from a scratch repository, and the files that differ between its commits."""

import io
import os
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from dataclasses import dataclass

from apps.approvals.diffs.versions import MAX_FILE_BYTES, Difference, Version
from apps.approvals.shapes import ChangeKind
from apps.egress.git.history import fetch_files
from apps.egress.git.scratch import GitFailed, ScratchRepository

SUBMODULE_MODE = "160000"
ABSENT_MODE = "000000"
MAX_PATH_BYTES = 4096  # No checkout could hold a longer one.
BATCH_BYTES = 16 * 2**20
DIFF_TREE = ("diff-tree", "-r", "--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none")


@dataclass(frozen=True)
class Entry:
    """A file, a link or a submodule in a commit."""

    mode: str
    id: str


@dataclass(frozen=True)
class ChangedFile:
    path: str
    before: Entry | None
    after: Entry | None

    @property
    def kind(self) -> ChangeKind:
        if self.after is None:
            return "deleted"
        return "modified" if self.before else "added"

    @property
    def blob_ids(self) -> list[str]:
        return [entry.id for entry in (self.before, self.after) if entry and entry.mode != SUBMODULE_MODE]


@dataclass(frozen=True)
class ObjectInfo:
    kind: str  # commit, tree, blob or tag
    size: int


async def files_between(repository: ScratchRepository, base: str | None, commit: str) -> list[ChangedFile]:
    """Return the files that differ between two commits. Without a base, all of the commit's files are new."""
    if base is None:
        [base] = await repository.lines("hash-object", "-t", "tree", "--stdin")
    output = await repository.git(*DIFF_TREE, base, commit)
    return [file for _, file in _parse_changes(output)]


async def files_by_commit(repository: ScratchRepository, commits: list[str]) -> dict[str, list[ChangedFile]]:
    """Return the files that each commit changes. For a merge, those are the ones that differ from all its parents."""
    given = "".join(f"{commit}\n" for commit in commits).encode()
    output = await repository.git(*DIFF_TREE, "--root", "-c", "--stdin", stdin=given)
    by_commit: dict[str, list[ChangedFile]] = {commit: [] for commit in commits}
    for commit, file in _parse_changes(output):
        by_commit[commit].append(file)
    return by_commit


async def info_of(repository: ScratchRepository, ids: Collection[str]) -> dict[str, ObjectInfo]:
    """Return each object's kind and size. One that neither we nor the remote have is left out."""
    found = {}
    for line in await repository.lines("cat-file", "--batch-check", given=ids):
        object_id, kind, *size = line.split()
        if size:
            found[object_id] = ObjectInfo(kind, int(size[0]))
    return found


async def contents_of(repository: ScratchRepository, ids: Collection[str]) -> dict[str, bytes]:
    given = "".join(f"{each}\n" for each in ids).encode()
    output = io.BytesIO(await repository.git("cat-file", "--batch", stdin=given))
    contents = {}
    while heading := output.readline():
        object_id, _, size = heading.split()
        contents[object_id.decode()] = output.read(int(size))
        output.read(1)  # the line break after it
    return contents


async def differences_of(repository: ScratchRepository, files: list[ChangedFile]) -> AsyncIterator[list[Difference]]:
    """Yield the files with their contents, in their order, and in batches that fit in memory."""
    blob_ids = {blob_id for file in files for blob_id in file.blob_ids}
    await fetch_files(repository, blob_ids)
    infos = await info_of(repository, blob_ids)
    sizes = {blob_id: info.size for blob_id, info in infos.items() if info.size <= MAX_FILE_BYTES}
    for batch in _batches(files, sizes):
        contents = await contents_of(repository, {each for file in batch for each in file.blob_ids if each in sizes})
        yield [Difference(file.path, _version(file.before, contents), _version(file.after, contents)) for file in batch]


def _batches(files: Iterable[ChangedFile], sizes: dict[str, int]) -> Iterator[list[ChangedFile]]:
    batch = []
    batch_bytes = 0
    for file in files:
        batch.append(file)
        batch_bytes += sum(sizes.get(blob_id, 0) for blob_id in file.blob_ids)
        if batch_bytes > BATCH_BYTES:
            yield batch
            batch = []
            batch_bytes = 0
    if batch:
        yield batch


def _version(entry: Entry | None, contents: dict[str, bytes]) -> Version | None:
    if entry is None:
        return None
    if entry.mode == SUBMODULE_MODE:
        return Version(entry.mode, f"Subproject commit {entry.id}\n".encode())
    return Version(entry.mode, contents.get(entry.id))


def _parse_changes(output: bytes) -> Iterator[tuple[str, ChangedFile]]:
    """Yield each file of `diff-tree --raw -z`, with the commit that was last named before it.

    A file's record is `:MODE MODE ID ID STATUS`, and then its path. A merge has a colon, a mode and an id more for each
    further parent.
    """
    fields = iter(output.split(b"\0")[:-1])
    commit = ""
    for field in fields:
        if not field.startswith(b":"):
            commit = field.decode()
            continue
        *words, _ = field.decode().lstrip(":").split()
        modes = words[: len(words) // 2]
        ids = words[len(words) // 2 :]
        before = None if modes[0] == ABSENT_MODE else Entry(modes[0], ids[0])
        after = None if modes[-1] == ABSENT_MODE else Entry(modes[-1], ids[-1])
        path = next(fields)
        if len(path) > MAX_PATH_BYTES:
            raise GitFailed(f"A file's path is over {MAX_PATH_BYTES:,} bytes long.")
        if before or after:  # Neither has it if a merge left out a file that only a later parent has.
            yield commit, ChangedFile(os.fsdecode(path), before, after)
