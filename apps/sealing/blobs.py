"""Large content, as rows of sealed chunks. Chunks can't be reordered or dropped unnoticed."""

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
# The ORM's own queries would hold each chunk in a reference cycle, until the collector came by.


def write(blob_id: str, source: BinaryIO, *, key_id: str, size: int) -> int:
    """Store up to `size` bytes of `source`, and return how many there were."""
    return store(blob_id, chunks_of(source, size), key_id=key_id)


def chunks_of(source: BinaryIO, size: int) -> Iterator[bytes]:
    while data := source.read(min(CHUNK_BYTES, size)):
        size -= len(data)
        yield data


def store(blob_id: str, pieces: Iterable[bytes], *, key_id: str) -> int:
    """Return the size. Raise DiskFull rather than let Postgres reach the disk's reserve."""
    indexes, pending, size = itertools.count(), bytearray(), 0
    if isinstance(pieces, list):  # refusing it halfway would leave dead rows on the disk
        disk.require_room(disk.in_database(sum(map(len, pieces))))
    if disk.database_is_local():
        pieces = disk.Allowance().checked(pieces)

    def save(*, is_last: bool) -> None:
        chunk = BlobChunk(blob_id=blob_id, index=next(indexes), key_id=key_id, is_last=is_last)
        chunk.sealed_data = seal(bytes(pending[:CHUNK_BYTES]), key_id=key_id, place=_place(chunk))
        _insert(chunk)
        del pending[:CHUNK_BYTES]

    for piece in pieces:
        pending += piece
        size += len(piece)
        while len(pending) > CHUNK_BYTES:
            save(is_last=False)
    save(is_last=True)
    return size


def read_chunk(blob_id: str, index: int) -> tuple[bytes, bool]:
    """The chunk's bytes, and whether it is the last."""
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


def _insert(chunk: BlobChunk) -> None:
    """An INSERT would spell the bytes out in its text, which the ORM keeps until the next garbage collection."""
    table = BlobChunk._meta.db_table
    statement = f"COPY {table} (blob_id, index, key_id, is_last, sealed_data) FROM STDIN (FORMAT BINARY)"
    with connection.cursor() as cursor, connection.wrap_database_errors, cursor.copy(statement) as copy:
        copy.set_types(["varchar", "integer", "varchar", "boolean", "bytea"])
        copy.write_row([chunk.blob_id, chunk.index, chunk.key_id, chunk.is_last, chunk.sealed_data])


def _place(chunk: BlobChunk) -> str:
    return f"{BlobChunk._meta.db_table}/{chunk.blob_id}/{chunk.index}/{'last' if chunk.is_last else 'more'}"
