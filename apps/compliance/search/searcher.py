"""Searching texts, streams and files for one trace's values. This is what the stores call."""

from collections.abc import Iterable, Iterator

from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Result
from apps.compliance.search.unpacking import search_file, search_text


class Searcher:
    def __init__(self, matcher: Matcher) -> None:
        self.values = matcher.values
        self._matcher = matcher

    def text(self, where: str, text: str) -> Iterator[Result]:
        return search_text(self._matcher, where, text)

    def stream(self, where: str, chunks: Iterable[bytes]) -> Iterator[Result]:
        return self._matcher.search(where, chunks)

    def file(self, path: str, chunks: Iterable[bytes]) -> Iterator[Result]:
        return search_file(self._matcher, path, chunks)
