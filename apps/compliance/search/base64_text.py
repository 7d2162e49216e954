"""Finding and decoding the stretches of base64 in a text."""

import binascii
import re
import string
from collections.abc import Iterator
from typing import NamedTuple

from apps.compliance.search.excerpts import CUT, SEPARATOR, marked

INDENTATION = re.compile(rb"\n[ \t]+")
ALPHABET = (string.ascii_letters + string.digits + "+/-_").encode()
# This table translates each byte of that alphabet to "y" and any other to "n", so that `find` can locate stretches.
IS_BASE64 = bytes(ord("y" if byte in ALPHABET else "n") for byte in range(256))
FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
ZEROS = b"A" * 6  # decodes to SEPARATOR, wherever in a group it starts
CUT_ESCAPE_BYTES = 8  # what a cut may leave of an escape


class _Stretch(NamedTuple):
    encoded: bytes
    cut_before: bool = False
    cut_after: bool = False

    def decoded(self, shift: int) -> bytes:
        encoded = self.encoded[shift:].translate(FROM_URL_SAFE)
        data = binascii.a2b_base64(encoded + b"A" * (-len(encoded) % 4))
        return marked(data.rstrip(SEPARATOR), cut_before=self.cut_before, cut_after=self.cut_after)


def decodings(data: bytes, shortest: int, seen: set[bytes]) -> Iterator[bytes]:
    """Decode the base64 that can hold `shortest` bytes and is not yet in `seen`.

    It is decoded four ways, since it can start anywhere in a group of four characters.
    """
    long_enough = b"y" * (shortest * 4 // 3)
    pieces = data.split(CUT)
    stretches = []
    new = []
    for index, piece in enumerate(pieces):
        if b"\n" in piece or b"\r" in piece:
            piece = INDENTATION.sub(b"", piece).replace(b"\n", b"").replace(b"\r", b"")
        found = _stretches_in(piece, long_enough)
        if not found:
            continue
        cut_before = index > 0 and found[0] in piece[: len(found[0]) + CUT_ESCAPE_BYTES]
        cut_after = index < len(pieces) - 1 and found[-1] in piece[-len(found[-1]) - CUT_ESCAPE_BYTES :]
        if cut_before:
            first = found.pop(0)
            stretches.append(_Stretch(first, cut_before=True, cut_after=cut_after and not found))
        if cut_after and found:
            stretches.append(_Stretch(found.pop(), cut_after=True))
        new += [stretch for stretch in dict.fromkeys(found) if stretch not in seen]
    if new:
        seen.update(new)
        stretches.append(_Stretch(ZEROS.join(new)))
    if stretches:
        for shift in range(4):
            yield SEPARATOR.join(stretch.decoded(shift) for stretch in stretches)


def _stretches_in(data: bytes, long_enough: bytes) -> list[bytes]:
    find = (data.translate(IS_BASE64) + b"n").find
    stretches = []
    end = 0
    while (start := find(long_enough, end)) >= 0:
        end = find(b"n", start)
        stretches.append(data[start:end])
    return stretches
