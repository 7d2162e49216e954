"""Reading UTF-16 and UTF-32: a whole stream that has a byte order mark, and UTF-16 wherever it is without one."""

import codecs
import itertools
from collections.abc import Iterator, Sequence

import re2

from apps.compliance.search.excerpts import CUT, SEPARATOR, marked, merged
from apps.compliance.search.folding import plain
from apps.compliance.search.screening import bytewise_options
from apps.core.masking import Secrets

BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
UTF_16 = ("utf-16-le", "utf-16-be")
SAMPLE_BYTES = 256
# In a word of Latin, Greek or Cyrillic letters, every other byte is the same.
LETTERS = rb"(?:[\t-~\xc0-\xff]\x00){2}|(?:[\x01-\x5f]\x04){3}|(?:[\x86-\xce]\x03){3}"


def as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Convert a stream that is marked as UTF-16 or UTF-32, and leave any other as it is."""
    first = b""
    for chunk in chunks:
        first += chunk
        if len(first) >= SAMPLE_BYTES:
            break
    whole = itertools.chain([first], chunks)
    for mark, codec in BYTE_ORDER_MARKS.items():
        if first.startswith(mark) and b"\0" in first:
            return (text.encode() for text in codecs.iterdecode(whole, codec, errors="replace"))
    return whole


class UnmarkedUtf16:
    def __init__(self, values: Sequence[str], secrets: Secrets, reach: int) -> None:
        self._reach = 2 * reach
        # Read in the wrong byte order, a secret loses a character at one end, and could no longer be masked.
        texts = [form.decode(errors="replace") for form in secrets.forms]
        self._secrets = Secrets(verbatim=[text.encode(codec).strip(b"\0") for text in texts for codec in UTF_16])
        # Text in other scripts has no such regular bytes, so the values' first letters are looked for.
        starts = {"".join(value.split())[:2] for value in values}
        starts |= {word[:2] for value in values for word in value.split() if len(word) > 1}
        own = []
        for start in starts:
            if not any(char.isascii() for char in plain(start)):
                own += [start.encode("utf-16-le"), start.encode("utf-16-be")[1:]]
        self._has_other_scripts = bool(own)
        patterns = [LETTERS, *(b"".join(b"\\x%02x" % byte for byte in encoded) for encoded in own)]
        self._pattern = re2.compile(b"|".join(patterns), bytewise_options())

    def texts(self, data: bytes) -> Iterator[bytes]:
        """Yield the parts that are within reach of UTF-16, in UTF-8: in either byte order, from odd and even bytes."""
        if not self._has_other_scripts and not any(byte in data for byte in b"\0\3\4"):
            return
        spans = merged(self._spans(data))
        if spans:
            data = self._secrets.mask(data)
            for codec, parity in itertools.product(UTF_16, (0, 1)):
                yield SEPARATOR.join(_decode(data, start, end, codec, parity) for start, end in spans)

    def _spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        position = 0
        while position < len(data) and (match := self._pattern.search(data, position)):
            position = match.start() + self._reach
            yield match.start() - self._reach, position + self._reach


def _decode(data: bytes, start: int, end: int, codec: str, parity: int) -> bytes:
    pieces = data[start:end].split(CUT)
    text = CUT.join(piece[parity:].decode(codec, errors="replace").encode() for piece in pieces)
    return marked(text, cut_before=start > 0, cut_after=end < len(data))
