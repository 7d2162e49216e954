"""Taking a push's pack into a scratch repository, and checking that it holds nothing but the pushed commits."""

import re
from collections.abc import Collection
from typing import IO

from apps.core.text import decode
from apps.egress.blocked import Blocked
from apps.egress.git import history, objects
from apps.egress.git.scratch import GitFailed, ScratchRepository
from apps.egress.git.wire import OBJECT_ID, malformed
from apps.egress.models import Cause

HEADER_BYTES = 12  # "PACK", a version, and the number of objects
MAX_OBJECTS = 500_000


async def take_pack(repository: ScratchRepository, pack: IO[bytes], tips: Collection[str]) -> list[str]:
    """Store the pack's objects, fetch the commits that they build on, and return the pack's commits, newest first.

    `pack` is at the pack's start, and `tips` are the ids that the push gives to refs.
    """
    packed = await _index(repository, pack)
    kinds = await objects.info_of(repository, packed)
    linking = [object_id for object_id, info in kinds.items() if info.kind in ("commit", "tag")]
    contents = await objects.contents_of(repository, linking)

    reached: dict[str, None] = {}  # It keeps their order.
    on_remote = set()
    to_visit = list(tips)
    while to_visit:
        object_id = to_visit.pop()
        if not re.fullmatch(OBJECT_ID, object_id.encode()):  # git would take it for a ref to fetch
            raise malformed("a commit or a tag in it names no valid id.")
        if object_id in kinds and object_id not in contents:
            raise Blocked(Cause.BAD_REQUEST, "A ref or a tag in it names a file or a folder, and not a commit.")
        if object_id not in contents:
            on_remote.add(object_id)
        elif object_id not in reached:
            reached[object_id] = None
            to_visit += _ids_linked_from(contents[object_id])
    await _fetch_parents(repository, on_remote)

    # A forge stores the whole pack, and serves any object to whoever knows its id. A reviewer would never see these.
    options = ("--objects", "--no-object-names", "--no-walk", "--missing=allow-any")
    used = await repository.lines("rev-list", *options, "--stdin", given=reached)
    if not packed <= {*used, *reached}:
        raise malformed("its pack has objects that belong to none of its commits.")
    return [object_id for object_id in reached if kinds[object_id].kind == "commit"]


async def _fetch_parents(repository: ScratchRepository, ids: set[str]) -> None:
    try:
        await history.fetch_commits(repository, ids)
    except GitFailed:
        await history.fetch_all_branches(repository)
    if await history.missing_among(repository, ids):
        problem = "It builds on a commit that neither it nor the forge has. If the clone is shallow, fetch the rest."
        raise Blocked(Cause.BAD_REQUEST, problem)


async def _index(repository: ScratchRepository, pack: IO[bytes]) -> set[str]:
    """Store the pack, and return the ids of its objects."""
    start = pack.tell()
    header = pack.read(HEADER_BYTES)
    if len(header) < HEADER_BYTES or not header.startswith(b"PACK"):
        raise malformed("it has no pack.")
    count = int.from_bytes(header[8:])
    if count > MAX_OBJECTS:
        raise Blocked(Cause.LIMIT, f"A push can have {MAX_OBJECTS:,} objects, and this one has {count:,}.")
    pack.seek(start)
    try:
        output = await repository.git("index-pack", "--stdin", "--fix-thin", stdin=pack)
    except GitFailed as error:
        raise malformed(f"git can't read its pack ({error}).") from None
    summary, _, after_the_pack = output.partition(b"\n")
    if after_the_pack:
        raise malformed("it goes on after its pack.")
    name = summary.split()[1].decode()
    with (repository.path / f"objects/pack/pack-{name}.idx").open("rb") as index:
        entries = decode(await repository.git("show-index", f"--object-format={repository.object_format}", stdin=index))
    # A thin pack describes files as changes to ones that the forge has. git has appended those, at the end.
    by_offset = sorted((line.split() for line in entries.splitlines()), key=lambda entry: int(entry[0]))
    return {entry[1] for entry in by_offset[:count]}


def _ids_linked_from(content: bytes) -> list[str]:
    """Return a commit's parents, or what a tag names. git reads those only from the lines at the top."""
    first, *others = content.split(b"\n", 1000)
    if first.startswith(b"object "):
        return [decode(first.removeprefix(b"object "))]
    parents = []
    for line in others:
        if not line.startswith(b"parent "):
            break
        parents.append(decode(line.removeprefix(b"parent ")))
    return parents
