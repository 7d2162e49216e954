"""Finding values in a stream, in any letter case, Unicode form or encoding, in bounded memory."""

import codecs
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import re2

from apps.compliance.search.decoding import SEPARATOR, Decoder
from apps.compliance.search.results import Found, Progress
from apps.core.masking import Secrets

CONTEXT_CHARS = 60
WINDOW_BYTES = 2**20
MAX_BYTES_PER_CHAR = 24  # in the longest encodings
BLOCK_CHARS = 1024
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def fold(text: str) -> str:
    """Return the form in which texts are compared, which ignores letter case and Unicode form."""
    if text.isascii():
        return text.lower()
    # Turkish has a dotless i and a dotted capital one.
    return unicodedata.normalize("NFKD", text).casefold().replace("\u0131", "i").replace("\u0307", "")


class Matcher:
    """A search for some values. It sees text with `secrets` masked, so it can neither show nor confirm a secret."""

    def __init__(self, values: Sequence[str], secrets: Secrets) -> None:
        self.values = values
        self._secrets = secrets
        self._patterns = [(pattern, value) for value in values for pattern in _patterns_for(value)]
        self._pattern_set = _compile_set(pattern for pattern, _ in self._patterns)
        longest = max(len(fold(value)) for value in values)
        self._overlap = longest * MAX_BYTES_PER_CHAR + CONTEXT_CHARS
        self._decoder = Decoder(
            shortest=min(len(value) for value in values),
            reach=4 * longest + CONTEXT_CHARS,
            is_ascii=all(value.isascii() for value in values),
        )

    def search(self, where: str, chunks: Iterable[bytes]) -> Iterator[Found | Progress]:
        """Yield the first hit of each value, and the progress after each window."""
        found_values: set[str] = set()
        masked = self._secrets.mask_chunks(_as_utf8(iter(chunks)))
        for window, new_bytes in self._windows(masked):
            for form, text in self._decoder.readings(window):
                folded = fold(text)
                for pattern, value in self._patterns_in(folded):
                    if value in found_values:
                        continue
                    if match := re.search(pattern, folded):
                        found_values.add(value)
                        found = self._with_context(where, form, text, match)
                        found.value_index = self.values.index(value)
                        yield found
            yield Progress(searched_bytes=new_bytes)

    def search_text(self, where: str, text: str) -> list[Found]:
        """Return the hits in a text that is already decoded."""
        results = self.search(where, [text.encode(errors="replace")])
        return [result for result in results if isinstance(result, Found)]

    def _patterns_in(self, folded: str) -> list[tuple[str, str]]:
        """Return the patterns that match, with their values. RE2 tries them all in one pass, but doesn't say where."""
        indexes = self._pattern_set.Match(folded.encode()) or ()
        return [self._patterns[index] for index in sorted(indexes)]

    def _windows(self, chunks: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
        """Yield windows of the stream, each with its number of new bytes. They overlap, so that none splits a hit."""
        window = bytearray()
        repeated_bytes = 0
        for chunk in chunks:
            for start in range(0, len(chunk), WINDOW_BYTES):
                window += chunk[start : start + WINDOW_BYTES]
                if len(window) >= WINDOW_BYTES:
                    yield bytes(window), len(window) - repeated_bytes
                    del window[: -self._overlap]
                    repeated_bytes = len(window)
        if len(window) > repeated_bytes:
            yield bytes(window), len(window) - repeated_bytes

    def _with_context(self, where: str, form: str, text: str, folded_match: re.Match[str]) -> Found:
        """Return the hit as it is written in `text`, with what surrounds it on its line."""
        start = _unfolded_index(text, folded_match.start())
        end = _unfolded_index(text, folded_match.end() - 1) + 1
        before = text[max(0, start - CONTEXT_CHARS) : start]
        after = text[end : end + CONTEXT_CHARS]
        for boundary in (SEPARATOR, "\n"):
            before = before.split(boundary)[-1]
            after = after.split(boundary)[0]
        return Found(where=self._secrets.mask_text(where), before=before, match=text[start:end], after=after, form=form)


def _patterns_for(value: str) -> list[str]:
    """Return patterns for the value that both RE2 and `re` understand."""
    # A space may have become a line break, or a form's plus.
    with_any_spacing = r"(?:\s+|\+)".join(_literal(word) for word in value.split())
    # UTF-16 has a zero byte for each letter.
    as_utf16 = _literal("\0".join(unicodedata.normalize("NFC", value)))
    return [with_any_spacing, as_utf16]


def _literal(text: str) -> str:
    return re.sub(r"[^\w\x80-\U0010ffff]", lambda char: f"\\x{ord(char[0]):02x}", fold(text))


def _compile_set(patterns: Iterable[str]) -> re2.Set:
    options = re2.Options()
    options.max_mem = 64 * 2**20
    pattern_set = re2.Set.SearchSet(options)
    for pattern in patterns:
        pattern_set.Add(pattern)
    pattern_set.Compile()
    return pattern_set


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Convert a stream that is marked as UTF-16, and leave any other as it is."""
    first = next(chunks, b"")
    whole = itertools.chain([first], chunks)
    if first.startswith(UTF16_MARKS) and b"\0" in first:
        return (text.encode() for text in codecs.iterdecode(whole, "utf-16", errors="replace"))
    return whole


def _unfolded_index(text: str, folded_index: int) -> int:
    """Return the index in `text` of the character whose folded form covers `folded_index`."""
    index = 0
    remaining = folded_index
    for step in (BLOCK_CHARS, 1):
        while index < len(text):
            folded_length = len(fold(text[index : index + step]))
            if folded_length > remaining:
                break
            index += step
            remaining -= folded_length
    return index
