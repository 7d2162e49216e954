"""Finding files that a text holds as base64, such as a picture in a notebook or a PDF in a JSON reply.

Text can also hold data in ways that no reader undoes, such as a PGP message. Those are only listed.
"""

import binascii
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import re2

from apps.compliance.search.results import Gap

MAX_BYTES = 32 * 2**20  # of all that is taken from one file
SCAN_BYTES = 2**20
TOO_MUCH = "There is too much base64 to read it all"
# How the formats that hide their text start, in base64
STARTS = {
    "a picture": ("iVBORw0KGg", "/9j/", "R0lGOD", "UklGR", "SUkqA", "TU0AK"),
    "a PDF": ("JVBERi0",),
    "an archive": ("UEsDB", "H4sI", "QlpoO", "/Td6WF", "N3q8ryc", "KLUv/", "UmFyIR"),
    "a document": ("0M8R4KGx", "e1xydGY"),
    "a database": ("U1FMaXRlIGZvcm1hd", "UEFSMR"),
}
ANY_START = "|".join(start for starts in STARTS.values() for start in starts)
CHAR = r"[A-Za-z0-9+/_-]"
MIN_CHARS = 24  # after the start
LOOKAHEAD_BYTES = 300
# What starts encrypted or uuencoded data, with the first of that data, so that a mere mention doesn't count
UNREADABLE = "|".join(
    [
        rf"-----BEGIN (?:PGP MESSAGE|AGE ENCRYPTED FILE|PKCS7)-----[^-]{{0,100}}{CHAR}{{40}}",
        r"\$ANSIBLE_VAULT;[^\n]{0,60}\n\s{0,40}[0-9a-f]{40}",
        r"begin [0-7]{3} [^\n]{1,100}\nM[ -`]{60}",
    ]
)
_OPTIONS = re2.Options()
_OPTIONS.encoding = re2.Options.Encoding.LATIN1
START = re2.compile(f"(?:;base64,|{ANY_START}){CHAR}{{{MIN_CHARS}}}|({UNREADABLE})".encode(), _OPTIONS)
# What may come before a start: anything but more base64. A line break may be written as an escape.
BEFORE = re.compile(rb"(?:[^A-Za-z0-9+/_-]|\\[nrt])\Z")
LINE_BREAK = r"(?:\r?\n|(?:\\r)?\\n)[ \t]*"
# A line that is too short to have been wrapped is the last. JSON may escape a slash.
STRETCH = re.compile(
    rf"(?:{CHAR}{{40,}}+{LINE_BREAK}|{CHAR}*+\\/|{CHAR}++{LINE_BREAK}(?={CHAR}{{40}}))*+{CHAR}*+".encode()
)
NOT_CONTENT = re.compile(rf"{LINE_BREAK}|\\".encode())
FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class EmbeddedFile(NamedTuple):
    where: str
    content: bytes


class EmbeddedFiles:
    """The files that were seen in one file's text, kept until they can be read."""

    def __init__(self) -> None:
        self.files: list[EmbeddedFile] = []
        self.gaps: dict[str, Gap] = {}  # one for each place
        self._bytes_left = MAX_BYTES

    def watch(self, where: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass the chunks on, and take the files that are in them."""
        pending = bytearray(b"\n")
        new_bytes = 0
        for chunk in chunks:
            yield chunk
            pending += chunk
            new_bytes += len(chunk)
            if new_bytes >= max(SCAN_BYTES, len(pending) // 2):  # a long stretch isn't scanned again for each chunk
                is_over_limit = len(pending) > 2 * MAX_BYTES
                del pending[: self._take(where, bytes(pending), is_end=is_over_limit)]
                new_bytes = 0
        self._take(where, bytes(pending), is_end=True)

    def look_at(self, where: str, data: bytes) -> None:
        self._take(where, b"\n" + data, is_end=True)

    def _take(self, where: str, data: bytes, *, is_end: bool) -> int:
        """Take the files that end in `data`, and return how much of it is no longer needed."""
        position = 1
        while found := START.search(data, position):
            start = found.start()
            if found[1]:
                self.gaps[where] = Gap(where=where, why="Some of a text is encrypted, or encoded in a rare way")
                position = found.end()
                continue
            if data.startswith(b";", start):
                start += len(";base64,")
            elif not BEFORE.search(data[max(0, start - 2) : start]):
                position = start + 1
                continue
            stretch = STRETCH.match(data, start)
            assert stretch
            if not is_end and stretch.end() > len(data) - LOOKAHEAD_BYTES:  # more of it may follow
                return max(0, found.start() - 2)
            self._add(where, stretch[0])
            position = stretch.end()
        return max(position - 1, len(data) - LOOKAHEAD_BYTES)

    def _add(self, where: str, stretch: bytes) -> None:
        what = _description_of(stretch)
        where = f"{what} in base64 in {where}" if where else f"{what} in base64"
        if self._bytes_left < 0:  # the first that didn't fit stands for the rest
            return
        encoded = NOT_CONTENT.sub(b"", stretch).translate(FROM_URL_SAFE)
        self._bytes_left -= len(encoded) * 3 // 4
        if self._bytes_left < 0:
            self.gaps[where] = Gap(where=where, why=TOO_MUCH)
            return
        if len(encoded) % 4 == 1:  # it was cut short, and one character is no byte
            encoded = encoded[:-1]
        self.files.append(EmbeddedFile(where, binascii.a2b_base64(encoded + b"==")))


def _description_of(stretch: bytes) -> str:
    first_chars = stretch[:MIN_CHARS].decode()
    return next((what for what, starts in STARTS.items() if first_chars.startswith(starts)), "a file")
