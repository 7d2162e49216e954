"""Reading and writing stored snapshots. The worker takes and restores them, in `apps.worker.workspace.snapshots`.

A snapshot is an **index** of paths, which points into **packs** of file contents. Later snapshots share earlier packs.
The format is stored, so a change must still open older snapshots.
"""

import json
import zlib
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Literal

from django.db.models import Case, OuterRef, QuerySet, Subquery, When

from apps.core.errors import NotFound
from apps.runs.models import EnvironmentState, Run, Snapshot
from apps.sealing import blobs

VERSION = 1


@dataclass(frozen=True)
class Content:
    """A file's bytes, as a zlib stream in one of the snapshot's packs."""

    digest: str
    size: int
    pack: int  # its place in the snapshot's `pack_ids`
    offset: int
    length: int


@dataclass(frozen=True)
class Entry:
    kind: Literal["folder", "file", "link"]
    mode: int = 0
    modified_ns: int = 0
    target: str = ""
    content: Content | None = None


Index = dict[str, Entry]  # by "area/path", each folder before what is in it


def snapshots_of(run_id: str) -> QuerySet[Snapshot]:
    """The newest comes first."""
    return Snapshot.objects.filter(run_id=run_id).order_by("-position", "-id")


def latest_with_files(run_id: str) -> Snapshot | None:
    return snapshots_of(run_id).filter(has_files=True).first()


def get_snapshot(run_id: str, snapshot_id: str) -> Snapshot:
    if snapshot := snapshots_of(run_id).filter(id=snapshot_id, has_files=True).first():
        return snapshot
    raise NotFound(f"This run has no snapshot '{snapshot_id}'.")


def write_index(snapshot: Snapshot, index: Index) -> int:
    document = {"version": VERSION, "entries": {path: astuple(entry) for path, entry in index.items()}}
    return blobs.store(snapshot.id, [zlib.compress(json.dumps(document).encode(), 1)], key_id=snapshot.run_id)


def read_index(snapshot: Snapshot) -> Index:
    entries = json.loads(zlib.decompress(b"".join(blobs.read(snapshot.id))))["entries"]
    return {
        path: Entry(kind, mode, modified_ns, target, Content(*content) if content else None)
        for path, (kind, mode, modified_ns, target, content) in entries.items()
    }


def delete_snapshots(run_id: str) -> None:
    snapshots = snapshots_of(run_id)
    for blob_id in {each for snapshot in snapshots for each in (snapshot.id, *snapshot.pack_ids)}:
        blobs.delete(blob_id)
    snapshots.delete()


class PackReader:
    """Reads files from a snapshot's packs. It keeps the last chunk, which serves many small files in a row."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._pack_ids = snapshot.pack_ids
        self._place: tuple[int, int] | None = None
        self._chunk = b""

    def read(self, content: Content) -> Iterator[bytes]:
        stream = zlib.decompressobj()
        at = content.offset
        end = content.offset + content.length
        while at < end:
            number, start = divmod(at, blobs.CHUNK_BYTES)
            if self._place != (content.pack, number):
                self._chunk = blobs.read_chunk(self._pack_ids[content.pack], number)[0]
                self._place = (content.pack, number)
            if not (piece := self._chunk[start : start + end - at]):
                break
            at += len(piece)
            while data := stream.decompress(piece, blobs.CHUNK_BYTES):
                yield data
                piece = stream.unconsumed_tail
        if not stream.eof:
            raise zlib.error("a file in the snapshot is cut short")


def waiting_for_room(runs: QuerySet[Run]) -> QuerySet[Run]:
    """Select the runs whose latest snapshot didn't fit on the disk. Each gets the `unsaved_bytes` that it lacks."""
    latest = Snapshot.objects.filter(run=OuterRef("pk")).order_by("-position", "-id")
    unsaved = latest.annotate(unsaved=Case(When(has_files=False, then="size"))).values("unsaved")[:1]
    failed = runs.filter(environment_state=EnvironmentState.READY, snapshot_failed=True)
    return failed.annotate(unsaved_bytes=Subquery(unsaved)).filter(unsaved_bytes__gt=0)
