"""The interface of a store, which is any place that can hold a run's content.

A store lists its copies of a run for the data map, searches them for a trace, and removes them for an erasure.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from django.db.models import Model, QuerySet

from apps.compliance.models import Erasure
from apps.compliance.search.results import Result
from apps.compliance.search.searcher import Searcher
from apps.runs.models import Run

NOT_DECLARED = "Not declared"
NOT_KNOWN = "Not known"


class Finding(NamedTuple):
    result: Result
    item_id: str = ""  # of the transcript's item that the result is in, if any


def as_findings(results: Iterable[Result], item_id: str = "") -> Iterator[Finding]:
    for result in results:
        yield Finding(result, item_id)


def runs_with_rows(runs: Sequence[Run], *tables: QuerySet[Any]) -> list[Run]:
    run_ids = [run.id for run in runs]
    with_rows: set[str] = set()
    for rows in tables:
        with_rows.update(rows.filter(run_id__in=run_ids).order_by().values_list("run_id", flat=True).distinct())
    return [run for run in runs if run.id in with_rows]


class Place(StrEnum):
    SERVER = "On Sandgate's server"
    WORKER = "On a worker"
    ELSEWHERE = "Elsewhere"


@dataclass(frozen=True)
class Copy:
    """The data map fills in what is left empty."""

    label: str = ""  # it can go on a receipt, so it holds nothing of the run
    advice: str = ""  # what someone must do, if erasing the run doesn't remove it
    detail: str = ""  # shown only while the run exists
    size: int | None = None
    categories: str = ""
    readers: str = ""
    region: str = ""
    retention: str = ""
    owner: str = ""
    erasable_id: str = ""  # of the other run or the upload that it is, which can be erased too


class Store:
    name: ClassVar[str]
    label: ClassVar[str]
    categories: ClassVar[str]
    readers: ClassVar[str] = "Its owner, and the project's reviewers, operators, compliance staff and admins"
    place: ClassVar[Place] = Place.SERVER
    duty: ClassVar[str] = "outputs_and_retention"  # the field of `Owners` that names who answers for the store
    is_erased: ClassVar[bool] = True  # whether Sandgate erases the store's copies, apart from those with advice
    # A test checks that every model and folder is listed by a store, or is known to hold no content.
    models: ClassVar[tuple[type[Model], ...]] = ()
    folders: ClassVar[tuple[str, ...]] = ()  # relative to the data folder

    def copies(self, run: Run) -> Iterable[Copy]:
        return ()

    def copies_with_advice(self, runs: Sequence[Run]) -> Iterator[tuple[Run, Copy]]:
        """Yield the copies that erasing the runs leaves. There can be thousands of runs."""
        for run in self.may_leave_copies(runs):
            yield from ((run, copy) for copy in self.copies(run) if copy.advice)

    def may_leave_copies(self, runs: Sequence[Run]) -> Sequence[Run]:
        """Return the runs that can have a copy with advice, so that the others cost no queries."""
        return runs

    def search(self, run: Run, searcher: Searcher) -> Iterator[Finding]:
        return iter(())

    def is_on_receipt(self, erasure: Erasure) -> bool:
        """A receipt claims nothing of a store that its erasure had no business with."""
        return self.is_erased and bool(erasure.run_ids or erasure.file_ids)

    def erase(self, erasure: Erasure) -> None:
        """Remove the copies. This must be safe to repeat, since it is called until `remains` finds nothing."""

    def remains(self, erasure: Erasure) -> str:
        """Look again, and return a sentence on what is left, or "" if nothing is."""
        return ""

    def unreached(self, erasure: Erasure) -> Iterable[Copy]:
        """Return the copies that the store should have erased, but that turned out to be out of its reach."""
        return ()
