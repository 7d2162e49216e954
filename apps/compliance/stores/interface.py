"""What every place that can hold a run's content must say and do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from django.db.models import Model

from apps.compliance.models import Erasure
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Result
from apps.runs.models import Run

NOT_DECLARED = "Not declared"
Finding = tuple[str, Result]  # with the id of the transcript's item that it is in, if any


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
    duty: ClassVar[str] = "outputs_and_retention"  # whose owner answers for it
    is_erased: ClassVar[bool] = True  # by Sandgate, apart from copies with advice
    models: ClassVar[tuple[type[Model], ...]] = ()
    folders: ClassVar[tuple[str, ...]] = ()  # relative to the data folder

    def copies(self, run: Run) -> Iterable[Copy]:
        return ()

    def search(self, run: Run, matcher: Matcher) -> Iterator[Finding]:
        return iter(())

    def erase(self, erasure: Erasure) -> None:
        """It is called again until `remains` finds nothing, so it must be safe to repeat."""

    def remains(self, erasure: Erasure) -> str:
        """Looks again, and says what is left."""
        return ""

    def unreached(self, erasure: Erasure) -> Iterable[Copy]:
        """Copies that it should have erased, and that turned out to be out of its reach."""
        return ()
