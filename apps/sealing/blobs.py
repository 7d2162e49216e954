"""Large content, as rows of sealed chunks. Chunks can't be reordered or dropped unnoticed."""

import itertools
from collections.abc import Iterator
from typing import BinaryIO

from apps.sealing.models import BlobChunk
from apps.sealing.values import BrokenSeal, seal, unseal

CHUNK_BYTES = 2**20


def write(blob_id: str, source: BinaryIO, *, key_id: str, size: int) -> int:
    """Store up to `size` bytes of `source`, and return how many there were."""
    written = 0
    for index in itertools.count():
        wanted = min(CHUNK_BYTES, size - written)
        data = source.read(wanted)
        written += len(data)
        chunk = BlobChunk(blob_id=blob_id, index=index, key_id=key_id, is_last=written == size or len(data) < wanted)
        chunk.sealed_data = seal(data, key_id=key_id, place=_place(chunk))
        chunk.save(force_insert=True)
        if chunk.is_last:
            break
    return written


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


def delete(blob_id: str) -> None:
    BlobChunk.objects.filter(blob_id=blob_id).delete()


def delete_all_under(key_id: str) -> None:
    BlobChunk.objects.filter(key_id=key_id).delete()


def _place(chunk: BlobChunk) -> str:
    return f"{BlobChunk._meta.db_table}/{chunk.blob_id}/{chunk.index}/{'last' if chunk.is_last else 'more'}"
