"""Searching what the readers' sandbox answers about one file. `sandgate_readers/walking.py` lists its messages."""

from collections.abc import Iterator
from typing import Any

from apps.compliance.search.content import ContentSearch, inside
from apps.compliance.search.reader_sandbox import Frame, ReaderFailed
from apps.compliance.search.results import WORKING, Found, Gap, MatchKind, Result
from apps.core.text import shorten, well_formed

MAX_UNPACKED_BYTES = 8 * 2**30  # from one file
FRAME_BYTES = 2**12  # what each message counts for at least, which bounds their number
MAX_LABEL_CHARS = 400
MAX_DEPTH = 20  # more than an honest reader opens


class UnpackedTooMuch(Exception):
    pass


class AnswerSearch:
    def __init__(self, content: ContentSearch, frames: Iterator[Frame | None]) -> None:
        self._content = content
        self._frames = frames
        self._bytes_left = MAX_UNPACKED_BYTES
        self._seen_lines: set[tuple[object, ...]] = set()

    def search(self, where: str, name: str = "", depth: int = 0) -> Iterator[Result]:
        """Search one file, up to its close. Of its own hits, yield the first of each value and kind."""
        seen: set[tuple[int | None, MatchKind]] = set()
        while True:
            header, _ = self._next_frame()
            if header["kind"] == "close":
                return
            if header["kind"] == "open":
                yield from self._search_inner(where, header, depth + 1)
                continue
            for result in self._search_part(where, header):
                if not isinstance(result, Found) or self._is_new(result, name, seen):
                    yield result

    def _search_inner(self, within: str, header: dict[str, Any], depth: int) -> Iterator[Result]:
        if depth > MAX_DEPTH:
            raise ReaderFailed
        where = inside(_label(header["place"]), within)
        name = well_formed(header["name"])
        for found in self._content.matcher.search_text(f"The name of {where}", name):
            if self._is_new(found, name, set()):
                yield found
        yield from self.search(where, name, depth)

    def _search_part(self, where: str, header: dict[str, Any]) -> Iterator[Result]:
        if header["kind"] == "texts":
            texts = [well_formed(text) for text in header["texts"]]
            self._count(sum(map(len, texts)))
            yield from self._content.texts(where, header["places"], texts)
        elif header["kind"] == "bytes" and header["is_whole_file"]:
            yield from self._content.file_without_reader(where, self._chunks())
        elif header["kind"] == "bytes":
            yield from self._content.raw_part(inside(_label(header["place"]), where), self._chunks())
        elif header["kind"] == "unread":
            yield Gap(where=inside(_label(header["place"]), where), why=_label(header["why"]))
        elif header["kind"] == "waiting":
            yield WORKING
        else:
            raise ReaderFailed

    def _is_new(self, found: Found, name: str, seen_in_file: set[tuple[int | None, MatchKind]]) -> bool:
        """A file's markup repeats its text, and each version of a file in git repeats most lines of the one before."""
        key = (found.value_index, found.kind)
        has_whole_hit = any((found.value_index, kind) in seen_in_file for kind in (MatchKind.EXACT, MatchKind.SPELLING))
        if key in seen_in_file or (has_whole_hit and found.kind == MatchKind.INSIDE_WORD):
            return False
        seen_in_file.add(key)
        line = (name, *key, found.before, found.match, found.after)
        if line in self._seen_lines:
            return False
        self._seen_lines.add(line)
        return True

    def _chunks(self) -> Iterator[bytes]:
        while True:
            header, body = self._next_frame()
            if header["kind"] == "end":
                return
            yield body

    def _next_frame(self) -> Frame:
        header, body = next(self._frames) or ({"kind": "waiting"}, b"")
        self._count(max(len(body), FRAME_BYTES))
        return header, body

    def _count(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise UnpackedTooMuch


def _label(text: str) -> str:
    return shorten(well_formed(text), MAX_LABEL_CHARS)
