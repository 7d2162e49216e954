"""Finding and decoding the stretches of base64 in a text."""

import binascii
import string
from collections.abc import Iterator
from typing import NamedTuple

from apps.compliance.search.excerpts import CUT, SEPARATOR, marked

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


def decodings(data: bytes, shortest: int) -> Iterator[bytes]:
    """Decode the base64 that can hold `shortest` bytes.

    It is decoded four ways, since it can start anywhere in a group of four characters.
    """
    long_enough = b"y" * (shortest * 4 // 3)
    pieces = data.split(CUT)
    stretches = []
    uncut = []
    for index, piece in enumerate(pieces):
        piece = b"".join(map(bytes.lstrip, piece.splitlines()))  # base64 is wrapped and indented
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
        uncut += found
    if uncut:
        stretches.append(_Stretch(ZEROS.join(dict.fromkeys(uncut))))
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
