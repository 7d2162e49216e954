"""A trace's page: its progress, and then its hits and what it could not search."""

from collections import Counter
from typing import Any

from django.contrib import messages
from django.db.models import Count, Q, QuerySet, Sum
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.utils import timezone
from django.utils.text import get_text_list

from apps.compliance import casework
from apps.compliance.holders import registry as holders
from apps.compliance.models import Trace
from apps.compliance.search.results import MatchKind
from apps.compliance.trace.found_holders import FoundHolder, holders_with_hits
from apps.compliance.trace.gaps import gaps_of
from apps.compliance.trace.request import forget_traces, hits_of
from apps.core.errors import NotFound
from apps.dashboard.gap_list import list_gaps
from apps.dashboard.hit_list import HitGroup, group_hits
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.ticks import page_of_ids

HOLDERS_SHOWN = 100
HOLDERS_UNFOLDED = 3  # on a page with more, each one's hits are folded
NOUNS = ("run", "upload", "template", "saved agent")


@page("GET", "POST")
def trace(request: PageRequest, trace_id: str) -> HttpResponse:
    shown = casework.get(Trace, request.access, trace_id)
    if request.method == "POST":
        forget_traces([shown], actor=request.access.user)
        messages.success(request, "What this trace looked for is destroyed.")
        return redirect("trace", trace_id)
    if holder_id := request.GET.get("holder_id"):
        group = _all_hits_in(shown, holder_id)
        return render(request, "compliance/holder_hits.html", {"trace": shown, "group": group})
    context = _results(shown, request.GET.get("after")) if shown.finished_at else _progress(shown)
    return render(request, "compliance/trace.html", {"trace": shown, "for_request": shown.request, **context})


def with_counts(rows: QuerySet[Trace]) -> QuerySet[Trace]:
    is_hit = Q(findings__gap_count=0)
    is_whole = Q(findings__match__in=[MatchKind.EXACT, MatchKind.SPELLING])
    holders_with_hit = Count("findings__holder_id", distinct=True, filter=is_hit)
    found_in = Count("findings__holder_id", distinct=True, filter=is_hit & is_whole)
    unsearched = Sum("findings__gap_count", default=0)
    uncleared = Sum("findings__gap_count", filter=Q(findings__clearing=None), default=0)
    counted = rows.annotate(
        found_in=found_in, perhaps_in=holders_with_hit - found_in, unsearched=unsearched, uncleared=uncleared
    )
    return counted.select_related("request").defer("value_digests")


def _progress(trace: Trace) -> dict[str, Any]:
    return {
        "holder_count": hits_of(trace).order_by().values("holder_id").distinct().count(),
        "current": holders.describe([trace.current_id]).get(trace.current_id),
    }


def _results(trace: Trace, after: str | None) -> dict[str, Any]:
    found = {each.holder.id: each for each in holders_with_hits(trace)}
    shown = page_of_ids(list(found), limit=HOLDERS_SHOWN, after=after)
    groups = group_hits(trace, [found[holder_id] for holder_id in shown.ids])
    suggested_ids = [holder_id for holder_id, each in found.items() if each.is_suggested]
    inside_words = [each for each in found.values() if not each.whole_hits]
    return {
        "page": shown,
        "groups": [group for group in groups if group.found.whole_hits],
        "inside_word_groups": [group for group in groups if not group.found.whole_hits],
        "found_in": _in_words([each for each in found.values() if each.whole_hits]),
        "found_inside_words_in": _in_words(inside_words),
        "suggested_ids": suggested_ids,
        "suggested_elsewhere": [holder_id for holder_id in suggested_ids if holder_id not in shown.ids],
        "optional_ids": [each.holder.id for each in inside_words if not each.holder.is_held],
        "is_short": len(shown.ids) <= HOLDERS_UNFOLDED,
        "gaps": list_gaps(gaps_of(trace), timezone.now()),
    }


def _all_hits_in(trace: Trace, holder_id: str) -> HitGroup:
    found = [each for each in holders_with_hits(trace) if each.holder.id == holder_id]
    if not found:
        raise NotFound("This trace has no hit in that. It may have been erased since.")
    return group_hits(trace, found)[0]


def _in_words(found: list[FoundHolder]) -> str:
    """Return a count such as "2 runs and 1 upload"."""
    counts = Counter(each.holder.noun if each.holder.noun in NOUNS else "record" for each in found)
    return str(get_text_list([f"{count:,} {noun}{pluralize(count)}" for noun, count in counts.items()], "and"))
