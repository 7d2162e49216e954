"""The control API's schemas for lists, runs, tool calls, connections and audit entries."""

from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field

from apps.approvals.decisions import MAX_REASON_LENGTH
from apps.core.api import Body
from apps.egress.models import Cause, Connection, Details, Outcome, RequestRecord
from apps.exports.audit_words.rows import Row
from apps.operations.alerts import stuck_reason
from apps.policy.actions import PushedRef
from apps.runs.content import Stop
from apps.runs.models import CallStatus, Harness, PausedProcesses, Run, RunState, ToolCall

T = TypeVar("T")


class StopRequest(Body):
    reason: str = Field(max_length=MAX_REASON_LENGTH)


class Listing(BaseModel, Generic[T]):
    data: list[T]
    has_more: bool


class RunOut(BaseModel):
    id: str
    state: RunState
    title: str
    project: str
    owner: str
    metadata: dict[str, str]
    created_at: datetime
    stop: Stop | None
    policy_version: int | None = Field(description="The latest that judged it.")
    stuck_reason: str | None
    is_frozen: bool = Field(description="Whether its worker has confirmed the pause, and still holds what it froze.")
    paused_processes: PausedProcesses | None = Field(description="Null unless a pause is confirmed.")
    pause_cause: str | None = Field(description="Set if Sandgate itself paused it.")
    worker_id: str | None
    environment_state: str
    persistence: str | None
    expires_at: datetime | None = Field(description="Unless it is used before, or a request of its is pending.")
    forked_from: str | None
    harness: Harness
    last_step: int
    url: str

    @classmethod
    def of(cls, run: Run) -> "RunOut":
        is_held_by_worker = run.paused_processes in (PausedProcesses.FROZEN, PausedProcesses.NONE)
        return cls(
            id=run.id,
            state=run.shown_state,
            title=run.title,
            project=run.project.slug,
            owner=run.owner.username,
            metadata=run.metadata,
            created_at=run.created_at,
            stop=run.stop,
            policy_version=run.policy_version,
            stuck_reason=stuck_reason(run),
            is_frozen=run.is_frozen and is_held_by_worker,
            paused_processes=PausedProcesses(run.paused_processes) if run.is_frozen else None,
            pause_cause=run.pause_cause or None,
            worker_id=run.host_id or None,
            environment_state=run.environment_state,
            persistence=run.persistence if run.has_sandbox else None,
            expires_at=None if run.is_active else run.expires_at,
            forked_from=run.forked_from or None,
            harness=Harness(run.harness),
            last_step=run.last_step,
            url=run.url,
        )


class ToolCallOut(BaseModel):
    id: str
    turn_id: str
    name: str
    arguments: str
    status: CallStatus
    note: str
    exit_code: int | None
    duration_ms: int | None
    output_bytes: int = Field(description="The true size, which may be more than is stored.")
    approval_id: str | None
    policy_version: int | None
    grant_id: str | None

    @classmethod
    def of(cls, call: ToolCall) -> "ToolCallOut":
        return cls(
            id=call.id,
            turn_id=call.item.turn_id,
            name=call.invocation.name,
            arguments=call.invocation.arguments,
            status=CallStatus(call.status),
            note=call.note,
            exit_code=call.exit_code,
            duration_ms=call.duration_ms,
            output_bytes=call.output_bytes,
            approval_id=call.approval_id or None,
            policy_version=call.policy_version,
            grant_id=call.grant_id or None,
        )


class ConnectionOut(Details):
    id: str
    verdict: Outcome
    cause: Cause
    in_setup: bool
    approval_id: str | None
    grant_id: str | None
    policy_version: int | None
    sent_bytes: int
    received_bytes: int
    created_at: datetime
    ended_at: datetime | None

    @classmethod
    def of(cls, connection: Connection) -> "ConnectionOut":
        return cls(
            **dict(connection.details),
            id=connection.id,
            verdict=Outcome(connection.verdict),
            cause=Cause(connection.cause),
            in_setup=connection.in_setup,
            approval_id=connection.approval_id or None,
            grant_id=connection.grant_id or None,
            policy_version=connection.policy_version,
            sent_bytes=connection.sent_bytes,
            received_bytes=connection.received_bytes,
            created_at=connection.created_at,
            ended_at=connection.ended_at,
        )


class RequestOut(BaseModel):
    id: str
    connection_id: str
    kind: str  # `request` or `push`
    method: str
    host: str
    port: int
    path: str
    refs: list[PushedRef] | None
    verdict: Outcome
    cause: Cause
    because: str
    remedy: str
    status: int | None  # of the host's answer
    approval_id: str | None
    policy_version: int | None
    created_at: datetime

    @classmethod
    def of(cls, record: RequestRecord) -> "RequestOut":
        return cls(
            **record.action.model_dump(include={"kind", "method", "host", "port", "path", "refs"}),
            id=record.id,
            connection_id=record.connection_id,
            verdict=Outcome(record.verdict),
            cause=Cause(record.cause),
            because=record.because,
            remedy=record.remedy,
            status=record.status,
            approval_id=record.approval_id or None,
            policy_version=record.policy_version,
            created_at=record.created_at,
        )


class AuditOut(BaseModel):
    id: str
    time: datetime
    actor: str
    action: str
    run_id: str | None
    subject_id: str | None
    exception: str | None
    details: dict[str, Any] | None = Field(description="Null once the run is deleted.")
    description: str = Field(description="What was done, in words. The wording can change.")
    reason: str = Field(description="Why, if the entry says.")
    result: str = Field(description="What has come of it so far, in words.")

    @classmethod
    def of(cls, row: Row) -> "AuditOut":
        entry = row.entry
        return cls(
            id=entry.id,
            time=entry.time,
            actor=entry.actor_name,
            action=entry.action,
            run_id=entry.run_id or None,
            subject_id=entry.subject_id or None,
            exception=entry.exception or None,
            details=row.details,
            description=row.description,
            reason=row.reason,
            result=row.result,
        )
