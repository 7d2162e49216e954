"""`/api/v1`: the control API, assembled from its routers, and the routes for a run itself.

The OpenAPI document is made from this package. A route's module and function name form its operation id, its docstring
is its description, and a schema's class name and docstring are published too. So changing those changes the API.
"""

from ninja import Query

from apps.accounts.tokens import BearerToken, TokenRequest
from apps.control_api import (
    approval_routes,
    audit_routes,
    backend_routes,
    budget_routes,
    call_routes,
    compliance_routes,
    document_routes,
    flow_routes,
    gap_routes,
    operation_routes,
    policy_routes,
    preview_routes,
    pull_request_routes,
    snapshot_routes,
    workspace_routes,
)
from apps.control_api.listing import ControlQuery, listing
from apps.control_api.schemas import ConnectionOut, Listing, RequestOut, RunOut, StopRequest
from apps.core.api import make_api, refuse_other_filters
from apps.egress.models import Connection, RequestRecord
from apps.lifecycle.deferred_stops.deferring import DeferredStopOut
from apps.lifecycle.expiry import keep_alive
from apps.lifecycle.inputs import retry_turn
from apps.lifecycle.pause import pause_run
from apps.lifecycle.stop import request_stop, resume_run
from apps.operations.alerts import with_stuck_reason
from apps.runs.models import RunState
from apps.runs.opening import open_run
from apps.runs.selectors import visible_runs

api = make_api(auth=BearerToken(), urls_namespace="control_api", title="Sandgate control API", version="1")
for routes in (
    approval_routes,
    audit_routes,
    backend_routes,
    budget_routes,
    compliance_routes,
    flow_routes,
    gap_routes,
    document_routes,
    call_routes,
    operation_routes,
    policy_routes,
    preview_routes,
    pull_request_routes,
    snapshot_routes,
    workspace_routes,
):
    api.add_router("", routes.router)


@api.get("/runs", response=Listing[RunOut])
def list_runs(request: TokenRequest, query: Query[ControlQuery], state: RunState | None = None) -> Listing[RunOut]:
    """Newest first."""
    refuse_other_filters(request.GET, "state")
    runs = with_stuck_reason(visible_runs(request.auth))
    if state:
        runs = runs.filter(state=state)
    return listing(runs, query, RunOut.of, newest_first=True)


@api.get("/runs/{run_id}", response=RunOut)
def retrieve_run(request: TokenRequest, run_id: str) -> RunOut:
    return RunOut.of(open_run(request.auth, run_id, unless_own=True))


@api.post("/runs/{run_id}/stop", response={200: RunOut, 202: DeferredStopOut})
def stop(request: TokenRequest, run_id: str, body: StopRequest) -> RunOut:
    """The state is `stopping` until the run's host has checked that no process is left."""
    return RunOut.of(request_stop(access=request.auth, run_id=run_id, reason=body.reason))


@api.post("/runs/{run_id}/pause", response=RunOut)
def pause(request: TokenRequest, run_id: str) -> RunOut:
    """`is_frozen` turns true once the run's host has frozen its processes."""
    return RunOut.of(pause_run(access=request.auth, run_id=run_id))


@api.post("/runs/{run_id}/retry", response=RunOut)
def retry(request: TokenRequest, run_id: str) -> RunOut:
    """Goes on from where the last turn failed."""
    return RunOut.of(retry_turn(access=request.auth, run_id=run_id))


@api.post("/runs/{run_id}/keepalive", response=RunOut)
def keepalive(request: TokenRequest, run_id: str) -> RunOut:
    """Suspension and expiry count from now."""
    return RunOut.of(keep_alive(access=request.auth, run_id=run_id))


@api.post("/runs/{run_id}/resume", response=RunOut)
def resume(request: TokenRequest, run_id: str) -> RunOut:
    return RunOut.of(resume_run(access=request.auth, run_id=run_id))


@api.get("/runs/{run_id}/connections", response=Listing[ConnectionOut])
def list_connections(request: TokenRequest, run_id: str, query: Query[ControlQuery]) -> Listing[ConnectionOut]:
    """Oldest first."""
    refuse_other_filters(request.GET)
    run = open_run(request.auth, run_id, unless_own=True)
    return listing(Connection.objects.filter(run=run), query, ConnectionOut.of)


@api.get("/runs/{run_id}/requests", response=Listing[RequestOut])
def list_requests(request: TokenRequest, run_id: str, query: Query[ControlQuery]) -> Listing[RequestOut]:
    """The HTTP requests and pushes that the proxy read, oldest first."""
    refuse_other_filters(request.GET)
    run = open_run(request.auth, run_id, unless_own=True)
    return listing(RequestRecord.objects.filter(run=run), query, RequestOut.of)
