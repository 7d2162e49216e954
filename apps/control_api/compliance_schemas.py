"""The control API's schemas for traces, erasures, holds, deletion requests, data maps and the audit log's proofs."""

from datetime import date, datetime
from typing import Annotated, Any, Literal

from django.conf import settings
from django.db.models import Min, Sum
from pydantic import BaseModel, Field

from apps.compliance.casework import MAX_TEXT_LENGTH
from apps.compliance.data_map import StoreContents
from apps.compliance.holders import registry as holders
from apps.compliance.holders.interface import Erasing, Holder
from apps.compliance.models import DeletionRequest, Erasure, ErasureStatus, Hit, Hold, Trace
from apps.compliance.outside_stores import NewStore
from apps.compliance.requests import erasures_of, progress_of
from apps.compliance.search.results import Found, MatchKind
from apps.compliance.stores.interface import Copy
from apps.compliance.trace.gaps import CUT_SHORT, OLDER_RELEASE, PASSED_OVER, count_newer_than, gaps_of, read_gap
from apps.compliance.trace.request import MAX_VALUES, hits_of
from apps.core.api import Body
from apps.sealing.errors import KeyGone

MAX_INLINE_FINDINGS = 1000
Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]


class NewTrace(Body):
    value: str | None = None
    values: list[str] = Field([], max_length=10 * MAX_VALUES)
    metadata: dict[str, str] = Field({}, max_length=16, description="Only runs that have all of it count.")
    request_id: str | None = None


class NewErasure(Body):
    run_ids: list[str] = []
    file_ids: list[str] = Field([], description="Uploads, which otherwise outlive the runs that used them.")
    other_ids: list[str] = Field([], description="Templates, saved agents and texts: any hit's `holder_id`.")
    reason: Text
    request_id: str | None = None


class NewHold(Body):
    run_id: str
    reason: Text


class NewRequest(Body):
    reference: str = Field(max_length=200)
    owner: str
    due_on: date


class Note(Body):
    note: Text = ""


class OlderCheckpoints(Body):
    checkpoints: list[Annotated[str, Field(max_length=20_000)]] = Field([], max_length=1000)


class HolderOut(BaseModel):
    """The thing that a hit is in."""

    title: str
    owner: str
    url: str
    erasing: Erasing = Field(description="`text`: its record stays, and the text is blanked.")
    explanation: str = Field(description="What erasing it does, or why it can't be erased and what to do.")

    @classmethod
    def of(cls, holder: Holder) -> "HolderOut":
        return cls(
            title=holder.title,
            owner=holder.owner,
            url=f"{settings.PUBLIC_URL}{holder.url}",
            erasing=holder.erasing,
            explanation=holder.explanation,
        )


class HitOut(BaseModel):
    id: str
    holder_id: str = Field(description="Of what it is in. `POST /erasures` takes it in `other_ids`.")
    holder: HolderOut | None
    run_id: str | None = Field(description="Null outside a run.")
    file_id: str | None
    template_id: str | None
    store: str
    match: MatchKind = Field(description="`context.spelling` says how a spelling differs from the value.")
    context: Found | None

    @classmethod
    def of(cls, hit: Hit, holder: Holder | None) -> "HitOut":
        try:
            context = hit.found
        except KeyGone:  # the place where it was found has been erased
            context = None
        return cls(
            id=hit.id,
            holder_id=hit.holder_id,
            holder=HolderOut.of(holder) if holder else None,
            run_id=hit.run_id,
            file_id=hit.upload_id,
            template_id=hit.template_id,
            store=hit.store,
            match=MatchKind(hit.match),
            context=context,
        )


class GapOut(BaseModel):
    """All that was not searched in one store of one holder for one cause."""

    holder_id: str
    run_id: str | None
    store: str
    why: str
    count: int
    example: str


class TraceOut(BaseModel):
    id: str
    status: Literal["running", "complete"]
    request_id: str | None
    searched_runs: int
    total_runs: int
    searched_bytes: int
    progress: float = Field(description="An estimate, from 0 to 1.")
    passed_over: int = Field(description="How many runs, uploads and their like lacked its metadata.")
    was_cut_short: bool
    is_forgotten: bool
    hits: list[HitOut] = Field(
        description=f"The first {MAX_INLINE_FINDINGS}. `/traces/ID/hits` pages through them all."
    )
    has_more_hits: bool
    not_searched: list[GapOut] = Field(
        description=f"The first {MAX_INLINE_FINDINGS} causes. `/traces/ID/not-searched` names every file."
    )

    @classmethod
    def of(cls, trace: Trace) -> "TraceOut":
        hits = list(hits_of(trace)[: MAX_INLINE_FINDINGS + 1])
        described = holders.describe(hit.holder_id for hit in hits)
        return cls(
            id=trace.id,
            status=trace.status,
            request_id=trace.request_id,
            searched_runs=trace.searched_runs,
            total_runs=trace.total_runs,
            searched_bytes=trace.searched_bytes,
            progress=trace.progress,
            passed_over=trace.passed_over,
            was_cut_short=trace.was_cut_short,
            is_forgotten=bool(trace.forgotten_at),
            hits=[HitOut.of(hit, described.get(hit.holder_id)) for hit in hits[:MAX_INLINE_FINDINGS]],
            has_more_hits=len(hits) > MAX_INLINE_FINDINGS,
            not_searched=_gaps_of(trace),
        )


def _gaps_of(trace: Trace) -> list[GapOut]:
    # `was_cut_short` and `passed_over` say the rest, and a trace of 0.1.0 reads as it did.
    in_holders = gaps_of(trace).exclude(cause__in=(CUT_SHORT, PASSED_OVER, OLDER_RELEASE))
    by_cause = in_holders.order_by().values("holder_id", "store", "cause")
    counted = by_cause.annotate(first_id=Min("id"), count=Sum("gap_count")).order_by("first_id")
    counts = dict(counted.values_list("first_id", "count")[:MAX_INLINE_FINDINGS])
    gaps = []
    for hit in Hit.objects.filter(id__in=counts).order_by("id"):
        gap = read_gap(hit)
        gaps.append(
            GapOut(
                holder_id=hit.holder_id,
                run_id=hit.run_id,
                store=hit.store,
                why=gap.why,
                count=counts[hit.id],
                example=gap.where,
            )
        )
    return gaps


class OutsideCopyOut(BaseModel, from_attributes=True):
    id: str
    store: str
    label: str
    owner: str
    advice: str
    signed_off_by: str
    signed_off_at: datetime | None
    note: str


class ErasureOut(BaseModel):
    id: str
    status: ErasureStatus
    request_id: str | None
    run_ids: list[str]
    file_ids: list[str]
    other_ids: list[str]
    reason: str
    receipt: dict[str, Any] | None = Field(description="Signed. Null while it is running.")
    outside_copies: list[OutsideCopyOut]

    @classmethod
    def of(cls, erasure: Erasure) -> "ErasureOut":
        copies = [OutsideCopyOut.model_validate(copy) for copy in erasure.outside_copies.order_by("id")]
        return cls(
            id=erasure.id,
            status=ErasureStatus(erasure.status),
            request_id=erasure.request_id,
            run_ids=erasure.run_ids,
            file_ids=erasure.file_ids,
            other_ids=erasure.other_ids,
            reason=erasure.reason,
            receipt=erasure.receipt,
            outside_copies=copies,
        )


class HoldOut(BaseModel):
    id: str
    run_id: str
    reason: str
    placed_by: str
    created_at: datetime

    @classmethod
    def of(cls, hold: Hold) -> "HoldOut":
        return cls(
            id=hold.id, run_id=hold.run_id, reason=hold.reason, placed_by=hold.actor_name, created_at=hold.created_at
        )


class RequestOut(BaseModel):
    id: str
    reference: str
    owner: str
    due_on: date
    status: Literal["open", "closed"]
    obstacle: str | None = Field(description="Why it can't be closed yet.")
    not_searched: int = Field(description="How many places were not searched, and are neither erased nor cleared.")
    newer_than_trace: int = Field(
        description="How many runs, uploads and their like were added or used since it was traced. 0 once it is closed."
    )
    trace_ids: list[str]
    erasure_ids: list[str]

    @classmethod
    def of(cls, request: DeletionRequest) -> "RequestOut":
        standing = progress_of(request)
        return cls(
            id=request.id,
            reference=request.reference,
            owner=request.owner.username,
            due_on=request.due_on,
            status="closed" if request.closed_at else "open",
            obstacle=standing.obstacle or None,
            not_searched=standing.open_gaps,
            newer_than_trace=count_newer_than(list(request.traces.all())) if request.is_open else 0,
            trace_ids=sorted(request.traces.values_list("id", flat=True)),
            erasure_ids=sorted(erasures_of(request).values_list("id", flat=True)),
        )


class HoldingOut(BaseModel):
    store: str
    label: str
    place: str
    is_erased_by_sandgate: bool = Field(description="Apart from copies that have advice.")
    copies: list[Copy]

    @classmethod
    def of(cls, holding: StoreContents) -> "HoldingOut":
        store = holding.store
        return cls(
            store=store.name,
            label=store.label,
            place=store.place.name.lower(),
            is_erased_by_sandgate=store.is_erased,
            copies=holding.copies,
        )


class OutsideStoreOut(NewStore, from_attributes=True):
    id: str


class CheckpointOut(BaseModel):
    size: int
    note: str
    key: str


class VerificationOut(BaseModel):
    verifies: bool
    entries: int
    problem: str | None
