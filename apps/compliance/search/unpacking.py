"""Searching a file, and the archives in it. Whoever made the file may be hostile."""

import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator

from django.conf import settings

from apps.compliance.search import archives
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Gap, Progress, Result
from apps.core.disk import WriteBudget
from apps.core.errors import DiskFull
from apps.core.text import shorten, well_formed

SIGNATURE_BYTES = 512  # enough of a file's start to tell its format
IN_MEMORY_BYTES = 4 * 2**20
MAX_DEPTH = 6
MAX_UNPACKED_BYTES = 8 * 2**30  # from one file
MEMBER_BYTES = 2**14  # what each member counts for at least, which bounds their number
# The formats that we can't search fully: the reason to show, and the pattern of their first bytes
UNREADABLE_FORMATS = {
    "Text in pictures and recordings can't be read": rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF|II\*\0|MM\0\*|ID3|OggS|....ftyp",
    "Text in a PDF is mostly compressed, and only the rest was searched": rb"%PDF-",
    "This kind of compression can't be opened": rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|PAR1",
    "A git pack, which holds a repository's history, can't be opened": rb"PACK\0\0\0",
}


class _UnpackedTooMuch(Exception):
    pass


def search_file(matcher: Matcher, where: str, chunks: Iterable[bytes]) -> Iterator[Result]:
    where = well_formed(where)
    try:
        yield from _Unpacker(matcher).search(where, iter(chunks), depth=0)
    except _UnpackedTooMuch:
        yield Gap(where=where, why="An archive unpacks to too much, and only its start was searched")
    except DiskFull:
        yield Gap(where=where, why="The server's disk has no room to unpack an archive, so search again later")


def search_text(matcher: Matcher, where: str, text: str) -> Iterator[Result]:
    return matcher.search(well_formed(where), [well_formed(text).encode()])


class _Unpacker:
    """The search of one file. All archives in it share one limit on the bytes that they unpack to."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._bytes_left = MAX_UNPACKED_BYTES
        self._disk_allowance = WriteBudget()

    def search(self, where: str, chunks: Iterator[bytes], depth: int) -> Iterator[Result]:
        start = b""
        for chunk in chunks:
            start += chunk
            if len(start) >= SIGNATURE_BYTES:
                break
        whole = itertools.chain([start], chunks)
        if reader := archives.reader_for(start):
            if depth < MAX_DEPTH:
                yield from self._search_archive(where, whole, reader, depth)
                return
            yield Gap(where=where, why="Archives are nested too deeply")
        for why, signature in UNREADABLE_FORMATS.items():
            if re.match(signature, start, re.DOTALL):
                yield Gap(where=where, why=why)
        yield from self._matcher.search(where, whole)

    def _search_archive(
        self, where: str, chunks: Iterator[bytes], reader: archives.ArchiveReader, depth: int
    ) -> Iterator[Result]:
        # A reader needs to seek. Past IN_MEMORY_BYTES the archive goes to a file that has no name.
        with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(settings.DATA.temporary)) as file:
            for chunk in chunks:
                if file.tell() + len(chunk) > IN_MEMORY_BYTES:
                    self._disk_allowance.spend(len(chunk))
                file.write(chunk)
                yield Progress(searched_bytes=0)
            file.seek(0)
            try:
                for member in reader(archives.BoundedFile(file)):
                    yield from self._search_member(where, member, depth)
            except archives.DAMAGE:
                yield Gap(where=where, why="An archive is damaged or has too many files, and was searched in part")
                file.seek(0)
                yield from self._matcher.search(where, archives.read_chunks(file))

    def _search_member(self, archive_name: str, member: archives.Member, depth: int) -> Iterator[Result]:
        self._count_unpacked(MEMBER_BYTES)
        where = archive_name
        if member.name:
            where = f"{shorten(well_formed(member.name), 300)} in {archive_name}"
        yield from search_text(self._matcher, f"The name of {where}", member.name)
        if member.content is None:
            yield Gap(where=where, why="A file in an archive is encrypted, or packed in a rare way")
        else:
            yield from self.search(where, self._counted(member.content), depth + 1)

    def _counted(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._count_unpacked(len(chunk))
            yield chunk

    def _count_unpacked(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _UnpackedTooMuch
