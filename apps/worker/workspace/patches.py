"""Writing a difference as `git diff --binary` would."""

import base64
import difflib
import hashlib
import io
import os
import re
import string
import time
import zlib
from collections.abc import Iterator

from apps.worker.workspace.baseline import LINK, Version

CONTEXT = 3
MATCH_SECONDS = 2
MAX_MATCHED_LINES = 50_000
BINARY_LINE_BYTES = 52
LINE_LENGTHS = string.ascii_uppercase + string.ascii_lowercase


def file_patch(path: str, before: Version | None, after: Version | None) -> bytes:
    if before and after and (before.mode == LINK) != (after.mode == LINK):
        return file_patch(path, before, None) + file_patch(path, None, after)
    old, new = ((version and version.content) or b"" for version in (before, after))
    names = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    lines = [f"diff --git {names[0]} {names[1]}"]
    if before and after:
        lines += [f"old mode {before.mode}", f"new mode {after.mode}"] * (before.mode != after.mode)
    else:
        lines += [f"new file mode {after.mode}"] if after else [f"deleted file mode {before and before.mode}"]
    if old == new:
        return _joined(lines)
    same_mode = f" {after.mode}" if before and after and before.mode == after.mode else ""
    lines.append(f"index {_object_id(before)}..{_object_id(after)}{same_mode}")
    if b"\0" in old or b"\0" in new:
        return _joined([*lines, "GIT binary patch", *_literal(new), ""])
    end = "\t" * (" " in path)
    lines += [f"--- {names[0] + end if before else '/dev/null'}", f"+++ {names[1] + end if after else '/dev/null'}"]
    return _joined(lines) + b"".join(_hunks(io.BytesIO(old).readlines(), io.BytesIO(new).readlines()))


class _Matcher(difflib.SequenceMatcher[bytes]):
    """Past its time it finds no more in common, which gives a longer patch with the same effect."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, old, new)
        self._old, self._new, self._deadline = old, new, time.monotonic() + MATCH_SECONDS

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        ahi, bhi = ahi or 0, bhi or 0
        room = min(ahi - alo, bhi - blo)
        if same := next((n for n in range(room) if self._old[alo + n] != self._new[blo + n]), room):
            return difflib.Match(alo, blo, same)
        if same := next((n for n in range(room) if self._old[ahi - 1 - n] != self._new[bhi - 1 - n]), room):
            return difflib.Match(ahi - same, bhi - same, same)
        if ahi - alo > MAX_MATCHED_LINES or time.monotonic() > self._deadline:
            return difflib.Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for group in _Matcher(old, new).get_grouped_opcodes(CONTEXT):
        yield f"@@ -{_range(group[0][1], group[-1][2])} +{_range(group[0][3], group[-1][4])} @@\n".encode()
        for tag, old_start, old_end, new_start, new_end in group:
            yield from (_line(b" " if tag == "equal" else b"-", line) for line in old[old_start:old_end])
            yield from (_line(b"+", line) for line in new[new_start:new_end] if tag != "equal")


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _line(mark: bytes, line: bytes) -> bytes:
    return mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


def _literal(content: bytes) -> Iterator[str]:
    yield f"literal {len(content)}"
    packed = zlib.compress(content)
    for start in range(0, len(packed), BINARY_LINE_BYTES):
        piece = packed[start : start + BINARY_LINE_BYTES]
        yield LINE_LENGTHS[len(piece) - 1] + base64.b85encode(piece, pad=True).decode()


def _object_id(version: Version | None) -> str:
    if version is None or version.content is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(version.content), version.content), usedforsecurity=False).hexdigest()


def _quoted(name: str) -> str:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], os.fsencode(name)).decode()
    return name if escaped == name else f'"{escaped}"'


def _joined(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
