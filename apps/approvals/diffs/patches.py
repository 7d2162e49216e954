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

from apps.approvals.diffs.versions import LINK_MODE, Version

CONTEXT_LINES = 3
MATCH_SECONDS = 2
MAX_MATCHED_LINES = 50_000
BINARY_LINE_BYTES = 52
BINARY_LENGTH_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # a line of 1 byte starts with A, and so on


def file_patch(path: str, before: Version | None, after: Version | None) -> bytes:
    if before == after:  # masking can leave no change, and git refuses a header alone
        return b""
    if before and after and (before.mode == LINK_MODE) != (after.mode == LINK_MODE):
        # Git writes a change between a file and a link as a deletion and an addition.
        return file_patch(path, before, None) + file_patch(path, None, after)
    old = _content_of(before)
    new = _content_of(after)
    header = [f"diff --git {_quoted(f'a/{path}')} {_quoted(f'b/{path}')}", *_mode_lines(before, after)]
    if old == new:
        return _encode_lines(header)
    header.append(_index_line(before, after))
    if b"\0" in old or b"\0" in new:
        return _encode_lines([*header, "GIT binary patch", *_binary_lines(new), ""])
    header.append(f"--- {_side_name(f'a/{path}', before)}")
    header.append(f"+++ {_side_name(f'b/{path}', after)}")
    hunks = _hunks(io.BytesIO(old).readlines(), io.BytesIO(new).readlines())
    return _encode_lines(header) + b"".join(hunks)


def _content_of(version: Version | None) -> bytes:
    if version is None or version.content is None:
        return b""
    return version.content


def _mode_lines(before: Version | None, after: Version | None) -> list[str]:
    if after and not before:
        return [f"new file mode {after.mode}"]
    if before and not after:
        return [f"deleted file mode {before.mode}"]
    if before and after and before.mode != after.mode:
        return [f"old mode {before.mode}", f"new mode {after.mode}"]
    return []


def _index_line(before: Version | None, after: Version | None) -> str:
    line = f"index {_object_id(before)}..{_object_id(after)}"
    if before and after and before.mode == after.mode:
        return f"{line} {after.mode}"
    return line


def _side_name(name: str, version: Version | None) -> str:
    """Return what follows `---` or `+++`. Git ends a name that holds a space with a tab."""
    if version is None:
        return "/dev/null"
    return f"{_quoted(name)}\t" if " " in name else _quoted(name)


class _BoundedMatcher(difflib.SequenceMatcher[bytes]):
    """Stops looking for common lines once its time is up, which gives a longer patch with the same effect."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, old, new)
        self._old = old
        self._new = new
        self._deadline = time.monotonic() + MATCH_SECONDS

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        """Match `old[alo:ahi]` with `new[blo:bhi]`. A common start or end is cheap to find, so it is taken first."""
        ahi = ahi or 0
        bhi = bhi or 0
        most = min(ahi - alo, bhi - blo)
        common = 0
        while common < most and self._old[alo + common] == self._new[blo + common]:
            common += 1
        if common:
            return difflib.Match(alo, blo, common)
        while common < most and self._old[ahi - 1 - common] == self._new[bhi - 1 - common]:
            common += 1
        if common:
            return difflib.Match(ahi - common, bhi - common, common)
        if ahi - alo > MAX_MATCHED_LINES or time.monotonic() > self._deadline:
            return difflib.Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for group in _BoundedMatcher(old, new).get_grouped_opcodes(CONTEXT_LINES):
        _, old_start, _, new_start, _ = group[0]
        _, _, old_end, _, new_end = group[-1]
        yield f"@@ -{_line_range(old_start, old_end)} +{_line_range(new_start, new_end)} @@\n".encode()
        for tag, old_start, old_end, new_start, new_end in group:
            if tag == "equal":
                yield from _marked_lines(b" ", old[old_start:old_end])
            else:
                yield from _marked_lines(b"-", old[old_start:old_end])
                yield from _marked_lines(b"+", new[new_start:new_end])


def _line_range(start: int, end: int) -> str:
    """Write a range as a hunk's header does: lines count from 1, and an empty range names the line before it."""
    first_line = start + 1 if end > start else start
    return f"{first_line},{end - start}"


def _marked_lines(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line
        if not line.endswith(b"\n"):
            yield b"\n\\ No newline at end of file\n"


def _binary_lines(content: bytes) -> Iterator[str]:
    yield f"literal {len(content)}"
    compressed = zlib.compress(content)
    for start in range(0, len(compressed), BINARY_LINE_BYTES):
        piece = compressed[start : start + BINARY_LINE_BYTES]
        yield BINARY_LENGTH_LETTERS[len(piece) - 1] + base64.b85encode(piece, pad=True).decode()


def _object_id(version: Version | None) -> str:
    if version is None or version.content is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(version.content), version.content), usedforsecurity=False).hexdigest()


def _quoted(name: str) -> str:
    """Quote a name that holds a quote, a backslash or anything but printable ASCII, with those bytes in octal."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], os.fsencode(name)).decode()
    return name if escaped == name else f'"{escaped}"'


def _encode_lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
