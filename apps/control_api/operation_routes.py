"""The routes for operators: alerts, stopping and resuming many runs, a run's processes, and workers."""

from datetime import datetime
from typing import Annotated

from ninja import Query, Router
from pydantic import BaseModel, Field

from apps.accounts.access import operated_projects
from apps.accounts.tokens import TokenRequest
from apps.approvals.decisions import MAX_REASON_LENGTH
from apps.control_api.listing import ControlQuery, listing
from apps.control_api.schemas import Listing
from apps.core.api import Body, refuse_other_filters
from apps.core.errors import BadRequest
from apps.lifecycle import bulk_resume, bulk_stop
from apps.lifecycle.ask_host.messages import ProcessEntry
from apps.lifecycle.deferred_stops.deferring import DeferredStopOut
from apps.lifecycle.models import Host
from apps.operations import alerts, fleet, processes
from apps.operations.models import Alert, Cause
from apps.runs.halts import halts_of
from apps.runs.selectors import get_run

router = Router()
Name = Annotated[str, Field(pattern=r"^[\w-]+$")]


class AlertOut(BaseModel):
    id: str
    cause: Cause
    message: str
    run_id: str | None
    subject_id: str | None
    created_at: datetime
    acknowledged_by: str | None

    @classmethod
    def of(cls, alert: Alert) -> "AlertOut":
        return cls(
            id=alert.id,
            cause=Cause(alert.cause),
            message=alert.message,
            run_id=alert.run_id or None,
            subject_id=alert.subject_id or None,
            created_at=alert.created_at,
            acknowledged_by=alert.acknowledged_by or None,
        )


class StopsRequest(Body):
    reason: str = Field(max_length=MAX_REASON_LENGTH)
    run_ids: list[Name] | None = Field(None, max_length=1000)
    project: Name | None = None
    everything: bool = Field(False, description="Also refuses new runs in the token's project until it is lifted.")


class StopsOut(BaseModel):
    run_ids: list[str] = Field(description="Those that this stopped.")
    unanswered_worker_ids: list[str] | None = Field(
        None, description="For a project or everything: the workers that didn't say what they hold."
    )


class SwitchOut(BaseModel):
    is_on: bool
    run_ids: list[str] = Field(description="Those that it stopped the last time, and that nobody has resumed.")
    is_nothing_left: bool = Field(description="It is on, each stop is confirmed, and each worker reports no process.")
    unanswered_worker_ids: list[str] = Field(description="While it is on: the workers whose runs are unknown.")


class ResumesRequest(Body):
    run_ids: list[Name] = Field(max_length=1000)


class ResumesOut(BaseModel):
    run_ids: list[str] = Field(description="Those that this resumed.")
    refused: dict[str, str] = Field(description="Why each of the others was not, by its id.")


class DrainRequest(Body):
    draining: bool


class WorkerOut(BaseModel):
    id: str
    name: str
    version: str
    state: str = Field(description="serving, draining, lost or exited")
    seen_at: datetime | None = Field(description="When it last reported the four figures that follow.")
    slots: int
    busy_slots: int
    sandboxes: int
    free_bytes: int
    workspaces: int

    @classmethod
    def of(cls, host: Host, workspaces: int) -> "WorkerOut":
        return cls(
            id=host.id,
            name=host.name,
            version=host.version,
            state=host.state,
            seen_at=host.seen_at,
            slots=host.slots,
            busy_slots=host.busy_slots,
            sandboxes=host.sandboxes,
            free_bytes=host.free_bytes,
            workspaces=workspaces,
        )


@router.get("/alerts", response=Listing[AlertOut])
def list_alerts(request: TokenRequest, query: Query[ControlQuery]) -> Listing[AlertOut]:
    """Those whose cause lasts, oldest first."""
    refuse_other_filters(request.GET)
    return listing(alerts.alerts_for(request.auth).filter(resolved_at=None), query, AlertOut.of)


@router.post("/alerts/{alert_id}/acknowledge", response=AlertOut)
def acknowledge(request: TokenRequest, alert_id: str) -> AlertOut:
    return AlertOut.of(alerts.acknowledge(access=request.auth, alert_id=alert_id))


@router.post("/stops", response={200: StopsOut, 202: DeferredStopOut}, exclude_none=True)
def stop_many(request: TokenRequest, body: StopsRequest) -> StopsOut:
    access = request.auth
    reason = body.reason
    targets_given = [body.run_ids is not None, body.project is not None, body.everything]
    if targets_given.count(True) != 1:
        raise BadRequest("Give exactly one of 'run_ids', 'project' and 'everything'.")
    if body.run_ids is not None:
        selected = bulk_stop.stop_selection(access=access, run_ids=body.run_ids, reason=reason)
        return StopsOut(run_ids=selected.run_ids)
    if body.project is not None:
        stopped = bulk_stop.stop_project(access=access, slug=body.project, reason=reason)
    else:
        stopped = bulk_stop.stop_everything(access=access, reason=reason)
    return StopsOut(run_ids=stopped.run_ids, unanswered_worker_ids=[host.id for host in stopped.silent_workers])


@router.get("/stops/everything", response=SwitchOut)
def get_switch(request: TokenRequest) -> SwitchOut:
    project_ids = operated_projects(request.auth)
    status = bulk_resume.switch_status(list(halts_of(*project_ids)), project_ids)
    return SwitchOut(
        is_on=status is not None,
        run_ids=list(bulk_resume.latest_halted(request.auth).values_list("id", flat=True)),
        is_nothing_left=status is not None and status.is_nothing_left,
        unanswered_worker_ids=[host.id for host in status.silent_workers] if status else [],
    )


@router.delete("/stops/everything", response={204: None})
def lift(request: TokenRequest) -> None:
    bulk_stop.lift_switch(access=request.auth)


@router.post("/resumes", response=ResumesOut)
def resume_many(request: TokenRequest, body: ResumesRequest) -> ResumesOut:
    operated_projects(request.auth)  # refuses anyone who is not an operator
    resumed = bulk_resume.resume_selection(access=request.auth, run_ids=body.run_ids)
    return ResumesOut(run_ids=resumed.run_ids, refused=resumed.refused)


@router.get("/runs/{run_id}/processes", response=Listing[ProcessEntry])
def list_processes(request: TokenRequest, run_id: str) -> Listing[ProcessEntry]:
    found = processes.list_processes(access=request.auth, run=get_run(request.auth, run_id))
    return Listing(data=found, has_more=False)


@router.post("/runs/{run_id}/processes/{process_id}/kill", response=ProcessEntry)
def kill_process(request: TokenRequest, run_id: str, process_id: str) -> ProcessEntry:
    return processes.kill_process(access=request.auth, run=get_run(request.auth, run_id), process_id=process_id)


@router.get("/workers", response=Listing[WorkerOut])
def list_workers(request: TokenRequest) -> Listing[WorkerOut]:
    operated_projects(request.auth)  # refuses anyone who is not an operator
    workers = [WorkerOut.of(worker.host, worker.workspaces) for worker in fleet.workers()]
    return Listing(data=workers, has_more=False)


@router.post("/workers/{worker_id}/drain", response={204: None})
def drain(request: TokenRequest, worker_id: str, body: DrainRequest) -> None:
    fleet.set_draining(access=request.auth, host_id=worker_id, is_draining=body.draining)


@router.delete("/workers/{worker_id}", response={204: None})
def remove_worker(request: TokenRequest, worker_id: str) -> None:
    """For a worker that won't come back."""
    fleet.remove_worker(access=request.auth, host_id=worker_id)
