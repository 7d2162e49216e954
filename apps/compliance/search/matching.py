"""Finding values in a stream, in any spelling or encoding, in bounded memory.

A stream is cut into windows, and each window is decoded into readings. Each block of a reading is screened for all
patterns at once. Only where one may match is the text looked at closely.
"""

from collections.abc import Iterable, Iterator, Sequence

from apps.compliance.search import legacy_text, wide_text
from apps.compliance.search.decoding import Decoder, Reading
from apps.compliance.search.escapes import fully_unescaped
from apps.compliance.search.excerpts import CUT, char_start, marked
from apps.compliance.search.folded_lines import unfolded
from apps.compliance.search.folding import PlainText, plain_bytes
from apps.compliance.search.hits import Hits
from apps.compliance.search.name_parts import MAX_APART_BYTES, PARTS_APART
from apps.compliance.search.occurrences import CONTEXT_CHARS, Occurrence, ValuePattern
from apps.compliance.search.pattern_index import PatternIndex
from apps.compliance.search.patterns import shortest_spelling
from apps.compliance.search.results import Found, Progress
from apps.core.masking import Secrets

WINDOW_BYTES = 2**20
BLOCK_BYTES = 2**14
MAX_GAP_BYTES = MAX_APART_BYTES  # that a spelling adds between a value's words
MAX_GROWTH = 12  # how many times as long as its UTF-8 a text gets in the longest encodings
MAX_SECRET_BYTES = 512  # of a longer secret, this much is kept in one piece at a window's edge


class Matcher:
    """A search for some values. It sees text with `secrets` masked, so it can neither show nor confirm a secret."""

    def __init__(self, values: Sequence[str], secrets: Secrets) -> None:
        self.values = values
        self._secrets = Secrets(verbatim=secrets.forms | legacy_text.in_each_codec(secrets.forms))
        self._index = PatternIndex(values)
        self._longest_hit = 4 * max(map(len, values)) + MAX_GAP_BYTES
        # So much must be seen on each side of a hit, to show its context and to mask a secret in that.
        longest_secret = max(map(len, secrets.forms), default=0)
        self._margin = CONTEXT_CHARS + min(longest_secret, MAX_SECRET_BYTES)
        reach = self._longest_hit + 2 * self._margin
        self._overlap = reach * MAX_GROWTH
        shortest = min(map(shortest_spelling, values))
        self._decoder = Decoder(values, self._secrets, has_names=self._index.has_names, shortest=shortest, reach=reach)

    def search(self, where: str, chunks: Iterable[bytes]) -> Iterator[Found | Progress]:
        """Yield each value's first hit of each kind, and the progress after each window.

        Hits inside words come last, and only for the values that have no other.
        """
        hits = Hits()
        masked = self._secrets.mask_chunks(wide_text.as_utf8(iter(chunks)))
        for window, new_bytes in self._windows(masked):
            self._search_window(window, hits)
            yield from self._as_found(where, hits.take_whole())
            yield Progress(searched_bytes=new_bytes)
        yield from self._as_found(where, hits.only_inside())

    def search_text(self, where: str, text: str) -> list[Found]:
        """Return the hits that `search` would, for a text that is already decoded."""
        data = text.encode(errors="replace")
        if len(data) > WINDOW_BYTES:
            return [result for result in self.search(where, [data]) if isinstance(result, Found)]
        hits = Hits()
        self._search_window(self._secrets.mask(data), hits)
        return self._as_found(where, [*hits.take_whole(), *hits.only_inside()])

    def occurrences(self, text: str) -> Iterator[Occurrence]:
        """Yield every occurrence in a short text, as it is written. Their places are those in the text."""
        plain_text = PlainText(text)
        for entry in self._index.screen(plain_text.data).candidates:
            yield from entry.pattern.occurrences(plain_text, Reading("", b""), 0, len(text))

    def _as_found(self, where: str, occurrences: list[Occurrence]) -> list[Found]:
        return [occurrence.as_found(self._secrets.mask_text(where)) for occurrence in occurrences]

    def _windows(self, chunks: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
        """Yield windows of the stream, each with its number of new bytes. They overlap, so that none splits a hit."""
        window = bytearray()
        repeated_bytes = 0
        for chunk in chunks:
            for start in range(0, len(chunk), WINDOW_BYTES):
                if len(window) - repeated_bytes >= WINDOW_BYTES:
                    end = char_start(window, len(window) - 1)
                    data = marked(bytes(window[:end]), cut_before=repeated_bytes > 0, cut_after=True)
                    yield data, len(window) - repeated_bytes
                    del window[: char_start(window, end - self._overlap)]
                    repeated_bytes = len(window)
                window += chunk[start : start + WINDOW_BYTES]
        if len(window) > repeated_bytes:
            yield marked(bytes(window), cut_before=repeated_bytes > 0, cut_after=False), len(window) - repeated_bytes

    def _search_window(self, window: bytes, hits: Hits) -> None:
        for reading in self._decoder.readings(window):
            may_be_folded = self._search_reading(reading, hits)
            if may_be_folded and not reading.is_guess and (joined := unfolded(reading.data)):
                for inner in self._decoder.readings(joined):
                    form = inner.form or reading.form or "folded lines"
                    self._search_reading(inner._replace(form=form), hits)

    def _search_reading(self, reading: Reading, hits: Hits) -> bool:
        """Add the reading's hits, and return whether it may have folded lines."""
        may_be_folded = False
        data = reading.data
        for start in range(0, len(data), BLOCK_BYTES):
            block = data
            if len(data) > BLOCK_BYTES:
                block = data[char_start(data, start - 4) : char_start(data, start + BLOCK_BYTES + self._longest_hit)]
            screened = self._index.screen(plain_bytes(block, reading.codec))
            may_be_folded |= screened.may_be_folded
            wanted = {
                entry.pattern: None
                for entry in screened.candidates
                if hits.wants(entry.pattern.value_index, may_be_whole=entry.may_be_whole)
            }
            if wanted:
                self._search_block(reading, start, wanted, hits)
        return may_be_folded

    def _search_block(self, reading: Reading, start: int, patterns: Iterable[ValuePattern], hits: Hits) -> None:
        """Add the hits that start in the block."""
        surroundings = 4 * self._margin + self._longest_hit
        first = max(0, start - surroundings)
        data = reading.data[first : start + BLOCK_BYTES + surroundings]
        if reading.form:  # decoding may have brought a secret to light
            data = self._secrets.mask(data)
        text = PlainText(data.decode(reading.codec, errors="surrogateescape"))
        # A character at either border counts for both blocks.
        begin = len(data[: start - first].decode(reading.codec, errors="surrogateescape")) - 4
        end = len(data[: start - first + BLOCK_BYTES].decode(reading.codec, errors="surrogateescape"))
        has_cut = CUT in data
        # The longest are first, so that a hit inside one of theirs is known as such.
        for pattern in sorted(patterns, key=lambda each: -len(each.value)):
            for occurrence in pattern.occurrences(text, reading, begin, end):
                if has_cut and self._is_near_cut(text.text, occurrence, reading.codec):
                    continue
                if shown := self._without_escaped_secrets(text.text, occurrence):
                    hits.add(shown, is_guess=reading.is_guess)
                if not hits.wants(pattern.value_index, may_be_whole=True):
                    break

    def _without_escaped_secrets(self, text: str, occurrence: Occurrence) -> Occurrence | None:
        """An escape hides a secret from the mask, but leaves most of it legible. Show nothing of such a secret."""
        if not self._secrets.forms:
            return occurrence
        near = text[max(0, occurrence.start - 2 * self._margin) : occurrence.end + 2 * self._margin]
        unescaped = fully_unescaped(near.encode(errors="surrogateescape"))
        masked = self._secrets.mask(unescaped)
        if masked == unescaped:
            return occurrence
        match = occurrence.match.encode(errors="surrogateescape")
        if match in unescaped and match not in masked:
            return None
        if occurrence.spelling == PARTS_APART:  # the secret may be in a field between them
            occurrence = occurrence._replace(match=self.values[occurrence.value_index])
        return occurrence._replace(before="", after="")

    def _is_near_cut(self, text: str, occurrence: Occurrence, codec: str) -> bool:
        """Return whether the hit is too close to a cut to be judged. Nothing beyond a zero byte bears on it."""
        size = self._margin + len(CUT)
        before = text[max(0, occurrence.start - size) : occurrence.start].rpartition("\0")[2]
        after = text[occurrence.end : occurrence.end + size].partition("\0")[0]
        before_bytes = before.encode(codec, errors="surrogateescape")[-size:]
        after_bytes = after.encode(codec, errors="surrogateescape")[:size]
        return CUT in before_bytes or CUT in after_bytes
