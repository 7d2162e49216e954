from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from apps.approvals.deciders import anyone_can_decide
from apps.approvals.decisions import MAX_REASON_LENGTH
from apps.approvals.models import Approval, ApprovalStatus, Choice
from apps.audit.models import Entry
from apps.core.api import Body
from apps.egress.models import Cause, Connection, Details, Outcome
from apps.policy.decide import Verdict
from apps.runs.content import Stop
from apps.runs.models import CallStatus, Run, RunState, ToolCall

T = TypeVar("T")


class StopRequest(Body):
    reason: str = Field(max_length=MAX_REASON_LENGTH)


class DecisionRequest(Body):
    decision: Choice
    digest: str
    reason: str | None = Field(None, max_length=MAX_REASON_LENGTH)
    scope: Literal["once"] = "once"


class CheckRequest(Body):
    command: str = Field(min_length=1, max_length=100_000)
    escalated: bool = False


class CheckOut(BaseModel):
    decision: Verdict
    because: str
    policy_version: int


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
    stuck_reason: str | None = None

    @classmethod
    def of(cls, run: Run) -> "RunOut":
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
    grant_id: str | None = None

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
        )


class ConnectionOut(Details):
    id: str
    verdict: Outcome
    cause: Cause
    in_setup: bool
    approval_id: str | None
    policy_version: int | None
    sent_bytes: int
    received_bytes: int
    created_at: datetime
    ended_at: datetime | None

    @classmethod
    def of(cls, row: Connection) -> "ConnectionOut":
        plain = {name: getattr(row, name) for name in cls.model_fields.keys() - Details.model_fields.keys()}
        return cls.model_validate({**plain, **dict(row.details), "approval_id": row.approval_id or None})


class DecisionOut(BaseModel):
    reviewer: str
    decision: Choice
    reason: str
    time: datetime


class ApprovalOut(BaseModel):
    id: str
    run_id: str
    kind: str
    status: ApprovalStatus
    digest: str
    action: dict[str, Any]
    because: str
    decidable: bool = Field(description="Whether it is pending and anyone is able to decide it.")
    decisions: list[DecisionOut]
    url: str
    created_at: datetime
    expires_at: datetime
    rehearsal: None = None

    @classmethod
    def of(cls, approval: Approval) -> "ApprovalOut":
        return cls(
            id=approval.id,
            run_id=approval.run_id,
            kind=approval.kind,
            status=ApprovalStatus(approval.status),
            digest=approval.digest,
            action=approval.action.as_json(),
            because=approval.because,
            decidable=approval.is_pending and anyone_can_decide(approval.run),
            decisions=[
                DecisionOut(
                    reviewer=each.reviewer.username,
                    decision=Choice(each.choice),
                    reason=each.reason,
                    time=each.created_at,
                )
                for each in approval.decisions.all()
            ],
            url=approval.url,
            created_at=approval.created_at,
            expires_at=approval.expires_at,
        )


class SubmittedChanges(BaseModel):
    artifact_id: str
    approval: ApprovalOut


class AuditOut(BaseModel):
    id: str
    time: datetime
    actor: str
    action: str
    run_id: str | None
    subject_id: str | None
    exception: str | None
    details: dict[str, Any] | None = Field(description="Null once the run is deleted.")

    @classmethod
    def of(cls, entry: Entry) -> "AuditOut":
        return cls(
            id=entry.id,
            time=entry.time,
            actor=entry.actor_name,
            action=entry.action,
            run_id=entry.run_id or None,
            subject_id=entry.subject_id or None,
            exception=entry.exception or None,
            details=entry.details,
        )
