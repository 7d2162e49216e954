"""All patterns of a search's values, and which of them may match a text."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from apps.compliance.search.folded_lines import ROUGH_SIGN
from apps.compliance.search.occurrences import ValuePattern
from apps.compliance.search.patterns import Pattern, Shape, patterns_for, patterns_in_other_alphabets
from apps.compliance.search.screening import Screen

LETTER = r"(?:[\xce-\xd1][\x80-\xbf])"  # of Greek or Cyrillic, in UTF-8
GREEK_OR_CYRILLIC = f"{LETTER}{{3}}| {LETTER}+ *{LETTER} "


class Candidate(NamedTuple):
    pattern: ValuePattern
    may_be_whole: bool
    # A name whose parts are apart has two candidates in a row. The surname's counts, if the first name's matches too.
    is_first_name: bool = False
    is_surname: bool = False


class Screened(NamedTuple):
    candidates: list[Candidate]
    may_be_folded: bool


class PatternIndex:
    def __init__(self, values: Sequence[str]) -> None:
        self._values = values
        self._own, rough = _candidates_for(values, patterns_for)
        self._screen = Screen([*rough, GREEK_OR_CYRILLIC, ROUGH_SIGN])
        self.has_names = any(each.pattern.pattern.shape in (Shape.WORD, Shape.NAME) for each in self._own)

    def screen(self, plain: bytes) -> Screened:
        indexes = set(self._screen.matches(plain))
        candidates = _matched(self._own, indexes)
        greek_or_cyrillic = len(self._own)
        sign_of_folding = len(self._own) + 1
        if greek_or_cyrillic in indexes:
            others, screen = self._in_other_alphabets
            candidates += _matched(others, set(screen.matches(plain)))
        return Screened(candidates, may_be_folded=sign_of_folding in indexes)

    @functools.cached_property
    def _in_other_alphabets(self) -> tuple[list[Candidate], Screen]:
        """These are large, and most searches never meet a text that needs them."""
        candidates, rough = _candidates_for(self._values, patterns_in_other_alphabets)
        return candidates, Screen(rough)


def _matched(candidates: list[Candidate], indexes: set[int]) -> list[Candidate]:
    matched = []
    for index in sorted(indexes):
        if index >= len(candidates) or candidates[index].is_first_name:
            continue
        if not candidates[index].is_surname or index - 1 in indexes:
            matched.append(candidates[index])
    return matched


def _candidates_for(
    values: Sequence[str], make_patterns: Callable[[str], Iterable[Pattern]]
) -> tuple[list[Candidate], list[str]]:
    """Return the candidates, and the screen's pattern for each."""
    candidates = []
    rough = []
    for index, value in enumerate(values):
        for pattern in make_patterns(value):
            value_pattern = ValuePattern(index, value, pattern)
            if pattern.apart_surname:
                candidates.append(Candidate(value_pattern, may_be_whole=False, is_first_name=True))
                candidates.append(Candidate(value_pattern, may_be_whole=False, is_surname=True))
                rough += [pattern.rough, pattern.apart_surname.rough]
                continue
            alone = value_pattern.rough_alone
            candidates.append(Candidate(value_pattern, may_be_whole=alone is None))
            rough.append(pattern.rough)
            if alone is not None:
                candidates.append(Candidate(value_pattern, may_be_whole=True))
                rough.append(alone)
    return candidates, rough
