"""Searching a run's baseline, the copy of its files as setup left them. `worker/workspace/baseline.py` writes it.

Its file `content` has the files one after another, so it can be read only with its index.
"""

import json
from collections.abc import Container, Iterable, Iterator

from apps.compliance.search.results import WORKING, Result
from apps.compliance.search.searcher import Searcher
from apps.core.text import well_formed
from apps.lifecycle.ask_host.messages import AREA_PATHS

AREA = "baseline"
CONTENT = "content"
INDEX = "index.json"


def search_baseline(
    searcher: Searcher, index: bytes, content: Iterable[bytes], searched_digests: Container[str]
) -> Iterator[Result]:
    """Search the files that the run has changed or deleted since. The caller has searched the others."""
    files = []
    for path, (_, _, _, digest, offset, size) in json.loads(index)["files"].items():
        if offset is not None and size and digest not in searched_digests:
            files.append((offset, size, path, digest))
    slices = _Slices(content)
    for offset, size, path, digest in sorted(files):
        for _ in slices.up_to(offset):
            yield WORKING
        yield from searcher.file(AREA_PATHS[AREA].format(path), slices.up_to(offset + size), digest)


def search_index(searcher: Searcher, index: bytes) -> Iterator[Result]:
    """Search the paths and the texts of the .gitignore files. A number would match its sizes and times by chance."""
    fields = json.loads(index)
    texts = [*fields["files"], *fields["left_out"], *fields["roots"], *fields["ignores"], *fields["ignores"].values()]
    return searcher.file(AREA_PATHS[AREA].format(INDEX), [well_formed("\n".join(texts)).encode()])


class _Slices:
    """A stream that is read in consecutive slices."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._rest = memoryview(b"")
        self._position = 0

    def up_to(self, end: int) -> Iterator[bytes]:
        while self._position < end:
            # If the stream ends too soon, this raises, and the trace lists the store as damaged.
            self._rest = self._rest or memoryview(next(self._chunks))
            piece = self._rest[: end - self._position]
            self._rest = self._rest[len(piece) :]
            self._position += len(piece)
            yield bytes(piece)
