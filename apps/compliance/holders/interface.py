"""The interface of a holder, which is the thing that a hit is in: a run, an upload, a saved agent, a note."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from apps.accounts.models import Project
from apps.compliance.models import Trace
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.interface import Finding

BLANK = "[erased]"


class Erasing(StrEnum):
    WHOLE = "whole"
    TEXT = "text"  # its record stays, and the text is blanked
    NEVER = "never"


@dataclass(frozen=True)
class Holder:
    id: str
    noun: str
    title: str
    owner: str
    project: str  # the slugs of its projects
    project_ids: tuple[str, ...]  # empty if it belongs to the whole installation
    url: str
    created_at: datetime
    erasing: Erasing = Erasing.WHOLE
    explanation: str = ""  # what erasing it does, or else why it can't be erased and what to do
    is_run: bool = False
    is_held: bool = False
    home_url: str = ""  # the page on which it is changed, which may need another role

    @property
    def is_erasable(self) -> bool:
        return self.erasing is not Erasing.NEVER


class Kind:
    """One kind of holder. A trace searches runs through their stores, and every other kind through these methods."""

    prefix: str  # of its holders' ids
    store: str  # the name of the store that its hits are listed under

    def describe(self, ids: Collection[str]) -> Iterator[Holder]:
        """Yield the holders with these ids that still exist."""
        raise NotImplementedError

    def count(self, trace: Trace) -> int:
        """Return how many rows `rows_to_search` yields."""
        return sum(1 for _ in self.rows_to_search(trace))

    def rows_to_search(self, trace: Trace) -> Iterator[Any]:
        raise NotImplementedError

    def secrets_scope(self, row: Any) -> tuple[str, str]:
        """Return the ids of the project and the person whose secrets are masked in the row."""
        raise NotImplementedError

    def search(self, row: Any, searcher: Searcher) -> Iterator[Finding]:
        raise NotImplementedError

    def hit_fields(self, row: Any) -> dict[str, str]:
        """Return the fields of `Hit` that say what it is in."""
        raise NotImplementedError

    def lock(self, row: Any) -> bool:
        """Keep the row from being erased until the transaction ends, and return whether it is still there."""
        return True

    def shown_text(self, holder_id: str) -> str:
        """Return its words as an officer may read them, without secrets."""
        return ""

    def blank(self, holder_id: str) -> None:
        """Blank the text of a holder whose `erasing` is TEXT."""
        raise NotImplementedError


def in_project(project: Project) -> dict[str, Any]:
    """Return the fields of `Holder` for something that is in one project."""
    return {"project": project.slug, "project_ids": (project.id,)}
