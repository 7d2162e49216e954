"""Searching texts, streams and files for one trace's values. This is what the stores call.

Every file is either read as what it is, or yields a `Gap`. Whoever made a file may be hostile, so any format that needs
a parser is read in the readers' sandbox.
"""

import hashlib
import tempfile
import time
from collections.abc import Iterable, Iterator
from typing import IO

from django.conf import settings

from apps.compliance.search.content import ContentSearch, inside
from apps.compliance.search.embedded import TOO_MUCH
from apps.compliance.search.known_files import KnownFiles
from apps.compliance.search.matching import Matcher
from apps.compliance.search.reader_answers import AnswerSearch, UnpackedTooMuch
from apps.compliance.search.reader_sandbox import ReaderSandbox, ReaderTooSlow, SandboxUnavailable
from apps.compliance.search.results import WORKING, Found, Gap, Progress, Result
from apps.core.disk import WriteBudget
from apps.core.errors import DiskFull
from apps.core.masking import Secrets
from apps.core.text import well_formed
from sandgate_readers import formats
from sandgate_readers.parts import chunks_of, peek

IN_MEMORY_BYTES = 4 * 2**20
MAX_GAPS = 1000  # in one file
MAX_EMBEDDED_DEPTH = 3
# For one file or text, reading and searching. Ordinary text takes well under a minute for each GiB.
MAX_SECONDS = 900
MORE_SECONDS_PER_GIB = 300
TOO_SLOW = "A file took too long to read, and was searched only in part"
NO_ROOM = "The server's disk has no room to read a file, so trace again later"
NO_SANDBOX = "The sandbox that reads documents can't start. Have an operator run “sandgate doctor”, and trace again"
FAILURES: dict[type[Exception], str] = {
    UnpackedTooMuch: "A file unpacks to too much, and only its start was searched",
    ReaderTooSlow: TOO_SLOW,
    SandboxUnavailable: NO_SANDBOX,
}
TOO_MANY_GAPS = f"A file has over {MAX_GAPS:,} parts that can't be read, and only the first are named"
CRASHED = "A file is damaged or needs too much memory, and was searched only in part"


class Searcher:
    def __init__(self, values: list[str], secrets: Secrets, sandbox: ReaderSandbox) -> None:
        self.values = values
        self.known = KnownFiles()
        self._secrets = secrets
        self._matcher = Matcher(values, secrets)
        self._sandbox = sandbox

    def text(self, where: str, text: str) -> Iterator[Result]:
        return self.stream(where, [well_formed(text).encode()])

    def stream(self, where: str, chunks: Iterable[bytes]) -> Iterator[Result]:
        content = ContentSearch(self._matcher)
        text = _MeasuredFile(chunks)
        for result in _in_limited_time(text, self._with_embedded(content, content.stream("", text))):
            yield self._placed(result, where, path="")

    def file(self, path: str, chunks: Iterable[bytes], digest: str = "") -> Iterator[Result]:
        """If the caller knows the file's SHA-256, and this search has met the same content, `chunks` isn't read."""
        name = well_formed(path).rpartition("/")[2]
        known = self.known.get(digest, name)
        for result in known or self._search_new_file(name, chunks):
            yield self._placed(result, path, path=path)

    def _search_new_file(self, name: str, chunks: Iterable[bytes], depth: int = 0) -> Iterator[Result]:
        file = _MeasuredFile(chunks)
        start, whole = peek(file, formats.START_BYTES)
        reader_name = formats.reader_name(name, start)
        content = ContentSearch(self._matcher)
        if reader_name is None:
            yield from self._finish(
                file, name, self._with_embedded(content, content.file_without_reader("", whole), depth)
            )
            return
        with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(settings.DATA.temporary)) as copy:
            try:
                yield from _copy(whole, copy)
            except DiskFull:
                yield Gap(where="", why=NO_ROOM)
                return
            if known := self.known.get(file.digest, name):
                yield from known
                return
            results = self._read_in_sandbox(content, reader_name, name, copy)
            yield from self._finish(file, name, self._with_embedded(content, results, depth))

    def _finish(self, file: "_MeasuredFile", name: str, results: Iterator[Result]) -> Iterator[Result]:
        """Pass a file's results on, and remember them. The gaps come last, since they carry the file's digest."""
        hits = []
        gaps: list[Gap] = []
        reported_bytes = 0
        for result in _in_limited_time(file, results):
            if isinstance(result, Progress):  # it counts the file's own size, and not what that unpacks to
                size = min(result.searched_bytes, file.size - reported_bytes)
                reported_bytes += size
                yield Progress(searched_bytes=size)
            elif isinstance(result, Found):
                hits.append(result)
                yield result
            elif result in gaps[-1:]:  # such as for each picture on a page
                continue
            elif len(gaps) < MAX_GAPS:
                gaps.append(result)
            elif len(gaps) == MAX_GAPS:
                gaps.append(Gap(where="", why=TOO_MANY_GAPS))
        gaps = [gap.model_copy(update={"version": file.digest}) for gap in gaps]
        self.known.add(file.digest, name, [*hits, *gaps, Progress(searched_bytes=file.size)])
        yield from gaps
        yield Progress(searched_bytes=file.size - reported_bytes)

    def _read_in_sandbox(
        self, content: ContentSearch, reader_name: str, name: str, copy: IO[bytes]
    ) -> Iterator[Result]:
        is_small = copy.tell() <= IN_MEMORY_BYTES
        copy.seek(0)
        frames = self._sandbox.read(reader_name, name, copy.read() if is_small else copy)
        try:
            yield from AnswerSearch(content, frames).search("")
            self._sandbox.finish()
        except Exception as error:  # whatever the reader answers, it must fail no more than this file
            self._sandbox.close()
            yield Gap(where="", why=FAILURES.get(type(error), CRASHED))
            copy.seek(0)
            yield from self._matcher.search("", chunks_of(copy))

    def _with_embedded(self, content: ContentSearch, results: Iterator[Result], depth: int = 0) -> Iterator[Result]:
        """Yield the results, and then those of the files that were seen as base64 on the way."""
        yield from results
        yield from content.embedded.gaps.values()
        for embedded in content.embedded.files:
            if depth >= MAX_EMBEDDED_DEPTH:
                yield Gap(where=embedded.where, why=TOO_MUCH)
                continue
            for result in self._search_new_file("", [embedded.content], depth + 1):
                yield WORKING if isinstance(result, Progress) else self._placed(result, embedded.where, path="")

    def _placed(self, result: Result, container: str, *, path: str) -> Result:
        if isinstance(result, Progress):
            return result
        where = well_formed(inside(result.where, container))
        return result.model_copy(
            update={"where": self._secrets.mask_text(where), "path": self._secrets.mask_text(well_formed(path))}
        )


class _MeasuredFile:
    """A file's chunks, which are counted and hashed as they are read."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.size = 0
        self._chunks = iter(chunks)
        self._hash = hashlib.sha256()

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            self.size += len(chunk)
            self._hash.update(chunk)
            yield chunk

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()


def _in_limited_time(file: _MeasuredFile, results: Iterator[Result]) -> Iterator[Result]:
    """Give up on a file that would hold up the trace, such as one that is nothing but near misses of a value."""
    seconds = 0.0
    began = time.monotonic()
    for result in results:
        seconds += time.monotonic() - began  # the time that the caller takes doesn't count
        yield result
        if seconds > MAX_SECONDS + MORE_SECONDS_PER_GIB * file.size / 2**30:
            yield from (WORKING for _ in file)  # its digest needs the rest
            yield Gap(where="", why=TOO_SLOW)
            return
        began = time.monotonic()


def _copy(chunks: Iterator[bytes], copy: IO[bytes]) -> Iterator[Progress]:
    """A reader needs to seek. Past IN_MEMORY_BYTES the copy goes to a file that has no name."""
    allowance = WriteBudget()
    for chunk in chunks:
        if copy.tell() + len(chunk) > IN_MEMORY_BYTES:
            allowance.spend(len(chunk))
            yield WORKING
        copy.write(chunk)
