"""What one search has found so far, and so what it still looks for."""

from apps.compliance.search.occurrences import Occurrence
from apps.compliance.search.results import MatchKind

# Once a value is found whole, its other kind of hit only adds detail. So it is looked for among this many more.
MAX_LATER_OCCURRENCES = 20
MAX_COVERED_OCCURRENCES = 200  # after so many, one is kept, so that the search for its value can end


class Hits:
    def __init__(self) -> None:
        self._kinds: dict[int, set[MatchKind]] = {}  # of each value's whole hits
        self._later: dict[int, int] = {}
        self._new: list[Occurrence] = []
        self._guessed: dict[int, Occurrence] = {}
        self._inside: dict[int, Occurrence] = {}
        self._whole_texts: dict[str, int] = {}  # with the index of each one's value
        self._covered: dict[int, int] = {}

    def wants(self, value_index: int, *, may_be_whole: bool) -> bool:
        if value_index in self._later:
            return may_be_whole and self._later[value_index] < MAX_LATER_OCCURRENCES
        return may_be_whole or value_index not in self._inside

    def add(self, occurrence: Occurrence, *, is_guess: bool) -> None:
        index = occurrence.value_index
        if index in self._later:
            self._later[index] += 1
        if occurrence.kind is MatchKind.INSIDE_WORD:
            self._inside.setdefault(index, occurrence)
            return
        if self._covered.get(index, 0) < MAX_COVERED_OCCURRENCES and self._is_covered(occurrence):
            self._covered[index] = self._covered.get(index, 0) + 1
            return
        self._whole_texts[occurrence.match] = index
        self._later.setdefault(index, 0)
        kinds = self._kinds.setdefault(index, set())
        if occurrence.kind in kinds:
            return
        if is_guess:
            # Several codecs read the same bytes. One that gives the value to the letter is the right one.
            earlier = self._guessed.get(index)
            if earlier and occurrence.kind is MatchKind.SPELLING:
                return
            if earlier and earlier in self._new:
                self._new.remove(earlier)
            self._guessed[index] = occurrence
        kinds.add(occurrence.kind)
        self._new.append(occurrence)

    def _is_covered(self, occurrence: Occurrence) -> bool:
        """Return whether a new hit is only a part of what another value's whole hit shows, as a name in an address."""
        if occurrence.kind in self._kinds.get(occurrence.value_index, ()):
            return False
        match = occurrence.match
        for text in [text for text in self._whole_texts if match in text]:
            if text == match or self._whole_texts[text] == occurrence.value_index:
                continue
            head, _, tail = text.partition(match)
            if occurrence.before.endswith(head) and occurrence.after.startswith(tail):
                return True
        return False

    def take_whole(self) -> list[Occurrence]:
        """Return the whole hits that were added since the last call."""
        new = sorted(self._new, key=lambda occurrence: occurrence.value_index)
        self._new = []
        return new

    def only_inside(self) -> list[Occurrence]:
        return [occurrence for index, occurrence in self._inside.items() if index not in self._kinds]
