"""Where one run's data is."""

from dataclasses import dataclass, replace

from django.conf import settings

from apps.compliance.documents import Owners, Retention
from apps.compliance.stores.interface import NOT_DECLARED, Copy, Store
from apps.compliance.stores.registry import STORES
from apps.runs.models import Run

NOBODY_NAMED = "The project's admins"


@dataclass(frozen=True)
class Holding:
    store: Store
    copies: list[Copy]

    @property
    def size(self) -> int:
        return sum(copy.size or 0 for copy in self.copies)

    @property
    def needs_a_person(self) -> bool:
        return any(copy.advice for copy in self.copies)


def data_map(run: Run) -> list[Holding]:
    owners = Owners.of(run.project_id)
    retention = "Under a legal hold" if run.is_held else Retention.of(run.project_id).spoken

    def completed(store: Store, copy: Copy) -> Copy:
        defaults = {
            "label": store.label,
            "categories": store.categories,
            "readers": store.readers,
            "region": settings.REGION or NOT_DECLARED,
            "retention": retention,
            "owner": owner_of(store, owners),
        }
        return replace(copy, **{name: getattr(copy, name) or value for name, value in defaults.items()})  # type: ignore[arg-type]

    return [Holding(store, [completed(store, copy) for copy in store.copies(run)]) for store in STORES]


def owner_of(store: Store, owners: Owners) -> str:
    return getattr(owners, store.duty) or NOBODY_NAMED
