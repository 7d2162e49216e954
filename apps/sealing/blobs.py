"""Blobs: large content, stored as rows of sealed chunks. Chunks can't be reordered or dropped unnoticed."""

import itertools
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from django.db import connection
from django.db.models import Sum
from django.db.models.functions import Length

from apps.core import disk
from apps.sealing.models import BlobChunk
from apps.sealing.values import BrokenSeal, seal, unseal

CHUNK_BYTES = 2**20


def chunks_of(source: BinaryIO, size: int) -> Iterator[bytes]:
    """Yield up to `size` bytes of `source`, even if it has grown since it was measured."""
    while data := source.read(min(CHUNK_BYTES, size)):
        size -= len(data)
        yield data


def store(blob_id: str, pieces: Iterable[bytes], *, key_id: str) -> int:
    """Store a blob and return its size. Raise DiskFull rather than let Postgres reach the disk's reserve."""
    if isinstance(pieces, list):  # refusing it halfway would leave dead rows on the disk
        disk.require_room(disk.bytes_needed_in_database(sum(len(piece) for piece in pieces)))
    if disk.database_is_local():
        pieces = disk.WriteBudget().checked(pieces)

    indexes = itertools.count()
    pending = bytearray()
    size = 0
    for piece in pieces:
        pending += piece
        size += len(piece)
        while len(pending) > CHUNK_BYTES:
            _save_chunk(blob_id, next(indexes), bytes(pending[:CHUNK_BYTES]), key_id=key_id, is_last=False)
            del pending[:CHUNK_BYTES]
    _save_chunk(blob_id, next(indexes), bytes(pending), key_id=key_id, is_last=True)
    return size


def read_chunk(blob_id: str, index: int) -> tuple[bytes, bool]:
    """Return the chunk's bytes, and whether it is the last."""
    chunk = BlobChunk.objects.filter(blob_id=blob_id, index=index).first()
    if chunk is None:
        raise BrokenSeal(f"{blob_id} lacks chunk {index}")
    return unseal(bytes(chunk.sealed_data), key_id=chunk.key_id, place=_place(chunk)), chunk.is_last


def read(blob_id: str) -> Iterator[bytes]:
    for index in itertools.count():
        data, is_last = read_chunk(blob_id, index)
        yield data
        if is_last:
            return


def stored_bytes(blob_ids: Iterable[str]) -> int:
    chunks = BlobChunk.objects.filter(blob_id__in=blob_ids)
    return chunks.aggregate(size=Sum(Length("sealed_data"), default=0))["size"]


def delete(blob_id: str) -> None:
    BlobChunk.objects.filter(blob_id=blob_id).delete()


def delete_all_under(key_id: str) -> None:
    BlobChunk.objects.filter(key_id=key_id).delete()


def _save_chunk(blob_id: str, index: int, data: bytes, *, key_id: str, is_last: bool) -> None:
    chunk = BlobChunk(blob_id=blob_id, index=index, key_id=key_id, is_last=is_last)
    chunk.sealed_data = seal(data, key_id=key_id, place=_place(chunk))
    # An INSERT would spell the bytes out in its text, which the ORM keeps until the next garbage collection.
    table = BlobChunk._meta.db_table
    statement = f"COPY {table} (blob_id, index, key_id, is_last, sealed_data) FROM STDIN (FORMAT BINARY)"
    with connection.cursor() as cursor, connection.wrap_database_errors, cursor.copy(statement) as copy:
        copy.set_types(["varchar", "integer", "varchar", "boolean", "bytea"])
        copy.write_row([chunk.blob_id, chunk.index, chunk.key_id, chunk.is_last, chunk.sealed_data])


def _place(chunk: BlobChunk) -> str:
    """Return the place that a chunk's seal is bound to, so that it opens only at its own position."""
    ending = "last" if chunk.is_last else "more"
    return f"{BlobChunk._meta.db_table}/{chunk.blob_id}/{chunk.index}/{ending}"
