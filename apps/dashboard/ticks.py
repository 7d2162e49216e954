"""Ticks on a list that has several pages. ticks.js is the browser's side.

A form can have only 1,000 fields, so the ticked ids of the pages that aren't shown travel in the one field `ids`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from django.http import QueryDict


class IdPage(NamedTuple):
    ids: list[str]
    next_after: str | None

    @property
    def has_more(self) -> bool:
        return self.next_after is not None


def page_of_ids(ids: Sequence[str], *, limit: int, after: str | None) -> IdPage:
    """Return the ids that follow `after`, or the first ones if that is no longer among them."""
    start = ids.index(after) + 1 if after in ids else 0
    shown = list(ids[start : start + limit])
    return IdPage(shown, shown[-1] if start + limit < len(ids) else None)


def ticked_ids(parameters: QueryDict) -> list[str]:
    return list(dict.fromkeys([*parameters.getlist("id"), *parameters.get("ids", "").split()]))
