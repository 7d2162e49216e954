"""What a search has found in each file so far, so that content which many snapshots and runs share is read once."""

from collections import OrderedDict
from collections.abc import Iterable

from apps.compliance.search.results import Result
from sandgate_readers.formats import reader_by_suffix

MAX_RESULTS = 50_000  # a file has at least one, which gives its size

KnownResults = dict[str, list[Result]]  # by a file's key


class KnownFiles:
    """Past its limit, it forgets the files that it was asked about longest ago."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[str, list[Result]] = OrderedDict()
        self._count = 0

    def get(self, digest: str, name: str) -> list[Result] | None:
        key = _key(digest, name)
        if key in self._by_key:
            self._by_key.move_to_end(key)
        return self._by_key.get(key)

    def add(self, digest: str, name: str, results: list[Result]) -> None:
        self.update({_key(digest, name): results})

    def update(self, known: KnownResults) -> None:
        for key, results in known.items():
            if key not in self._by_key:
                self._by_key[key] = results
                self._count += len(results)
        while self._count > MAX_RESULTS:
            _, forgotten = self._by_key.popitem(last=False)
            self._count -= len(forgotten)

    def about(self, files: Iterable[tuple[str, str]], *, max_results: int) -> KnownResults:
        """Return what is known of the first of these files, each a digest and a name, for another search's `update`."""
        known = {}
        for digest, name in files:
            results = self.get(digest, name)
            if results is not None and len(results) < max_results:
                known[_key(digest, name)] = results
                max_results -= len(results)
        return known


def _key(digest: str, name: str) -> str:
    """The same bytes can be read in another way under another name."""
    return digest + (reader_by_suffix(name) or "")
