"""Asking a run's worker to search the run's folder, so that only the hits leave that machine."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from pydantic import TypeAdapter

from apps.compliance.search.known_files import KnownResults
from apps.compliance.search.results import Result
from apps.compliance.search.searcher import Searcher
from apps.lifecycle.ask_host.messages import Question
from apps.lifecycle.ask_host.stream import ask
from apps.runs.models import Run
from apps.runs.snapshots import latest_with_files, read_index

RESULT_ADAPTER: TypeAdapter[Result] = TypeAdapter(Result)
KNOWN_ADAPTER: TypeAdapter[KnownResults] = TypeAdapter(KnownResults)
MAX_KNOWN_RESULTS = 10_000  # in one question


def search_workspace(run: Run, searcher: Searcher) -> Iterator[Result]:
    """Return the worker's results as they arrive. Raise Unavailable if the worker doesn't answer."""
    known = KNOWN_ADAPTER.dump_python(_known_of_latest_snapshot(run, searcher), mode="json")
    question = Question(about="search", values=searcher.values, known_files=known)
    return map(RESULT_ADAPTER.validate_json, ask(run, question))


def _known_of_latest_snapshot(run: Run, searcher: Searcher) -> KnownResults:
    """Most live files are in the snapshot that was just searched. The worker needn't read the largest again."""
    snapshot = latest_with_files(run.id)
    if snapshot is None:
        return {}
    files = [(entry.content, path) for path, entry in read_index(snapshot).items() if entry.content]
    files.sort(key=lambda file: file[0].size, reverse=True)
    digests_and_names = ((content.digest, PurePosixPath(path).name) for content, path in files)
    return searcher.known.about(digests_and_names, max_results=MAX_KNOWN_RESULTS)
