"""Searching text and bytes that need no parsing, whether a store has them or a reader got them out of a file."""

import codecs
from collections.abc import Iterable, Iterator, Sequence

from apps.compliance.search.embedded import EmbeddedFiles
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Found, Gap, Progress, Result
from apps.compliance.search.unread_kinds import why_unread
from apps.core.text import well_formed
from sandgate_readers.formats import START_BYTES, has_binary
from sandgate_readers.parts import peek


def inside(place: str, container: str) -> str:
    return " in ".join(filter(None, [place, container]))


class ContentSearch:
    """The search of one outermost file or text. It collects the files that are in it as base64."""

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self.embedded = EmbeddedFiles()

    def stream(self, where: str, chunks: Iterable[bytes]) -> Iterator[Result]:
        return self.matcher.search(where, self.embedded.watch(where, chunks))

    def raw_part(self, where: str, chunks: Iterable[bytes]) -> Iterator[Result]:
        """In binary data, such as a database's pages, base64 lies in fragments. The reader has given it whole."""
        start, whole = peek(chunks, START_BYTES)
        if has_binary(start[:START_BYTES]):
            return self.matcher.search(where, whole)
        return self.stream(where, whole)

    def file_without_reader(self, where: str, chunks: Iterable[bytes]) -> Iterator[Result]:
        """Search a file as text, and list it if any of it turns out to be something else."""
        start, whole = peek(chunks, START_BYTES)
        check = _TextCheck(is_utf16=start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)))
        yield from self.stream(where, check.watch(whole))
        if not check.is_text:
            yield Gap(where=where, why=why_unread(start))

    def texts(self, where: str, places: Sequence[str], texts: Sequence[str]) -> Iterator[Result]:
        """Search many short texts as one, and only then work out which of them has each hit."""
        joined = "".join(texts)
        self.embedded.look_at(where, joined.encode())
        hits = self.matcher.search_text("", joined)
        for found, index in sorted(self._locate(hits, texts, 0, len(texts)), key=lambda each: each[1]):
            found.where = inside(well_formed(places[index]), where)
            yield found
        yield Progress(searched_bytes=len(joined))

    def _locate(self, hits: list[Found], texts: Sequence[str], start: int, end: int) -> Iterator[tuple[Found, int]]:
        """Yield each hit with the index of its text, by searching each half of the texts from `start` to `end`."""
        if end - start == 1:
            yield from ((found, start) for found in hits)
            return
        middle = (start + end) // 2
        for half_start, half_end in ((start, middle), (middle, end)):
            if not hits:
                return
            in_half = {_identity(found) for found in self.matcher.search_text("", "".join(texts[half_start:half_end]))}
            located = [found for found in hits if _identity(found) in in_half]
            hits = [found for found in hits if _identity(found) not in in_half]
            if located:
                yield from self._locate(located, texts, half_start, half_end)
        yield from ((found, middle - 1) for found in hits)  # these span the two halves


class _TextCheck:
    def __init__(self, *, is_utf16: bool) -> None:
        self.is_text = True
        self._utf16 = codecs.getincrementaldecoder("utf-16")() if is_utf16 else None

    def watch(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.is_text = self.is_text and self._is_text(chunk)
            yield chunk

    def _is_text(self, chunk: bytes) -> bool:
        try:
            return not has_binary(self._utf16.decode(chunk).encode() if self._utf16 else chunk)
        except UnicodeDecodeError:
            return False


def _identity(found: Found) -> tuple[object, ...]:
    return found.value_index, found.kind, found.match
