"""What the control API returns. Fields that aren't declared here are kept, and read as attributes."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict


class Resource(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str


class Run(Resource):
    state: str
    title: str
    project: str
    owner: str
    url: str
    harness: str
    environment_state: str
    last_step: int
    metadata: dict[str, str]
    created_at: datetime
    stuck_reason: str | None


class ToolCall(Resource):
    turn_id: str
    name: str
    status: str
    note: str
    exit_code: int | None
    output_bytes: int
    approval_id: str | None
    grant_id: str | None


class Approval(Resource):
    run_id: str
    kind: str
    status: str
    digest: str
    url: str
    action: dict[str, Any]
    rehearsal: dict[str, Any] | None


class Preview(Resource):
    port: int
    state: str
    approval_id: str
    denial: str | None
    expires_at: datetime | None
    url: str | None


class AuditEntry(Resource):
    time: datetime
    actor: str
    action: str
    run_id: str | None


class Trace(Resource):
    status: str
    hits: list[dict[str, Any]]


class Erasure(Resource):
    status: str
    receipt: dict[str, Any] | None
