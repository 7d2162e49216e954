"""`/api/v1`: the control API."""

from collections.abc import Callable
from typing import TypeVar

from django.db.models import QuerySet
from django.http import HttpResponse, HttpResponseBase
from ninja import Query
from pydantic import Field

from apps.accounts.access import readable_audit
from apps.accounts.tokens import BearerToken, TokenRequest
from apps.approvals.decisions import decide
from apps.approvals.models import ApprovalStatus
from apps.approvals.selectors import get_approval, visible_approvals
from apps.control_api import policy_routes, workspace_routes
from apps.control_api.schemas import (
    ApprovalOut,
    AuditOut,
    ConnectionOut,
    DecisionRequest,
    Listing,
    RunOut,
    StopRequest,
    ToolCallOut,
)
from apps.core.api import ListQuery, make_api, refuse_other_filters
from apps.core.errors import NotFound
from apps.core.paging import M, paginate
from apps.egress.models import Connection
from apps.execution.endings import request_stop, resume_run
from apps.exports.artifacts import response_for_review
from apps.exports.transcript import output_response
from apps.runs.models import RunState
from apps.runs.selectors import get_run, model_calls_of, visible_runs

T = TypeVar("T")
api = make_api(auth=BearerToken(), urls_namespace="control_api", title="Sandgate control API", version="1")
for routes in (policy_routes, workspace_routes):
    api.add_router("", routes.router)


class ControlQuery(ListQuery):
    limit: int = Field(100, ge=1, le=100)


@api.get("/runs", response=Listing[RunOut])
def list_runs(request: TokenRequest, query: Query[ControlQuery], state: RunState | None = None) -> Listing[RunOut]:
    """Newest first."""
    refuse_other_filters(request.GET, "state")
    runs = visible_runs(request.auth)
    return _listing(runs.filter(state=state) if state else runs, query, RunOut.of, newest_first=True)


@api.get("/runs/{run_id}", response=RunOut)
def retrieve_run(request: TokenRequest, run_id: str) -> RunOut:
    return RunOut.of(get_run(request.auth, run_id))


@api.post("/runs/{run_id}/stop", response=RunOut)
def stop(request: TokenRequest, run_id: str, body: StopRequest) -> RunOut:
    """The state is `stopping` until the run's host has checked that no process is left."""
    return RunOut.of(request_stop(access=request.auth, run_id=run_id, reason=body.reason))


@api.post("/runs/{run_id}/resume", response=RunOut)
def resume(request: TokenRequest, run_id: str) -> RunOut:
    return RunOut.of(resume_run(access=request.auth, run_id=run_id))


@api.get("/runs/{run_id}/tool-calls", response=Listing[ToolCallOut])
def list_tool_calls(request: TokenRequest, run_id: str, query: Query[ControlQuery]) -> Listing[ToolCallOut]:
    """Every call that the model made, oldest first."""
    refuse_other_filters(request.GET)
    return _listing(model_calls_of(get_run(request.auth, run_id).id), query, ToolCallOut.of)


@api.get("/runs/{run_id}/tool-calls/{call_id}/output")
def tool_call_output(request: TokenRequest, run_id: str, call_id: str) -> HttpResponse:
    """The stored bytes. If the output was too long to store whole, a mark stands at the cut."""
    run = get_run(request.auth, run_id)
    call = model_calls_of(run.id).filter(id=call_id).first()
    if call is None:
        raise NotFound(f"There is no tool call '{call_id}'.")
    return output_response(access=request.auth, run=run, call=call)


@api.get("/runs/{run_id}/connections", response=Listing[ConnectionOut])
def list_connections(request: TokenRequest, run_id: str, query: Query[ControlQuery]) -> Listing[ConnectionOut]:
    """Oldest first."""
    refuse_other_filters(request.GET)
    return _listing(Connection.objects.filter(run=get_run(request.auth, run_id)), query, ConnectionOut.of)


@api.get("/approvals", response=Listing[ApprovalOut])
def list_approvals(
    request: TokenRequest, query: Query[ControlQuery], run: str | None = None, status: ApprovalStatus | None = None
) -> Listing[ApprovalOut]:
    """Oldest first."""
    refuse_other_filters(request.GET, "run", "status")
    approvals = visible_approvals(request.auth)
    if run:
        approvals = approvals.filter(run_id=run)
    if status:
        approvals = approvals.filter(status=status)
    return _listing(approvals, query, ApprovalOut.of)


@api.get("/approvals/{approval_id}", response=ApprovalOut)
def retrieve_approval(request: TokenRequest, approval_id: str) -> ApprovalOut:
    return ApprovalOut.of(get_approval(request.auth, approval_id))


@api.post("/approvals/{approval_id}/decision", response=ApprovalOut)
def send_decision(request: TokenRequest, approval_id: str, body: DecisionRequest) -> ApprovalOut:
    approval = decide(
        access=request.auth, approval_id=approval_id, choice=body.decision, digest=body.digest, reason=body.reason or ""
    )
    return ApprovalOut.of(approval)


@api.get("/approvals/{approval_id}/file")
def file_under_review(request: TokenRequest, approval_id: str) -> HttpResponseBase:
    """The file that a request of the kind `export` is about, for someone who can decide it."""
    return response_for_review(access=request.auth, approval=get_approval(request.auth, approval_id))


@api.get("/audit", response=Listing[AuditOut])
def list_audit(request: TokenRequest, query: Query[ControlQuery], run: str | None = None) -> Listing[AuditOut]:
    """Oldest first."""
    refuse_other_filters(request.GET, "run")
    entries = readable_audit(request.auth)
    return _listing(entries.filter(run_id=run) if run else entries, query, AuditOut.of)


def _listing(rows: QuerySet[M], query: ListQuery, shape: Callable[[M], T], *, newest_first: bool = False) -> Listing[T]:
    page = paginate(rows, limit=query.limit, after=query.after, newest_first=newest_first)
    return Listing(data=[shape(row) for row in page.rows], has_more=page.has_more)
