"""A trace's page: its progress, and then its hits and what it could not search."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.db.models import Count, F, Q, QuerySet, Sum, Window
from django.db.models.functions import RowNumber
from django.db.models.lookups import Exact
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.utils import timezone
from django.utils.text import get_text_list

from apps.compliance import casework
from apps.compliance.holders import registry as holders
from apps.compliance.models import Hit, Trace
from apps.compliance.search.results import MatchKind
from apps.compliance.trace.found_holders import FoundHolder, holders_with_hits
from apps.compliance.trace.gaps import gaps_of
from apps.compliance.trace.request import forget_traces, hits_of
from apps.dashboard.gap_list import list_gaps
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.ticks import page_of_ids

HOLDERS_SHOWN = 100
HITS_SHOWN = 30
NOUNS = ("run", "upload", "template", "saved agent")


@dataclass(frozen=True)
class HitGroup:
    """A holder with its first hits, each with its store's label."""

    found: FoundHolder
    whole: list[tuple[str, Hit]]
    inside_words: list[tuple[str, Hit]]


@page("GET", "POST")
def trace(request: PageRequest, trace_id: str) -> HttpResponse:
    shown = casework.get(Trace, request.access, trace_id)
    if request.method == "POST":
        forget_traces([shown], actor=request.access.user)
        messages.success(request, "What this trace looked for is destroyed.")
        return redirect("trace", trace_id)
    context = _results(shown, request.GET.get("after")) if shown.finished_at else _progress(shown)
    return render(request, "compliance/trace.html", {"trace": shown, "for_request": shown.request, **context})


def with_counts(rows: QuerySet[Trace]) -> QuerySet[Trace]:
    hit_count = Count("findings", filter=Q(findings__gap_count=0))
    unsearched = Sum("findings__gap_count", default=0)
    return rows.annotate(hit_count=hit_count, unsearched=unsearched).select_related("request").defer("value_digests")


def _progress(trace: Trace) -> dict[str, Any]:
    return {
        "holder_count": hits_of(trace).order_by().values("holder_id").distinct().count(),
        "current": holders.describe([trace.current_id]).get(trace.current_id),
    }


def _results(trace: Trace, after: str | None) -> dict[str, Any]:
    found = {each.holder.id: each for each in holders_with_hits(trace)}
    shown = page_of_ids(list(found), limit=HOLDERS_SHOWN, after=after)
    groups = _groups(trace, [found[holder_id] for holder_id in shown.ids])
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
        "hits_shown": HITS_SHOWN,
        "gaps": list_gaps(gaps_of(trace), timezone.now()),
    }


def _groups(trace: Trace, found: list[FoundHolder]) -> list[HitGroup]:
    is_inside_word = Exact(F("match"), MatchKind.INSIDE_WORD.value)
    place = Window(RowNumber(), partition_by=["holder_id", is_inside_word], order_by="id")
    hits = Hit.objects.filter(trace=trace, gap_count=0, holder_id__in=[each.holder.id for each in found])
    first: dict[tuple[str, bool], list[tuple[str, Hit]]] = defaultdict(list)
    for hit in hits.annotate(place=place).filter(place__lte=HITS_SHOWN).order_by("id"):
        first[hit.holder_id, hit.match == MatchKind.INSIDE_WORD].append((holders.store_label(hit.store), hit))
    return [HitGroup(each, first[each.holder.id, False], first[each.holder.id, True]) for each in found]


def _in_words(found: list[FoundHolder]) -> str:
    """Return a count such as "2 runs and 1 upload"."""
    counts = Counter(each.holder.noun if each.holder.noun in NOUNS else "record" for each in found)
    return str(get_text_list([f"{count:,} {noun}{pluralize(count)}" for noun, count in counts.items()], "and"))
