"""Data maps, traces, erasures, holds and deletion requests."""

from ninja import Query, Router

from apps.accounts.models import Role
from apps.accounts.tokens import TokenRequest
from apps.compliance import casework, erasing, erasure, holds, outside_stores, receipts, requests, traces
from apps.compliance.data_map import data_map
from apps.compliance.models import DeletionRequest, Erasure, Trace
from apps.control_api import compliance_schemas as shapes
from apps.control_api.listing import ControlQuery, listing
from apps.control_api.schemas import Listing
from apps.core.api import refuse_other_filters
from apps.runs.opening import open_run
from apps.runs.selectors import get_run, require_may_delete

router = Router()


@router.get("/runs/{run_id}/data-map", response=Listing[shapes.HoldingOut])
def read_data_map(request: TokenRequest, run_id: str) -> Listing[shapes.HoldingOut]:
    require_may_delete(request.auth, get_run(request.auth, run_id))
    holdings = data_map(open_run(request.auth, run_id, unless_own=True))
    return Listing(data=list(map(shapes.HoldingOut.of, holdings)), has_more=False)


@router.post("/traces", response=shapes.TraceOut)
def start_trace(request: TokenRequest, body: shapes.NewTrace) -> shapes.TraceOut:
    values = [*filter(None, [body.value]), *body.values]
    trace = traces.start_trace(access=request.auth, values=values, metadata=body.metadata, request_id=body.request_id)
    return shapes.TraceOut.of(trace)


@router.get("/traces/{trace_id}", response=shapes.TraceOut)
def retrieve_trace(request: TokenRequest, trace_id: str) -> shapes.TraceOut:
    return shapes.TraceOut.of(casework.get(Trace, request.auth, trace_id))


@router.get("/traces/{trace_id}/hits", response=Listing[shapes.HitOut])
def list_hits(request: TokenRequest, trace_id: str, query: Query[ControlQuery]) -> Listing[shapes.HitOut]:
    refuse_other_filters(request.GET)
    return listing(traces.hits_of(casework.get(Trace, request.auth, trace_id)), query, shapes.HitOut.of)


@router.post("/traces/{trace_id}/forget", response=shapes.TraceOut)
def forget_trace(request: TokenRequest, trace_id: str) -> shapes.TraceOut:
    """Destroys the values that it looked for."""
    traces.forget([casework.get(Trace, request.auth, trace_id)], actor=request.auth.user)
    return retrieve_trace(request, trace_id)


@router.post("/erasures", response=shapes.ErasureOut)
def start_erasure(request: TokenRequest, body: shapes.NewErasure) -> shapes.ErasureOut:
    """All or nothing: 404 if a run is unknown, and 409 if one is held."""
    selection = erasure.select(request.auth, body.run_ids, body.file_ids)
    return shapes.ErasureOut.of(
        erasure.request_erasure(
            access=request.auth, selection=selection, reason=body.reason, request_id=body.request_id
        )
    )


@router.get("/erasures", response=Listing[shapes.ErasureOut])
def list_erasures(request: TokenRequest, query: Query[ControlQuery]) -> Listing[shapes.ErasureOut]:
    """Newest first."""
    refuse_other_filters(request.GET)
    return listing(casework.visible(Erasure, request.auth), query, shapes.ErasureOut.of, newest_first=True)


@router.get("/erasures/{erasure_id}", response=shapes.ErasureOut)
def retrieve_erasure(request: TokenRequest, erasure_id: str) -> shapes.ErasureOut:
    return shapes.ErasureOut.of(casework.get_erasure(request.auth, erasure_id))


@router.post("/erasures/{erasure_id}/retry", response=shapes.ErasureOut)
def retry_erasure(request: TokenRequest, erasure_id: str) -> shapes.ErasureOut:
    """An incomplete one is also retried by itself."""
    erasing.retry_now(access=request.auth, erasure_id=erasure_id)
    return retrieve_erasure(request, erasure_id)


@router.post("/erasures/{erasure_id}/copies/{copy_id}/sign-off", response=shapes.ErasureOut)
def sign_off_copy(request: TokenRequest, erasure_id: str, copy_id: str, body: shapes.Note) -> shapes.ErasureOut:
    receipts.sign_off(access=request.auth, erasure_id=erasure_id, copy_id=copy_id, note=body.note)
    return retrieve_erasure(request, erasure_id)


@router.post("/holds", response=shapes.HoldOut)
def place_hold(request: TokenRequest, body: shapes.NewHold) -> shapes.HoldOut:
    return shapes.HoldOut.of(holds.place_holds(access=request.auth, run_ids=[body.run_id], reason=body.reason)[0])


@router.get("/holds", response=Listing[shapes.HoldOut])
def list_holds(request: TokenRequest, query: Query[ControlQuery]) -> Listing[shapes.HoldOut]:
    refuse_other_filters(request.GET)
    return listing(holds.visible_holds(request.auth), query, shapes.HoldOut.of)


@router.delete("/holds/{hold_id}", response=dict[str, str | bool])
def release_hold(request: TokenRequest, hold_id: str) -> dict[str, str | bool]:
    holds.release_hold(access=request.auth, hold_id=hold_id)
    return {"id": hold_id, "deleted": True}


@router.post("/deletion-requests", response=shapes.RequestOut)
def open_request(request: TokenRequest, body: shapes.NewRequest) -> shapes.RequestOut:
    return shapes.RequestOut.of(requests.create_request(access=request.auth, **body.model_dump()))


@router.get("/deletion-requests", response=Listing[shapes.RequestOut])
def list_requests(request: TokenRequest, query: Query[ControlQuery]) -> Listing[shapes.RequestOut]:
    """Newest first."""
    refuse_other_filters(request.GET)
    return listing(casework.visible(DeletionRequest, request.auth), query, shapes.RequestOut.of, newest_first=True)


@router.get("/deletion-requests/{request_id}", response=shapes.RequestOut)
def retrieve_request(request: TokenRequest, request_id: str) -> shapes.RequestOut:
    return shapes.RequestOut.of(casework.get(DeletionRequest, request.auth, request_id))


@router.post("/deletion-requests/{request_id}/close", response=shapes.RequestOut)
def close_request(request: TokenRequest, request_id: str, body: shapes.Note) -> shapes.RequestOut:
    """409 until each erasure is complete and each outside copy is signed off."""
    return shapes.RequestOut.of(requests.close_request(access=request.auth, request_id=request_id, note=body.note))


@router.get("/projects/{slug}/stores", response=Listing[shapes.OutsideStoreOut])
def list_stores(request: TokenRequest, slug: str, query: Query[ControlQuery]) -> Listing[shapes.OutsideStoreOut]:
    refuse_other_filters(request.GET)
    stores = request.auth.project(slug, Role.COMPLIANCE).outside_stores.all()
    return listing(stores, query, shapes.OutsideStoreOut.model_validate)


@router.post("/projects/{slug}/stores", response=shapes.OutsideStoreOut)
def add_store(request: TokenRequest, slug: str, body: outside_stores.NewStore) -> shapes.OutsideStoreOut:
    store = outside_stores.add_store(access=request.auth, project_id=request.auth.project(slug).id, new=body)
    return shapes.OutsideStoreOut.model_validate(store)


@router.delete("/projects/{slug}/stores/{store_id}", response={204: None})
def remove_store(request: TokenRequest, slug: str, store_id: str) -> None:
    outside_stores.remove_store(access=request.auth, project_id=request.auth.project(slug).id, store_id=store_id)
