"""Reading the pack that is stored with a request, so that a trace can search it. Such a pack has no deltas."""

import io
import zlib
from collections.abc import Iterator

from apps.sealing import blobs

HEADER_BYTES = 12  # "PACK", a version, and the number of objects
PIECE_BYTES = 64 * 1024
HAS_MORE = 0x80


def objects_in(blob_id: str) -> Iterator[Iterator[bytes]]:
    """Yield the content of each commit, folder and file, in pieces."""
    pack = io.BytesIO(b"".join(blobs.read(blob_id)))
    count = int.from_bytes(pack.read(HEADER_BYTES)[8:])
    for _ in range(count):
        while pack.read(1)[0] & HAS_MORE:  # its type and size
            continue
        pieces = _inflate(pack)
        yield pieces
        for _ in pieces:  # the next object starts where this one ends
            continue


def _inflate(pack: io.BytesIO) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    while not inflater.eof:
        data = inflater.unconsumed_tail or pack.read(PIECE_BYTES)
        if not data:
            raise zlib.error("the pack is cut short")
        yield inflater.decompress(data, 16 * PIECE_BYTES)
    pack.seek(-len(inflater.unused_data), io.SEEK_CUR)
