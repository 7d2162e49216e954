"""Undoing the encodings that can hide a value from a search: escapes, base64 and other character sets.

A reading is one text that some bytes may stand for. Every searched byte passes through here, so only the parts that
look encoded are decoded.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import re2

from apps.compliance.search import base64_text
from apps.compliance.search.escapes import (
    ESCAPES,
    MAX_NESTED_ESCAPES,
    NOT_OF_MAIL,
    OF_MAIL,
    fully_unescaped,
    kinds_in,
    unescape,
)
from apps.compliance.search.excerpts import CUT, SEPARATOR, excerpt, merged
from apps.compliance.search.legacy_text import LegacyEncodings, is_binary, is_short_text, is_utf8
from apps.compliance.search.screening import bytewise_options
from apps.compliance.search.wide_text import UnmarkedUtf16
from apps.core.masking import Secrets

ISO_2022_KANJI = re.compile(rb"\x1b\$(?:[@B]|\(D)(?:(?:[!-~]{2}){1,8}\x1b|[!-~]{16})")
TEXT_CHAR = rb"[\t-\r\x1b -~]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
MIN_TEXT_CHARS = 6  # random bytes have so many shorter runs of text that picking them out saves nothing
AROUND_TEXT_BYTES = 12


class Reading(NamedTuple):
    form: str  # how it was encoded, or ""
    data: bytes
    codec: str = "utf-8"  # or one that has a byte for each character
    is_guess: bool = False  # whether it is one of several encodings that the same bytes may be in


class Decoder:
    def __init__(self, values: Sequence[str], secrets: Secrets, *, has_names: bool, shortest: int, reach: int) -> None:
        """Prepare for values that have at least `shortest` characters, and with their context `reach` bytes at most."""
        self._secrets = secrets
        self._shortest = shortest
        self._reach = reach
        self._legacy = LegacyEncodings(values, has_names=has_names)
        self._utf16 = UnmarkedUtf16(values, secrets, reach)
        self._text_run = re2.compile(b"(?:%s){%d,}" % (TEXT_CHAR, min(shortest, len(CUT))), bytewise_options())

    def readings(self, data: bytes) -> Iterator[Reading]:
        yield from self._in_each_encoding("", data)
        has_escapes = False
        for unescaped in self._unescape_repeatedly(data):
            has_escapes = True
            yield from self._in_each_encoding("escaped", unescaped)
        for decoded in self._base64_in_escaped(data) if has_escapes else self._base64_in(data):
            yield from self._in_each_encoding("base64", decoded)
            for unescaped in self._unescape_repeatedly(decoded):
                yield from self._in_each_encoding("base64", unescaped)

    def _base64_in(self, data: bytes) -> list[bytes]:
        return list(base64_text.decodings(data, self._shortest))

    def _base64_in_escaped(self, data: bytes) -> list[bytes]:
        """Escapes break base64 into pieces. But its padding looks like mail's soft line break, so both are tried."""
        as_mail = []
        if kinds_in(data, [OF_MAIL]):
            as_mail = self._base64_in(fully_unescaped(self._around_escapes(data, [OF_MAIL])))
            if any(self._secrets.mask(decoded) != decoded for decoded in as_mail):
                return self._base64_in(fully_unescaped(data))  # the pieces of a secret would not be masked
        return self._base64_in(fully_unescaped(data, NOT_OF_MAIL)) + as_mail

    def _in_each_encoding(self, form: str, data: bytes) -> Iterator[Reading]:
        if is_utf8(data):
            yield Reading(form, data)
        elif is_binary(data) or (form == "base64" and not is_short_text(data)):
            yield Reading(form, self._text_in_binary(data))
            for text in self._legacy.in_binary(data, is_decoded=bool(form)):
                yield Reading(form or text.name, text.data, text.codec, is_guess=True)
        else:
            yield Reading(form, data)
            for text in self._legacy.in_text(data):
                yield Reading(form or text.name, text.data, text.codec, is_guess=True)
        # The bytes of these can all be ASCII.
        if b"\x1b" in data and ISO_2022_KANJI.search(data):
            yield Reading(form or "ISO-2022-JP", data.decode("iso2022_jp_ext", errors="replace").encode())
        for wide in self._utf16.texts(data):
            yield Reading(form or "UTF-16", wide)
            for unescaped in self._unescape_repeatedly(wide):
                yield Reading(form or "UTF-16", unescaped)

    def _text_in_binary(self, data: bytes) -> bytes:
        """Return the runs of text that are long enough to hold a value, with the bytes beside them."""
        if self._shortest < MIN_TEXT_CHARS:
            return data
        runs = self._text_run.finditer(data)
        spans = merged((run.start() - AROUND_TEXT_BYTES, run.end() + AROUND_TEXT_BYTES) for run in runs)
        return SEPARATOR.join(data[start:end] for start, end in spans)

    def _unescape_repeatedly(self, data: bytes) -> Iterator[bytes]:
        for _ in range(MAX_NESTED_ESCAPES):
            kinds = kinds_in(data)
            if not kinds:
                break
            data = unescape(self._around_escapes(data, kinds), kinds)
            yield data

    def _around_escapes(self, data: bytes, kinds: Sequence[bytes]) -> bytes:
        """Return only the parts of the data that are within reach of an escape."""
        spans = []
        for kind in kinds:
            position = 0
            while escape := ESCAPES[kind].search(data, position):
                position = escape.end() + self._reach  # the escapes up to here are in this span too
                spans.append((escape.start() - self._reach, position + self._reach))
        return SEPARATOR.join(excerpt(data, start, end) for start, end in merged(sorted(spans)))
