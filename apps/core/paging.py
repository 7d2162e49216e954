"""Reading a query's rows a page or a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from django.db.models import Model, QuerySet

M = TypeVar("M", bound=Model)
SCAN_BATCH = 500


@dataclass(frozen=True)
class Page(Generic[M]):
    rows: list[M]
    next_after: str | None

    @property
    def has_more(self) -> bool:
        return self.next_after is not None


def paginate(
    rows: QuerySet[M],
    *,
    limit: int,
    after: str | None = None,
    newest_first: bool = False,
    keep: Callable[[M], bool] | None = None,
    scan_limit: int | None = None,
) -> Page[M]:
    """Page by id. `keep` filters on sealed content, and `scan_limit` bounds how many rows it unseals."""
    rows = rows.order_by("-pk" if newest_first else "pk")
    after_lookup = "pk__lt" if newest_first else "pk__gt"
    size = SCAN_BATCH if keep else limit + 1
    found: list[M] = []
    scanned = 0
    while True:
        remaining = rows.filter(**{after_lookup: after}) if after else rows
        batch = list(remaining[:size])
        found += [row for row in batch if keep is None or keep(row)]
        if len(found) > limit:
            return Page(found[:limit], found[limit - 1].pk)
        if len(batch) < size:
            return Page(found, None)
        after = batch[-1].pk
        scanned += size
        if scan_limit and scanned >= scan_limit:
            return Page(found, after)


def batches(rows: QuerySet[M], size: int = SCAN_BATCH, *, by: str = "pk") -> Iterator[list[M]]:
    """Yield all rows in order. No cursor is held, so the connection can go back to the pool between batches."""
    rows = rows.order_by(by)
    rest = rows
    while batch := list(rest[:size]):
        yield batch
        if len(batch) < size:
            return
        rest = rows.filter(**{f"{by}__gt": getattr(batch[-1], by)})
