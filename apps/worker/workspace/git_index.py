"""Reading the tracked paths from git's index, in versions 2 to 4 of its format, with SHA-1 ids."""

import os
import struct
from collections.abc import Iterator

HEADER = struct.Struct("!4sII")  # the signature, the version and the number of entries
FLAGS_OFFSET = 60  # within an entry
HAS_EXTENDED_FLAGS = 0x4000
MAX_PATH_BYTES = 4096


def tracked_paths(index: bytes) -> Iterator[str]:
    """Yield each entry's path. Raise ValueError or struct.error where the index is malformed."""
    _, version, count = HEADER.unpack_from(index)
    entry_start = HEADER.size
    path = b""
    for _ in range(count):
        [flags] = struct.unpack_from("!H", index, entry_start + FLAGS_OFFSET)
        flags_size = 4 if flags & HAS_EXTENDED_FLAGS else 2
        name_start = entry_start + FLAGS_OFFSET + flags_size
        prefix = b""
        if version == 4:  # a name begins with the number of bytes to drop from the end of the previous path
            dropped, name_start = _read_number(index, name_start)
            prefix = path[: len(path) - dropped]
        name_end = index.index(b"\0", name_start)
        path = prefix + index[name_start:name_end]
        if len(path) > MAX_PATH_BYTES:
            raise ValueError("no path is that long")
        if version == 4:
            entry_start = name_end + 1
        else:  # NULs pad the entry to a multiple of eight bytes
            entry_start += (name_end - entry_start + 8) // 8 * 8
        yield os.fsdecode(path)


def _read_number(index: bytes, position: int) -> tuple[int, int]:
    """Return a number in git's encoding of variable width, and the position after it. Two bytes cover any path."""
    first, second = struct.unpack_from("BB", index, position)
    if first > 127:
        return (first - 127) * 128 + second, position + 2
    return first, position + 1
