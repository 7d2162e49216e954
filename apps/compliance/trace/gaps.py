"""Gaps, which are what a trace could not search, and which of them a request has to deal with.

Most gaps are files. A gap of the trace as a whole, such as that it was cut short, has the trace as its holder.

Gaps are compared with each other here, and not in SQL. A trace adds them by the ten thousand, and until Postgres has
analysed those, its plan for joining them takes minutes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from django.db.models import Q, QuerySet, Sum

from apps.compliance.models import Clearing, Hit, Trace
from apps.compliance.search.results import Gap
from apps.compliance.trace.digests import looked_for_all_of
from apps.compliance.trace.request import findings_of
from apps.compliance.trace.unsearchable import FORGOTTEN_VALUE, UNSEARCHABLE
from apps.core.errors import NotFound
from apps.environments.models import Template, Upload
from apps.runs.models import RESTING_STATES, Run, SavedAgent
from apps.sealing.errors import KeyGone

CUT_SHORT = "cut_short"
PASSED_OVER = "passed_over"
UNOPENED = "unopened"
OLDER_RELEASE = "older_release"  # the upgrade adds it
# These quote nothing, so they are not sealed.
WHOLE_TRACE_CAUSES = {
    CUT_SHORT: "The trace ended early, because its values were destroyed. Trace them again",
    PASSED_OVER: "The trace passed over all that lacks its metadata. Trace without metadata to search that too",
    UNOPENED: "The key of a run or file is missing, so nothing in it can be read",
    OLDER_RELEASE: (
        "Release 0.1.0 made this trace. It missed other spellings, mail and some other files without listing them. "
        "Trace the values again, and then clear this"
    ),
}
UPDATED_AT_ONCE = 5000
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
    current = _current(traces)
    finished = [trace for trace in traces if trace.finished_at]
    # Doing a trace again doesn't look for the values that it could not.
    gaps = gaps_of(*finished).filter(Q(trace__in=current) | Q(cause=UNSEARCHABLE))
    if len(current) <= 1:
        return gaps
    listed = list(gaps.values_list("fingerprint", "id"))
    latest_ids = dict(listed)
    return gaps.exclude(id__in=[gap_id for fingerprint, gap_id in listed if latest_ids[fingerprint] != gap_id])


def count_newer_than(traces: Sequence[Trace]) -> int:
    """Return how many runs, uploads and their like were added or used after some value was last looked for.

    A request doesn't wait for these, since a busy project always has some. Its page and its receipt count them.
    """
    current = _current(traces)
    if not current:
        return 0
    began_at = min(trace.created_at for trace in current)
    is_at_work = Q(active_at__gt=began_at) & ~Q(state__in=RESTING_STATES)
    newer: list[QuerySet[Any]] = [
        Run.objects.filter(Q(used_at__gt=began_at) | is_at_work),
        Upload.objects.filter(created_at__gt=began_at),
        Template.objects.filter(updated_at__gt=began_at),
        SavedAgent.objects.filter(updated_at__gt=began_at),
    ]
    return sum(rows.filter(project_id__in=current[0].project_ids).count() for rows in newer)


def count_open_and_cleared(gaps: QuerySet[Hit]) -> tuple[int, int]:
    counts = gaps.aggregate(open=OPEN_PLACES, all=Sum("gap_count", default=0))
    return counts["open"], counts["all"] - counts["open"]


def read_gap(hit: Hit) -> Gap:
    if hit.cause in WHOLE_TRACE_CAUSES:
        return Gap(where=hit.item_id, why=WHOLE_TRACE_CAUSES[hit.cause])
    without_key = FORGOTTEN_VALUE if hit.cause == UNSEARCHABLE else DESTROYED
    try:
        return hit.gap or without_key
    except KeyGone:
        return without_key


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
    clearing_ids = list(Clearing.objects.filter(request_id=trace.request_id).values_list("id", flat=True))
    if clearing_ids:
        cleared = Hit.objects.filter(clearing_id__in=clearing_ids).values_list("fingerprint", "clearing_id")
        mark_cleared([trace], dict(cleared))


def mark_cleared(traces: Sequence[Trace], clearing_ids: Mapping[str, str | None]) -> None:
    """Give each of the traces' open gaps the clearing that is listed for its fingerprint, if one is."""
    gap_ids = defaultdict(list)
    still_open = Hit.objects.filter(trace__in=traces, clearing=None).exclude(gap_count=0)
    for gap_id, fingerprint in still_open.values_list("id", "fingerprint"):
        if clearing_id := clearing_ids.get(fingerprint):
            gap_ids[clearing_id].append(gap_id)
    for clearing_id, ids in gap_ids.items():
        for start in range(0, len(ids), UPDATED_AT_ONCE):
            Hit.objects.filter(id__in=ids[start : start + UPDATED_AT_ONCE]).update(clearing_id=clearing_id)


def _current(traces: Sequence[Trace]) -> list[Trace]:
    finished = [trace for trace in traces if trace.finished_at]
    return [trace for trace in finished if not any(_replaces(other, trace) for other in finished)]


def _replaces(later: Trace, earlier: Trace) -> bool:
    """Return whether `later` did all that `earlier` set out to do, so that only its own gaps matter."""
    is_whole = not later.was_cut_short and not later.passed_over_digest
    return later.id > earlier.id and is_whole and looked_for_all_of(later, earlier)
