"""A run's snapshots: restoring a file from one, and forking."""

from datetime import datetime

from ninja import Query, Router
from pydantic import BaseModel, Field

from apps.accounts.tokens import TokenRequest
from apps.control_api.listing import ControlQuery, listing
from apps.control_api.schemas import Listing, RunOut
from apps.core.api import Body, refuse_other_filters
from apps.lifecycle.ask_host.files import restore_file
from apps.lifecycle.fork import fork_run
from apps.runs.models import Occasion, Snapshot
from apps.runs.selectors import get_run
from apps.runs.snapshots import snapshots_of

router = Router()


class SnapshotOut(BaseModel):
    id: str
    created_at: datetime
    occasion: Occasion
    file_count: int
    size: int
    added_bytes: int = Field(description="What it takes in Postgres, beyond the earlier ones.")
    problem: str

    @classmethod
    def of(cls, snapshot: Snapshot) -> "SnapshotOut":
        return cls.model_validate(snapshot, from_attributes=True)


class RestoreRequest(Body):
    path: str


class ForkRequest(Body):
    turn_id: str


@router.get("/runs/{run_id}/snapshots", response=Listing[SnapshotOut])
def list_snapshots(request: TokenRequest, run_id: str, query: Query[ControlQuery]) -> Listing[SnapshotOut]:
    """Oldest first."""
    refuse_other_filters(request.GET)
    run = get_run(request.auth, run_id)
    return listing(snapshots_of(run.id), query, SnapshotOut.of)


@router.post("/runs/{run_id}/snapshots/{snapshot_id}/restore", response={204: None})
def restore(request: TokenRequest, run_id: str, snapshot_id: str, body: RestoreRequest) -> None:
    """Puts one file back into the workspace."""
    restore_file(access=request.auth, run=get_run(request.auth, run_id), snapshot_id=snapshot_id, path=body.path)


@router.post("/runs/{run_id}/fork", response=RunOut)
def fork(request: TokenRequest, run_id: str, body: ForkRequest) -> RunOut:
    """A new run with the conversation and the files as they were when that turn ended."""
    return RunOut.of(fork_run(access=request.auth, run_id=run_id, turn_id=body.turn_id))
