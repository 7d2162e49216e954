"""Looking closely at a text in which a pattern may match: where it does, and what kind of hit each match is."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

import re2

from apps.compliance.search import legacy_text
from apps.compliance.search.decoding import Reading
from apps.compliance.search.folding import PlainText
from apps.compliance.search.name_parts import PARTS_APART, Span, pairs_in_one_record
from apps.compliance.search.neighbours import LONGER_WORD, is_in_list_of_names, may_be_misread, why_not_whole
from apps.compliance.search.patterns import UNSPACED, WITH_MIDDLE_NAME, Pattern, Shape
from apps.compliance.search.phone_numbers import is_other_data
from apps.compliance.search.results import Found, MatchKind
from apps.compliance.search.screening import bytewise_options
from apps.compliance.search.spellings import OTHER_ACCENTS, has_clashing_accents, how_spelled
from apps.core.text import well_formed

CONTEXT_CHARS = 60
NO_DECIMALS = re.compile(r"\.00?(?![\d]|\.\d)")  # as a spreadsheet adds to a whole number
LONG_NUMBER = re.compile(rb"\d{40,}")
NOT_MIDDLE_NAMES = {"and", "or", "und", "oder", "et", "vs", "to", "mr", "mrs", "ms", "dr", "herr", "frau"}
NOT_ALPHANUMERIC = "[^a-zA-Z0-9]"


class Occurrence(NamedTuple):
    value_index: int
    start: int
    end: int
    before: str
    match: str
    after: str
    form: str
    kind: MatchKind
    spelling: str

    def as_found(self, where: str) -> Found:
        """Return the hit with what surrounds it on its line."""
        return Found(
            where=where,
            before=well_formed(self.before.rpartition("\n")[2]),
            match=well_formed(self.match),
            after=well_formed(self.after.partition("\n")[0]),
            form=self.form,
            kind=self.kind,
            spelling=self.spelling,
            value_index=self.value_index,
        )


class ValuePattern:
    """One pattern of one value."""

    def __init__(self, value_index: int, value: str, pattern: Pattern) -> None:
        self.value_index = value_index
        self.value = value
        self.pattern = pattern
        # A short value is inside other words all the time. This lets the screen pass over those, once one is known.
        self.rough_alone = None
        if pattern.shape in (Shape.WORD, Shape.OTHER) and not UNSPACED.search(value):
            before = NOT_ALPHANUMERIC if value[0].isalnum() else ""
            after = NOT_ALPHANUMERIC if value[-1].isalnum() else ""
            self.rough_alone = before + pattern.rough + after

    @functools.cached_property
    def _precise(self) -> re2._Regexp:
        return _compiled(self.pattern.precise)

    @functools.cached_property
    def _apart_surname(self) -> re2._Regexp:
        assert self.pattern.apart_surname
        return _compiled(self.pattern.apart_surname.precise)

    def occurrences(self, text: PlainText, reading: Reading, begin: int, end: int) -> Iterator[Occurrence]:
        """Yield the occurrences that start from `begin` up to `end`."""
        spans = _spans(self._precise, text.data)
        if self.pattern.apart_surname:
            spans = pairs_in_one_record(text.data, spans, _spans(self._apart_surname, text.data))
        for span in spans:
            start, stop = text.span(*span)
            if start > end:
                break
            if start >= begin and (occurrence := self._judge(text.text, start, stop, reading)):
                yield occurrence

    def _judge(self, text: str, start: int, end: int, reading: Reading) -> Occurrence | None:
        shape = self.pattern.shape
        if WITH_MIDDLE_NAME in self.pattern.changes and not _has_middle_name(text[start:end]):
            return None
        why_not = ""
        if phone := self.pattern.phone:
            prefix_length = phone.prefix_length(text[max(0, start - CONTEXT_CHARS) : start], text[start:end])
            if prefix_length is None:
                why_not = "part of another number"
            start -= prefix_length or 0
        if text[start:end].lstrip("+").isdigit() and (decimals := NO_DECIMALS.match(text, end)):
            end = decimals.end()
        elif shape is Shape.NAME and self.value.endswith(".") and text.startswith(".", end):
            end += 1
        before = text[max(0, start - CONTEXT_CHARS) : start].rpartition("\0")[2]
        written = text[start:end]
        after = text[end : end + CONTEXT_CHARS].partition("\0")[0]
        spelling = how_spelled(written, self.value, self.pattern)
        if has_clashing_accents(written, self.value):
            return None
        if reading.is_guess and not _is_trustworthy(before, written, after, spelling):
            return None
        if phone and spelling and is_other_data(written):
            why_not = "in a date, a decimal or a list of numbers"
        if (reading.is_guess or reading.form == "UTF-16") and may_be_misread(before, written, after):
            why_not = "in a guessed encoding, perhaps by chance"
        if self.pattern.apart_surname:
            why_not = PARTS_APART  # they may be two people's
        if self.pattern.is_first_name_first and is_in_list_of_names(written, after):
            why_not = "made of parts of two names"
        why_not = why_not or why_not_whole(before, written, after, shape, reading.form)
        kind = MatchKind.SPELLING if spelling else MatchKind.EXACT
        if why_not:
            kind = MatchKind.INSIDE_WORD
            spelling = "" if why_not == LONGER_WORD else why_not  # the kind says that much
        return Occurrence(self.value_index, start, end, before, written, after, reading.form, kind, spelling)


def _compiled(pattern: str) -> re2._Regexp:
    options = bytewise_options()
    options.longest_match = True
    return re2.compile(pattern.encode(), options)


def _spans(pattern: re2._Regexp, data: bytes) -> Iterator[Span]:
    """Yield where each match starts and ends, also those that overlap."""
    position = 0
    while (match := pattern.search(data, position)) and match.start() < match.end():
        yield match.start(), match.end()
        position = match.start() + 1
        if digits := LONG_NUMBER.match(data, position):  # any more hits in it would be inside it too
            position = digits.end()


def _has_middle_name(written: str) -> bool:
    """In "Zoë and Müller" there is none."""
    words = written.split()
    if words[1].endswith("."):
        return True
    is_capitalised = all(word[0].isupper() for word in words)
    return is_capitalised and words[1].lower() not in NOT_MIDDLE_NAMES


def _is_trustworthy(before: str, written: str, after: str, spelling: str) -> bool:
    """Return whether to keep a hit from an encoding that is only a guess. One in ASCII was judged without the guess."""
    if written.isascii() or OTHER_ACCENTS in spelling:
        return False
    return not spelling or legacy_text.is_plausible(written, before + written + after)
