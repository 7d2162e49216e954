"""Which files a patch under review changes. Its preview is cut, and a delete can lie past the cut."""

import codecs
from collections.abc import Iterable, Iterator

from apps.approvals.change_ranking import ChangedPath

HEADER = b"diff --git "
MAX_LINE_BYTES = 64 * 1024  # more than any header has


def changes_in(chunks: Iterable[bytes]) -> list[ChangedPath]:
    """List the changes of a patch. Sandgate wrote it, so no line of a file's content can start as a header does."""
    changes: list[ChangedPath] = []
    for line in _lines(chunks):
        if line.startswith(HEADER):
            changes.append((_path_in(line), "modified"))
        elif changes and line.startswith(b"new file mode "):
            changes[-1] = (changes[-1][0], "added")
        elif changes and line.startswith(b"deleted file mode "):
            changes[-1] = (changes[-1][0], "deleted")
    return changes


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    unfinished = b""
    for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        unfinished = unfinished[:MAX_LINE_BYTES]
        yield from lines


def _path_in(header: bytes) -> str:
    """Return the path in a header, which names the file twice, as `a/NAME b/NAME`."""
    names = header.removeprefix(HEADER)
    name = names[: len(names) // 2]
    if name.startswith(b'"'):  # git quotes an unusual name, and escapes its bytes as C does
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return name.removeprefix(b"a/").decode(errors="replace")
