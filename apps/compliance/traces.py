"""Starting a trace, reading its hits, and forgetting what it looked for."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.access import Access
from apps.audit.log import SYSTEM, Actor
from apps.backups import erasure_list
from apps.backups.scrubbing import scrub_everywhere
from apps.compliance import casework
from apps.compliance.models import Hit, Trace, officers_projects
from apps.compliance.search.matching import Matcher, fold
from apps.compliance.search.results import Found
from apps.compliance.waking import wake_on_commit
from apps.core.errors import BadRequest
from apps.core.hosts import trimmed
from apps.core.masking import Secrets
from apps.core.text import shorten
from apps.runs.models import Run
from apps.sealing import keys
from apps.sealing.errors import KeyGone
from apps.sealing.owners import under_new_key

MAX_VALUES, MIN_LENGTH, MAX_LENGTH = 1000, 3, 200
KEPT_FOR = timedelta(days=30)
ROUNDED_NUMBER = re.compile(r"\d[.,]\d{1,14}E\+\d\d")


def start_trace(
    *, access: Access, values: Sequence[str], metadata: dict[str, str], request_id: str | None = None
) -> Trace:
    """With `metadata`, only runs that have all of it count. Without `values`, each of them is a hit."""
    trace = Trace(project_ids=officers_projects(access), actor_id=access.user.id, actor_name=access.user.username)
    values = _checked(values)
    if not values and not metadata:
        raise BadRequest("Give a value to look for, or metadata to pick runs by.", param="value")
    with under_new_key(trace.id):
        trace.request = casework.open_request(access, request_id)
        trace.project_ids = trace.request.project_ids if trace.request else trace.project_ids
        trace.values, trace.metadata = values, metadata
        trace.total_runs = Run.objects.filter(project_id__in=trace.project_ids).count()
        trace.save(force_insert=True)
        casework.record("trace.started", trace, actor=access.user, values=len(values), request_id=request_id)
        wake_on_commit()
    return trace


def findings_of(traces: Iterable[Trace]) -> QuerySet[Hit]:
    """Hits and gaps."""
    return Hit.objects.filter(trace__in=traces).exclude(run__is_erased=True).order_by("id")


def hits_of(*traces: Trace) -> QuerySet[Hit]:
    return findings_of(traces).filter(gap_count=0)


@transaction.atomic
def forget(traces: Iterable[Trace], *, actor: Actor) -> None:
    if trace_ids := mark_forgotten(traces, actor=actor):
        transaction.on_commit(lambda: _destroy_keys(trace_ids), robust=True)


def mark_forgotten(traces: Iterable[Trace], *, actor: Actor) -> list[str]:
    """Returns the ids of those that weren't yet. Their keys are the caller's to destroy."""
    marked = []
    for trace in traces:
        unforgotten = Trace.objects.filter(id=trace.id, forgotten_at=None)
        if unforgotten.update(forgotten_at=timezone.now(), sealed_values=b"", sealed_metadata=b""):
            casework.record("trace.forgotten", trace, actor=actor)
            marked.append(trace.id)
    return marked


def _destroy_keys(trace_ids: list[str]) -> None:
    for trace_id in trace_ids:
        keys.destroy(trace_id)
    entry = erasure_list.Erased(erasure_id="", time=timezone.now(), key_ids=trace_ids)
    erasure_list.append(erasure_list.own_path(), [entry])
    scrub_everywhere(trace_ids)


def forget_old() -> None:
    if old := list(Trace.objects.filter(forgotten_at=None, finished_at__lt=timezone.now() - KEPT_FOR)):
        forget(old, actor=SYSTEM)


def without_traced_values(text: str, traces: Sequence[Trace]) -> str:
    """For words that outlive an erasure. People do write "Request from NAME"."""
    with contextlib.suppress(KeyGone):
        picked_by = (value for trace in traces for value in trace.metadata.values() if len(value) >= MIN_LENGTH)
        if values := [*picked_by, *(value for trace in traces for value in trace.values)]:
            matcher = Matcher(values, Secrets())
            for _ in range(20):
                results = matcher.search("", [text.encode(errors="replace")])
                if not (matches := [each.match for each in results if isinstance(each, Found) and each.match in text]):
                    break
                text = text.replace(max(matches, key=len), "[…]")
    return text


def _checked(values: Sequence[str]) -> list[str]:
    values = list(map(trimmed, values))
    for value in values:
        if len(value) > MAX_LENGTH:  # before folding, which is slow on long text
            raise _wrong_length(value)
    unique = list({fold(value): value for value in values if fold(value).strip()}.values())
    if len(unique) > MAX_VALUES:
        raise BadRequest(f"A trace takes {MAX_VALUES:,} values, and these are {len(unique):,}.", param="value")
    for value in unique:
        if len(value) < MIN_LENGTH - (not value.isascii()) or "\0" in value:
            raise _wrong_length(value)
        if ROUNDED_NUMBER.fullmatch(value):
            how = "Format its column as text, and enter the number again."
            raise BadRequest(f"“{value}” is a long number that a spreadsheet has rounded. {how}", param="value")
    return unique


def _wrong_length(value: str) -> BadRequest:
    limits = f"from {MIN_LENGTH} to {MAX_LENGTH} characters of text"
    return BadRequest(f"A value must be {limits}, unlike “{shorten(value, 40)}”.", param="value")
