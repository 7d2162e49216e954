"""What one search has found so far, and so what it still looks for."""

from apps.compliance.search.occurrences import Occurrence
from apps.compliance.search.results import MatchKind

# Once a value is found whole, its other kind of hit only adds detail. So it is looked for among this many more.
MAX_LATER_OCCURRENCES = 20


class Hits:
    def __init__(self) -> None:
        self._kinds: dict[int, set[MatchKind]] = {}  # of each value's whole hits
        self._later: dict[int, int] = {}
        self._new: list[Occurrence] = []
        self._guessed: dict[int, Occurrence] = {}
        self._inside: dict[int, Occurrence] = {}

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

    def take_whole(self) -> list[Occurrence]:
        """Return the whole hits that were added since the last call."""
        new = self._new
        self._new = []
        return new

    def only_inside(self) -> list[Occurrence]:
        return [occurrence for index, occurrence in self._inside.items() if index not in self._kinds]
