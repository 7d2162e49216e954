"""Asking a run's worker to search the run's folder, so that only the hits leave that machine."""

from collections.abc import Iterator, Sequence

from pydantic import TypeAdapter

from apps.compliance.search.results import Result
from apps.lifecycle.ask_host.messages import Question
from apps.lifecycle.ask_host.stream import ask
from apps.runs.models import Run

RESULT_ADAPTER: TypeAdapter[Result] = TypeAdapter(Result)


def search_workspace(run: Run, values: Sequence[str]) -> Iterator[Result]:
    """Return the worker's results as they arrive. Raise Unavailable if the worker doesn't answer."""
    question = Question(about="search", values=list(values))
    return map(RESULT_ADAPTER.validate_json, ask(run, question))
