"""What the stores in Postgres share: measuring, searching and deleting rows with sealed fields."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

from django.db import connection, transaction
from django.db.models import BinaryField, Model, Q, QuerySet, Sum
from django.db.models.functions import Length

from apps.compliance.models import Erasure
from apps.compliance.search.results import Result
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.interface import Copy, Finding, Store, as_findings
from apps.compliance.stores.locating import in_row
from apps.compliance.stores.stored_values import search_value
from apps.core.paging import batches
from apps.runs.models import Item, Run
from apps.sealing.models import BlobChunk

ROWS_AT_ONCE = 20  # each can hold megabytes


class RowStore(Store):
    """A store whose `models` are deleted in their order, and searched in all their sealed fields."""

    blob_prefixes: ClassVar[tuple[str, ...]] = ()  # of the ids of the blobs that belong to the store

    def rows(self, model: type[Model], run_ids: list[str]) -> QuerySet[Any]:
        return model._base_manager.filter(run_id__in=run_ids)

    def where(self, row: Any) -> str:
        """Return what people call this row, for a hit that is in it."""
        return ""

    def is_searched(self, model: type[Model]) -> bool:
        return True

    def copies(self, run: Run) -> Iterable[Copy]:
        size = sum(sealed_size(rows) for rows in self._rows_and_blobs([run.id]))
        return [Copy(size=size)] if size else []

    def may_leave_copies(self, runs: Sequence[Run]) -> Sequence[Run]:
        return ()  # the rows go with the run, so they needn't be measured

    def search(self, run: Run, searcher: Searcher) -> Iterator[Finding]:
        for model in self.models:
            if not sealed_names(model) or not self.is_searched(model):
                continue
            for batch in batches(self.rows(model, [run.id]), ROWS_AT_ONCE):
                for row in batch:
                    item_id = row.id if isinstance(row, Item) else getattr(row, "item_id", "")
                    results = search_row(searcher, self.where(row), row)
                    yield from as_findings(located(searcher, results, row), item_id)

    @transaction.atomic
    def erase(self, erasure: Erasure) -> None:
        with connection.cursor() as cursor:  # a lock that someone keeps is a failure to report
            cursor.execute("SET LOCAL lock_timeout = '10s'")
        for rows in self._rows_and_blobs(erasure.run_ids):
            # Django may load rows in order to delete them, and their sealed columns can be large.
            sealed_columns = [f"sealed_{name}" for name in sealed_names(rows.model)]
            rows.defer(*sealed_columns).delete()

    def remains(self, erasure: Erasure) -> str:
        left = sum(rows.count() for rows in self._rows_and_blobs(erasure.run_ids))
        return f"Rows that are left, unreadable without the key: {left:,}." if left else ""

    def _rows_and_blobs(self, run_ids: list[str]) -> Iterator[QuerySet[Any]]:
        for model in self.models:
            yield self.rows(model, run_ids)
        if self.blob_prefixes:
            has_prefix = Q()
            for prefix in self.blob_prefixes:
                has_prefix |= Q(blob_id__startswith=f"{prefix}_")
            yield BlobChunk.objects.filter(has_prefix, key_id__in=run_ids)


def sealed_names(model: type[Model]) -> list[str]:
    """Return the names of the model's sealed fields, without the prefix that their columns have."""
    columns = [field.name for field in model._meta.concrete_fields if isinstance(field, BinaryField)]
    return [column.removeprefix("sealed_") for column in columns]


def sealed_size(rows: QuerySet[Any]) -> int:
    sums = {name: Sum(Length(f"sealed_{name}"), default=0) for name in sealed_names(rows.model)}
    if not sums:
        return 0
    return sum(rows.aggregate(**sums).values())


def search_row(searcher: Searcher, where: str, row: Model) -> Iterator[Result]:
    return search_value(searcher, where, [getattr(row, name) for name in sealed_names(type(row))])


def located(searcher: Searcher, results: Iterable[Result], row: Model) -> Iterator[Result]:
    return in_row(results, row, partial(search_value, searcher, ""))
