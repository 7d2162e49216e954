"""A trace's hits as its page lists them: by holder, and once for all the stores that have the same file."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from apps.compliance.holders import registry as holders
from apps.compliance.models import Hit, Trace
from apps.compliance.search.results import Found, MatchKind
from apps.compliance.trace.found_holders import FoundHolder

HITS_SHOWN = 30
HITS_WHILE_FOLDED = 3


@dataclass(frozen=True)
class HitRow:
    hit: Hit
    found: Found | None  # None once the trace's key is destroyed, if it was sealed under that
    stores: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class HitRows:
    all: list[HitRow]

    @property
    def first(self) -> list[HitRow]:
        return self.all[:HITS_SHOWN]

    @property
    def while_folded(self) -> list[HitRow]:
        """Return a few hits by which to judge the holder: the first of each value, and then the next in order."""
        first_of_value: dict[int | None, HitRow] = {}
        others = []
        for row in self.all:
            if row.found is None:
                continue
            if row.found.value_index in first_of_value:
                others.append(row)
            else:
                first_of_value[row.found.value_index] = row
        return [*first_of_value.values(), *others][:HITS_WHILE_FOLDED]


@dataclass(frozen=True)
class HitGroup:
    found: FoundHolder
    whole: HitRows
    inside_words: HitRows


def group_hits(trace: Trace, found: list[FoundHolder]) -> list[HitGroup]:
    """What a hit says is sealed, so the same ones are merged here and not in SQL."""
    hits = Hit.objects.filter(trace=trace, gap_count=0, holder_id__in=[each.holder.id for each in found])
    rows: dict[tuple[str, bool], dict[Hashable, HitRow]] = defaultdict(dict)
    for hit in hits.order_by("id").iterator():
        row = HitRow(hit, hit.found)
        row = rows[hit.holder_id, hit.match == MatchKind.INSIDE_WORD].setdefault(_identity(row), row)
        store = holders.store_label(hit.store)
        if store not in row.stores:
            row.stores.append(store)
    groups = []
    for each in found:
        whole = HitRows(list(rows[each.holder.id, False].values()))
        inside_words = HitRows(list(rows[each.holder.id, True].values()))
        groups.append(HitGroup(each, whole, inside_words))
    return groups


def _identity(row: HitRow) -> Hashable:
    found = row.found
    if found is None:
        return row.hit.id
    return row.hit.item_id, found.where, found.before, found.match, found.after, found.form, found.value_index
