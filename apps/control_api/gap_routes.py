"""What traces could not search: listing it by name, downloading it, and clearing it under a deletion request."""

import functools
from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpResponseBase
from ninja import Query, Router
from pydantic import BaseModel, Field

from apps.accounts.tokens import TokenRequest
from apps.compliance import casework
from apps.compliance.clearings import GapChoice, clear_gaps
from apps.compliance.holders import registry as holders
from apps.compliance.holders.interface import Holder
from apps.compliance.models import Clearing, DeletionRequest, Hit, Trace
from apps.compliance.trace.gaps import current_gaps, gaps_of, get_gap, read_gap
from apps.control_api.compliance_schemas import HolderOut, Text
from apps.control_api.listing import ControlQuery, listing
from apps.control_api.schemas import Listing
from apps.core.api import Body, refuse_other_filters
from apps.core.errors import BadRequest
from apps.exports.stored_files import can_download, stored_file_response

router = Router()


class NewClearing(Body):
    ids: list[str] | None = Field(None, description="Each is an `id` or a `holder_id` from the list.")
    all: bool = Field(False, description="Clears all that the request's finished traces list.")
    note: Text


class ClearingOut(BaseModel):
    id: str
    cleared_by: str
    created_at: datetime
    note: str
    count: int

    @classmethod
    def of(cls, clearing: Clearing) -> "ClearingOut":
        return cls(
            id=clearing.id,
            cleared_by=clearing.actor_name,
            created_at=clearing.created_at,
            note=clearing.note,
            count=clearing.count,
        )


class NotSearchedOut(BaseModel):
    id: str
    trace_id: str
    holder_id: str = Field(description="Of what it is in, or of the trace if that was cut short or passed runs over.")
    holder: HolderOut | None
    store: str
    where: str
    path: str = Field(description="Of the outermost file, if it is in one.")
    why: str
    count: int = Field(description="How many places it stands for. That is 1 for a file.")
    is_downloadable: bool
    clearing: ClearingOut | None

    @classmethod
    def of(cls, hit: Hit, holder: Holder | None) -> "NotSearchedOut":
        gap = read_gap(hit)
        return cls(
            id=hit.id,
            trace_id=hit.trace_id,
            holder_id=hit.holder_id,
            holder=HolderOut.of(holder) if holder else None,
            store=hit.store,
            where=gap.where,
            path=gap.path,
            why=gap.why,
            count=hit.gap_count,
            is_downloadable=can_download(hit.holder_id, hit.store, gap.path),
            clearing=ClearingOut.of(hit.clearing) if hit.clearing else None,
        )


@router.get("/traces/{trace_id}/not-searched", response=Listing[NotSearchedOut])
def list_trace_gaps(request: TokenRequest, trace_id: str, query: Query[ControlQuery]) -> Listing[NotSearchedOut]:
    refuse_other_filters(request.GET)
    return _listing(gaps_of(casework.get(Trace, request.auth, trace_id)), query)


@router.get("/traces/{trace_id}/not-searched/{gap_id}/content")
def download_gap(request: TokenRequest, trace_id: str, gap_id: str) -> HttpResponseBase:
    """The outermost file. The download is audited."""
    hit = get_gap(casework.get(Trace, request.auth, trace_id), gap_id)
    gap = read_gap(hit)
    return stored_file_response(
        access=request.auth, holder_id=hit.holder_id, store=hit.store, path=gap.path, version=gap.version
    )


@router.get("/deletion-requests/{request_id}/not-searched", response=Listing[NotSearchedOut])
def list_request_gaps(request: TokenRequest, request_id: str, query: Query[ControlQuery]) -> Listing[NotSearchedOut]:
    """The request waits for each that has no `clearing`."""
    refuse_other_filters(request.GET)
    traces = casework.get(DeletionRequest, request.auth, request_id).traces.all()
    return _listing(current_gaps(list(traces)), query)


@router.post("/deletion-requests/{request_id}/clearings", response=ClearingOut)
def add_clearing(request: TokenRequest, request_id: str, body: NewClearing) -> ClearingOut:
    casework.get(DeletionRequest, request.auth, request_id)
    if body.all == (body.ids is not None):
        raise BadRequest("Give either `ids` or `all`.", param="ids")
    clearing = clear_gaps(access=request.auth, request_id=request_id, choice=GapChoice(ids=body.ids), note=body.note)
    return ClearingOut.of(clearing)


def _listing(gaps: QuerySet[Hit], query: ControlQuery) -> Listing[NotSearchedOut]:
    describe = functools.cache(lambda holder_id: holders.describe([holder_id]).get(holder_id))
    return listing(gaps.select_related("clearing"), query, lambda hit: NotSearchedOut.of(hit, describe(hit.holder_id)))
