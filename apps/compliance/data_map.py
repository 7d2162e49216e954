"""A run's data map: for each store, the copies of the run's data that it holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from django.conf import settings

from apps.compliance.documents import Owners, Retention
from apps.compliance.stores.interface import NOT_DECLARED, Copy, Store
from apps.compliance.stores.registry import STORES
from apps.runs.models import Run

NOBODY_NAMED = "The project's admins"


@dataclass(frozen=True)
class StoreContents:
    """The copies of one run's data that one store holds."""

    store: Store
    copies: list[Copy]

    @property
    def size(self) -> int:
        return sum(copy.size or 0 for copy in self.copies)

    @property
    def needs_a_person(self) -> bool:
        return any(copy.advice for copy in self.copies)


def data_map(run: Run) -> list[StoreContents]:
    owners = Owners.of(run.project_id)
    retention = "Under a legal hold" if run.is_held else Retention.of(run.project_id).in_words
    holdings = []
    for store in STORES:
        copies = [_with_defaults(copy, store, owners, retention) for copy in store.copies(run)]
        holdings.append(StoreContents(store, copies))
    return holdings


def copies_with_advice(runs: Sequence[Run]) -> Iterator[tuple[Store, Run, Copy]]:
    """Yield the copies that erasing the runs would leave, each with its label and its owner filled in."""
    owners = {project_id: Owners.of(project_id) for project_id in {run.project_id for run in runs}}
    for store in STORES:
        for run, copy in store.copies_with_advice(runs):
            owner = copy.owner or owner_of(store, owners[run.project_id])
            yield store, run, replace(copy, label=copy.label or store.label, owner=owner)


def owner_of(store: Store, owners: Owners) -> str:
    return owners.of_duty(store.duty) or NOBODY_NAMED


def _with_defaults(copy: Copy, store: Store, owners: Owners, retention: str) -> Copy:
    return replace(
        copy,
        label=copy.label or store.label,
        categories=copy.categories or store.categories,
        readers=copy.readers or store.readers,
        region=copy.region or settings.REGION or NOT_DECLARED,
        retention=copy.retention or retention,
        owner=copy.owner or owner_of(store, owners),
    )
