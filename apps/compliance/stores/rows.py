"""What the stores in Postgres share."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from django.db import connection, transaction
from django.db.models import BinaryField, Model, Q, QuerySet, Sum
from django.db.models.functions import Length
from pydantic import BaseModel

from apps.compliance.models import Erasure
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Gap, Result
from apps.compliance.search.unpacking import search_text
from apps.compliance.stores.interface import Copy, Finding, Store
from apps.core.paging import batches
from apps.sealing.models import BlobChunk

ROWS_AT_ONCE = 20  # each can hold megabytes


class RowStore(Store):
    """Its `models` are deleted in their order. All their sealed fields are searched."""

    blob_prefixes: ClassVar[tuple[str, ...]] = ()

    def rows(self, kind: type[Model], run_ids: list[str]) -> QuerySet[Any]:
        return kind._base_manager.filter(run_id__in=run_ids)

    def where(self, row: Any) -> str:
        """What people call this row. One without a name isn't searched."""
        return ""

    def copies(self, run: Any) -> Iterable[Copy]:
        size = sum(map(sealed_size, self._all([run.id])))
        return [Copy(size=size)] if size else []

    def search(self, run: Any, matcher: Matcher) -> Iterator[Finding]:
        for kind in (kind for kind in self.models if sealed_names(kind) and self.is_searched(kind)):
            for batch in batches(self.rows(kind, [run.id]), ROWS_AT_ONCE):
                for row in batch:
                    item_id = row.id if kind.__name__ == "Item" else getattr(row, "item_id", "")
                    yield from ((item_id, each) for each in search_row(matcher, self.where(row), row))

    def is_searched(self, kind: type[Model]) -> bool:
        return True

    @transaction.atomic
    def erase(self, erasure: Erasure) -> None:
        with connection.cursor() as cursor:  # a lock that someone keeps is a failure to report
            cursor.execute("SET LOCAL lock_timeout = '10s'")
        for rows in self._all(erasure.run_ids):
            rows.defer(*(f"sealed_{name}" for name in sealed_names(rows.model))).delete()

    def remains(self, erasure: Erasure) -> str:
        left = sum(rows.count() for rows in self._all(erasure.run_ids))
        return f"Rows that are left, unreadable without the key: {left:,}." if left else ""

    def _all(self, run_ids: list[str]) -> Iterator[QuerySet[Any]]:
        yield from (self.rows(kind, run_ids) for kind in self.models)
        if prefixes := [Q(blob_id__startswith=f"{prefix}_") for prefix in self.blob_prefixes]:
            yield BlobChunk.objects.filter(Q(*prefixes, _connector=Q.OR), key_id__in=run_ids)


def sealed_names(kind: type[Model]) -> list[str]:
    return [each.name.removeprefix("sealed_") for each in kind._meta.concrete_fields if isinstance(each, BinaryField)]


def sealed_size(rows: QuerySet[Any]) -> int:
    sums = {name: Sum(Length(f"sealed_{name}"), default=0) for name in sealed_names(rows.model)}
    return sum(rows.aggregate(**sums).values()) if sums else 0


def search_row(matcher: Matcher, where: str, row: Model) -> Iterator[Result]:
    return search_value(matcher, where, [getattr(row, name) for name in sealed_names(type(row))])


def search_value(matcher: Matcher, where: str, value: object) -> Iterator[Result]:
    text = "\n".join(_texts(value))
    if "data:image/" in text:
        yield Gap(where=where, why="Text in pictures and recordings can't be read")
    yield from search_text(matcher, where, text)


def _texts(value: object) -> Iterator[str]:
    """A model's field names are ours, and a dictionary's keys may be anyone's."""
    if isinstance(value, BaseModel):
        value = list(vars(value).values())
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    if isinstance(value, list):
        for each in value:
            yield from _texts(each)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)
