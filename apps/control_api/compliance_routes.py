"""Data maps, traces, erasures, holds and deletion requests."""

import functools
from typing import Any

from ninja import Query, Router

from apps.accounts.models import Role
from apps.accounts.tokens import TokenRequest
from apps.compliance import casework, holds, outside_stores, receipts, requests
from apps.compliance.data_map import data_map
from apps.compliance.erasure.execute import retry_now
from apps.compliance.erasure.request import request_erasure
from apps.compliance.erasure.selection import select_for_erasure
from apps.compliance.holders import registry as holders
from apps.compliance.models import DeletionRequest, Erasure, Trace
from apps.compliance.trace import request as trace_request
from apps.compliance.trace.request import forget_traces, hits_of
from apps.control_api import compliance_schemas as schemas
from apps.control_api.listing import ControlQuery, listing
from apps.control_api.schemas import Listing
from apps.core.api import refuse_other_filters
from apps.runs.opening import open_run
from apps.runs.selectors import get_run, require_may_delete

router = Router()


@router.get("/runs/{run_id}/data-map", response=Listing[schemas.HoldingOut])
def read_data_map(request: TokenRequest, run_id: str) -> Listing[schemas.HoldingOut]:
    require_may_delete(request.auth, get_run(request.auth, run_id))
    holdings = data_map(open_run(request.auth, run_id, unless_own=True))
    return Listing(data=[schemas.HoldingOut.of(holding) for holding in holdings], has_more=False)


@router.post("/traces", response=schemas.TraceOut)
def start_trace(request: TokenRequest, body: schemas.NewTrace) -> schemas.TraceOut:
    values = [body.value, *body.values] if body.value else body.values
    trace = trace_request.start_trace(
        access=request.auth, values=values, metadata=body.metadata, request_id=body.request_id
    )
    return schemas.TraceOut.of(trace)


@router.get("/traces/{trace_id}", response=schemas.TraceOut)
def retrieve_trace(request: TokenRequest, trace_id: str) -> schemas.TraceOut:
    return schemas.TraceOut.of(casework.get(Trace, request.auth, trace_id))


@router.get("/traces/{trace_id}/hits", response=Listing[schemas.HitOut])
def list_hits(request: TokenRequest, trace_id: str, query: Query[ControlQuery]) -> Listing[schemas.HitOut]:
    refuse_other_filters(request.GET)
    trace = casework.get(Trace, request.auth, trace_id)
    hits = hits_of(trace)
    describe = functools.cache(lambda holder_id: holders.describe([holder_id]).get(holder_id))
    return listing(hits, query, lambda hit: schemas.HitOut.of(hit, describe(hit.holder_id)))


@router.post("/traces/{trace_id}/forget", response=schemas.TraceOut)
def forget_trace(request: TokenRequest, trace_id: str) -> schemas.TraceOut:
    """Destroys the values that it looked for."""
    trace = casework.get(Trace, request.auth, trace_id)
    forget_traces([trace], actor=request.auth.user)
    return retrieve_trace(request, trace_id)


@router.post("/erasures", response=schemas.ErasureOut)
def start_erasure(request: TokenRequest, body: schemas.NewErasure) -> schemas.ErasureOut:
    """All or nothing: 404 if an id is unknown, 409 if a run is held, and 400 if something can't be erased."""
    selection = select_for_erasure(request.auth, [*body.run_ids, *body.file_ids, *body.other_ids])
    started = request_erasure(access=request.auth, selection=selection, reason=body.reason, request_id=body.request_id)
    return schemas.ErasureOut.of(started)


@router.get("/erasures", response=Listing[schemas.ErasureOut])
def list_erasures(request: TokenRequest, query: Query[ControlQuery]) -> Listing[schemas.ErasureOut]:
    """Newest first."""
    refuse_other_filters(request.GET)
    return listing(casework.visible(Erasure, request.auth), query, schemas.ErasureOut.of, newest_first=True)


@router.get("/erasures/{erasure_id}", response=schemas.ErasureOut)
def retrieve_erasure(request: TokenRequest, erasure_id: str) -> schemas.ErasureOut:
    return schemas.ErasureOut.of(casework.get_erasure(request.auth, erasure_id))


@router.post("/erasures/{erasure_id}/retry", response=schemas.ErasureOut)
def retry_erasure(request: TokenRequest, erasure_id: str) -> schemas.ErasureOut:
    """An incomplete one is also retried by itself."""
    retry_now(access=request.auth, erasure_id=erasure_id)
    return retrieve_erasure(request, erasure_id)


@router.post("/erasures/{erasure_id}/copies/{copy_id}/sign-off", response=schemas.ErasureOut)
def sign_off_copy(request: TokenRequest, erasure_id: str, copy_id: str, body: schemas.Note) -> schemas.ErasureOut:
    receipts.sign_off(access=request.auth, erasure_id=erasure_id, copy_id=copy_id, note=body.note)
    return retrieve_erasure(request, erasure_id)


@router.post("/holds", response=schemas.HoldOut)
def place_hold(request: TokenRequest, body: schemas.NewHold) -> schemas.HoldOut:
    placed = holds.place_holds(access=request.auth, run_ids=[body.run_id], reason=body.reason)
    return schemas.HoldOut.of(placed[0])


@router.get("/holds", response=Listing[schemas.HoldOut])
def list_holds(request: TokenRequest, query: Query[ControlQuery]) -> Listing[schemas.HoldOut]:
    refuse_other_filters(request.GET)
    return listing(holds.visible_holds(request.auth), query, schemas.HoldOut.of)


@router.delete("/holds/{hold_id}", response=dict[str, str | bool])
def release_hold(request: TokenRequest, hold_id: str) -> dict[str, str | bool]:
    holds.release_hold(access=request.auth, hold_id=hold_id)
    return {"id": hold_id, "deleted": True}


@router.post("/deletion-requests", response=schemas.RequestOut)
def open_request(request: TokenRequest, body: schemas.NewRequest) -> schemas.RequestOut:
    return schemas.RequestOut.of(requests.create_request(access=request.auth, **body.model_dump()))


@router.get("/deletion-requests", response=Listing[schemas.RequestOut])
def list_requests(request: TokenRequest, query: Query[ControlQuery]) -> Listing[schemas.RequestOut]:
    """Newest first."""
    refuse_other_filters(request.GET)
    return listing(casework.visible(DeletionRequest, request.auth), query, schemas.RequestOut.of, newest_first=True)


@router.get("/deletion-requests/{request_id}", response=schemas.RequestOut)
def retrieve_request(request: TokenRequest, request_id: str) -> schemas.RequestOut:
    return schemas.RequestOut.of(casework.get(DeletionRequest, request.auth, request_id))


@router.post("/deletion-requests/{request_id}/close", response=schemas.RequestOut)
def close_request(request: TokenRequest, request_id: str, body: schemas.Note) -> schemas.RequestOut:
    """409 until each erasure is complete, each outside copy is signed off, and each gap is erased or cleared."""
    return schemas.RequestOut.of(requests.close_request(access=request.auth, request_id=request_id, note=body.note))


@router.get("/deletion-requests/{request_id}/receipt", response=dict[str, Any])
def retrieve_request_receipt(request: TokenRequest, request_id: str) -> dict[str, Any]:
    """Signed. 409 while the request is open."""
    return requests.receipt_of(casework.get(DeletionRequest, request.auth, request_id))


@router.get("/projects/{slug}/stores", response=Listing[schemas.OutsideStoreOut])
def list_stores(request: TokenRequest, slug: str, query: Query[ControlQuery]) -> Listing[schemas.OutsideStoreOut]:
    refuse_other_filters(request.GET)
    stores = request.auth.project(slug, Role.COMPLIANCE).outside_stores.all()
    return listing(stores, query, schemas.OutsideStoreOut.model_validate)


@router.post("/projects/{slug}/stores", response=schemas.OutsideStoreOut)
def add_store(request: TokenRequest, slug: str, body: outside_stores.NewStore) -> schemas.OutsideStoreOut:
    store = outside_stores.add_store(access=request.auth, project_id=request.auth.project(slug).id, new=body)
    return schemas.OutsideStoreOut.model_validate(store)


@router.delete("/projects/{slug}/stores/{store_id}", response={204: None})
def remove_store(request: TokenRequest, slug: str, store_id: str) -> None:
    outside_stores.remove_store(access=request.auth, project_id=request.auth.project(slug).id, store_id=store_id)
