"""Finding values in a stream, in any letter case, Unicode form or encoding, in bounded memory."""

import codecs
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import re2

from apps.compliance.search.decoding import APART, Decoder
from apps.compliance.search.results import Found, Progress
from apps.core.masking import Secrets

CONTEXT_CHARS = 60
WINDOW_BYTES = 2**20
BYTES_FOR_A_CHAR = 24  # at most, in the wordiest encodings
BLOCK_CHARS = 1024


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    # Turkish has a dotless i and a dotted capital one.
    return unicodedata.normalize("NFKD", text).casefold().replace("\u0131", "i").replace("\u0307", "")


class Matcher:
    def __init__(self, values: Sequence[str], secrets: Secrets) -> None:
        """It sees text with `secrets` masked, so it can neither show nor confirm one."""
        self.values, self._secrets = values, secrets
        self._needles = [(pattern, value) for value in values for pattern in _patterns(value)]
        options = re2.Options()
        options.max_mem = 64 * 2**20
        self._set = re2.Set.SearchSet(options)
        for needle, _ in self._needles:
            self._set.Add(needle)
        self._set.Compile()
        longest, is_ascii = max(len(fold(value)) for value in values), all(map(str.isascii, values))
        self._overlap = longest * BYTES_FOR_A_CHAR + CONTEXT_CHARS
        self._decoder = Decoder(shortest=min(map(len, values)), reach=4 * longest + CONTEXT_CHARS, is_ascii=is_ascii)

    def search(self, where: str, chunks: Iterable[bytes]) -> Iterator[Found | Progress]:
        """Each value's first hit."""
        seen: set[str] = set()
        for window, new_bytes in self._windows(self._secrets.mask_chunks(_as_utf8(iter(chunks)))):
            for form, text in self._decoder.readings(window):
                folded = fold(text)
                for needle, value in (self._needles[each] for each in sorted(self._set.Match(folded.encode()) or ())):
                    if value not in seen and (found := re.search(needle, folded)):
                        seen.add(value)
                        yield self._in_context(where, form, text, found.start(), len(found[0]))
            yield Progress(searched_bytes=new_bytes)

    def _windows(self, chunks: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
        window, kept = bytearray(), 0
        for chunk in chunks:
            for start in range(0, len(chunk), WINDOW_BYTES):
                window += chunk[start : start + WINDOW_BYTES]
                if len(window) >= WINDOW_BYTES:
                    yield bytes(window), len(window) - kept
                    del window[: -self._overlap]
                    kept = len(window)
        if len(window) > kept:
            yield bytes(window), len(window) - kept

    def _in_context(self, where: str, form: str, text: str, at: int, length: int) -> Found:
        start, end = _unfolded(text, at), _unfolded(text, at + length - 1) + 1
        before = text[max(0, start - CONTEXT_CHARS) : start].rpartition(APART)[2].rpartition("\n")[2]
        after = text[end : end + CONTEXT_CHARS].partition(APART)[0].partition("\n")[0]
        return Found(where=self._secrets.mask_text(where), before=before, match=text[start:end], after=after, form=form)


def _patterns(value: str) -> list[str]:
    """For both RE2 and `re`. A space may be a line break, or a form's plus. UTF-16 has a zero byte for each letter."""

    def literal(text: str) -> str:
        return re.sub(r"[^\w\x80-\U0010ffff]", lambda char: f"\\x{ord(char[0]):02x}", fold(text))

    letters = unicodedata.normalize("NFC", value)
    return [r"(?:\s+|\+)".join(map(literal, value.split())), literal("\0".join(letters))]


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    whole = itertools.chain([first := next(chunks, b"")], chunks)
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and b"\0" in first:
        return (text.encode() for text in codecs.iterdecode(whole, "utf-16", errors="replace"))
    return whole


def _unfolded(text: str, folded_index: int) -> int:
    """The place of the character whose folded form covers that index."""
    index = 0
    for step in (BLOCK_CHARS, 1):
        while index < len(text) and (length := len(fold(text[index : index + step]))) <= folded_index:
            index, folded_index = index + step, folded_index - length
    return index
