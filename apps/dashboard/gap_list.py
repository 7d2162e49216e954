"""The list of what a trace, or all of a request's traces, could not search."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.db.models import F, Min, QuerySet, Sum, Window
from django.db.models.functions import RowNumber
from django.urls import reverse

from apps.compliance.holders import registry as holders
from apps.compliance.holders.interface import Holder
from apps.compliance.models import Hit
from apps.compliance.search.results import Gap
from apps.compliance.trace.gaps import OPEN_PLACES, read_gap
from apps.core.paging import Page, paginate
from apps.dashboard.ticks import IdPage, page_of_ids
from apps.exports.stored_files import can_download

HOLDERS_SHOWN = 50
GAPS_IN_A_GROUP = 5
GAPS_ON_A_PAGE = 200
CAUSES_SHOWN = 20


@dataclass(frozen=True)
class GapRow:
    hit: Hit
    gap: Gap

    @property
    def name(self) -> str:
        count = self.hit.gap_count
        if not self.gap.where:
            return f"{count:,} runs or files" if count > 1 else "A part of it"
        # Release 0.1.0 kept one name for all gaps with the same cause.
        return f"{self.gap.where} and {count - 1:,} more, which a new trace names" if count > 1 else self.gap.where

    @property
    def store(self) -> str:
        return holders.store_label(self.hit.store)

    @property
    def download_url(self) -> str:
        if not can_download(self.hit.holder_id, self.hit.store, self.gap.path):
            return ""
        return reverse("gap_file", args=[self.hit.trace_id, self.hit.id])


@dataclass(frozen=True)
class GapGroup:
    """The gaps in one holder. `holder` is None for those of a trace as a whole."""

    id: str
    holder: Holder | None
    count: int
    open_count: int
    rows: list[GapRow]

    @property
    def has_unshown(self) -> bool:
        return self.count > sum(row.hit.gap_count for row in self.rows)


@dataclass(frozen=True)
class Cause:
    key: str
    why: str
    count: int


@dataclass(frozen=True)
class GapList:
    groups: list[GapGroup]
    page: IdPage | Page[Hit]
    open_ids: list[str]  # of the holders, or with `holder_id` of the shown gaps, that are not cleared
    count: int
    open_count: int
    causes: list[Cause]
    holder_id: str
    cause: str
    listed_at: datetime


def list_gaps(
    gaps: QuerySet[Hit], listed_at: datetime, *, holder_id: str = "", cause: str = "", after: str = ""
) -> GapList:
    """Return a page of holders with the first gaps of each, or with `holder_id` a page of that one's gaps."""
    if holder_id:
        gaps = gaps.filter(holder_id=holder_id)
    chosen = gaps.filter(cause=cause) if cause else gaps
    by_holder = chosen.order_by("holder_id").values_list("holder_id").annotate(all=Sum("gap_count"), open=OPEN_PLACES)
    counts = {each_id: (count, open_count) for each_id, count, open_count in by_holder}
    open_ids = [each_id for each_id, (_, open_count) in counts.items() if open_count]
    open_first = list(dict.fromkeys([*open_ids, *counts]))
    page: IdPage | Page[Hit]
    if holder_id:
        page = paginate(chosen.select_related("clearing"), limit=GAPS_ON_A_PAGE, after=after)
        shown_ids = open_first
        hits = page.rows
        open_ids = [hit.id for hit in hits if not hit.clearing_id]
    else:
        page = page_of_ids(open_first, limit=HOLDERS_SHOWN, after=after)
        shown_ids = page.ids
        hits = _first_of_each(chosen, shown_ids)
    rows = defaultdict(list)
    for hit in hits:
        rows[hit.holder_id].append(GapRow(hit, read_gap(hit)))
    described = holders.describe(shown_ids)
    return GapList(
        groups=[GapGroup(each_id, described.get(each_id), *counts[each_id], rows[each_id]) for each_id in shown_ids],
        page=page,
        open_ids=open_ids,
        count=sum(count for count, _ in counts.values()),
        open_count=sum(open_count for _, open_count in counts.values()),
        causes=_commonest_causes(gaps) if counts or cause else [],
        holder_id=holder_id,
        cause=cause,
        listed_at=listed_at,
    )


def _first_of_each(gaps: QuerySet[Hit], holder_ids: list[str]) -> list[Hit]:
    open_first = [F("clearing_id").asc(nulls_first=True), F("id").asc()]
    place = Window(RowNumber(), partition_by="holder_id", order_by=open_first)
    first = gaps.filter(holder_id__in=holder_ids).annotate(place=place).filter(place__lte=GAPS_IN_A_GROUP)
    return list(first.select_related("clearing").order_by(*open_first))


def _commonest_causes(gaps: QuerySet[Hit]) -> list[Cause]:
    by_cause = gaps.order_by().values_list("cause").annotate(count=Sum("gap_count"), example_id=Min("id"))
    counted = list(by_cause.order_by("-count", "cause")[:CAUSES_SHOWN])
    examples = Hit.objects.in_bulk([example_id for _, _, example_id in counted])
    return [
        Cause(key, read_gap(examples[example_id]).why, count)
        for key, count, example_id in counted
        if example_id in examples
    ]
