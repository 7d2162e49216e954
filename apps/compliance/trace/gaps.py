"""Gaps, which are what a trace could not search, and which of them a request has to deal with.

Most gaps are files. A gap of the trace as a whole, such as that it was cut short, has the trace as its holder.
"""

from collections.abc import Sequence

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery, Sum

from apps.compliance.models import Hit, Trace
from apps.compliance.search.results import Gap
from apps.compliance.trace.digests import looked_for_all_of
from apps.compliance.trace.request import findings_of
from apps.core.errors import NotFound
from apps.sealing.errors import KeyGone

CUT_SHORT = "cut_short"
PASSED_OVER = "passed_over"
UNOPENED = "unopened"
# These quote nothing, so they are not sealed.
WHOLE_TRACE_CAUSES = {
    CUT_SHORT: "The trace ended early, because its values were destroyed. Trace them again",
    PASSED_OVER: "The trace passed over all that lacks its metadata. Trace without metadata to search that too",
    UNOPENED: "The key of a run or file is missing, so nothing in it can be read",
}
OPEN_PLACES = Sum("gap_count", filter=Q(clearing=None), default=0)
DESTROYED = Gap(where="", why="What it was is no longer known, because its key was destroyed")


def gaps_of(*traces: Trace) -> QuerySet[Hit]:
    return findings_of(traces).exclude(gap_count=0)


def get_gap(trace: Trace, gap_id: str) -> Hit:
    if gap_id.isidentifier() and (hit := gaps_of(trace).filter(id=gap_id).first()):
        return hit
    raise NotFound(f"This trace lists nothing as not searched with the id '{gap_id}'.")


def current_gaps(traces: Sequence[Trace]) -> QuerySet[Hit]:
    """Return the gaps of one request's finished traces, each once, apart from those of a trace that was done again."""
    finished = [trace for trace in traces if trace.finished_at]
    current = [trace for trace in finished if not any(_replaces(other, trace) for other in finished)]
    gaps = gaps_of(*current)
    if len(current) <= 1:
        return gaps
    repeats = Hit.objects.filter(trace__in=current, fingerprint=OuterRef("fingerprint"), id__gt=OuterRef("id"))
    return gaps.filter(~Exists(repeats))


def count_open_and_cleared(gaps: QuerySet[Hit]) -> tuple[int, int]:
    counts = gaps.aggregate(open=OPEN_PLACES, all=Sum("gap_count", default=0))
    return counts["open"], counts["all"] - counts["open"]


def read_gap(hit: Hit) -> Gap:
    if hit.cause in WHOLE_TRACE_CAUSES:
        return Gap(where=hit.item_id, why=WHOLE_TRACE_CAUSES[hit.cause])
    try:
        return hit.gap or DESTROYED
    except KeyGone:
        return DESTROYED


def add_whole_trace_gap(trace: Trace, cause: str, *, fingerprint: str, count: int = 1, about_id: str = "") -> None:
    Hit.objects.update_or_create(
        trace=trace,
        holder_id=trace.id,
        cause=cause,
        item_id=about_id,
        defaults={"store": "traces", "gap_count": count, "fingerprint": fingerprint},
    )


def inherit_clearings(trace: Trace) -> None:
    """Clear the trace's gaps that were cleared in an earlier trace of its request. The caller locks the request."""
    cleared = Hit.objects.filter(clearing__request_id=trace.request_id, fingerprint=OuterRef("fingerprint"))
    repeated = Hit.objects.filter(Exists(cleared), trace=trace).exclude(gap_count=0)
    repeated.update(clearing_id=Subquery(cleared.values("clearing_id")[:1]))


def _replaces(later: Trace, earlier: Trace) -> bool:
    """Return whether `later` did all that `earlier` set out to do, so that only its own gaps matter."""
    is_whole = not later.was_cut_short and not later.passed_over_digest
    return later.id > earlier.id and is_whole and looked_for_all_of(later, earlier)
