import shlex
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, BeforeValidator, Field

from apps.accounts.access import Access
from apps.approvals.deciders import Facts, why_undecidable
from apps.approvals.decisions import MAX_REASON_LENGTH, Answer
from apps.approvals.grants import MAX_SECONDS, Wish
from apps.approvals.models import Approval, ApprovalStatus, Choice, Evidence, Grant, RehearsalState, Scope
from apps.approvals.shapes import Change, Opinion, Rehearsal
from apps.audit.models import Entry
from apps.core.api import Body
from apps.egress.models import Cause, Connection, Details, Outcome
from apps.exports.evidence import evidence_for
from apps.operations.alerts import stuck_reason
from apps.policy.decide import Verdict
from apps.policy.document import Policy
from apps.policy.models import Proposal, ProposalStatus
from apps.runs.content import Stop
from apps.runs.models import CallStatus, Harness, Run, RunState, ToolCall

T = TypeVar("T")


class StopRequest(Body):
    reason: str = Field(max_length=MAX_REASON_LENGTH)


class DecisionRequest(Body):
    decision: Choice
    digest: str
    reason: str | None = Field(None, max_length=MAX_REASON_LENGTH)
    scope: Scope = Scope.ONCE
    expires_in_seconds: int | None = Field(None, ge=1, le=MAX_SECONDS, description="Of the grant.")
    prefix: Annotated[
        list[str] | None, BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value)
    ] = None
    question: bool = Field(False, description="With a denial: the reason is a question for the agent.")
    end_turn: bool = Field(False, description="With a denial.")

    def as_answer(self) -> Answer:
        wish = Wish(self.scope, self.expires_in_seconds, self.prefix)
        return Answer(self.decision, self.digest, self.reason or "", wish, self.question, self.end_turn)


class ProposalDecision(Body):
    decision: Choice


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
    stuck_reason: str | None
    is_frozen: bool = Field(description="Whether its worker has confirmed the pause.")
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
            is_frozen=run.is_frozen,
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
    def of(cls, row: Connection) -> "ConnectionOut":
        plain = {name: getattr(row, name) for name in cls.model_fields.keys() - Details.model_fields.keys()}
        return cls.model_validate(
            {**plain, **dict(row.details), "approval_id": row.approval_id or None, "grant_id": row.grant_id or None}
        )


class DecisionOut(BaseModel):
    reviewer: str
    decision: Choice
    reason: str
    scope: Scope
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
    risks: list[str]
    rehearsal: Rehearsal | None = Field(description="Null until `rehearsal_state` is `ready`.")
    rehearsal_state: RehearsalState
    files: dict[str, str] = Field(description="The text of the files in `action.pins`.")
    replaces: str | None = Field(description="The request that went stale.")
    changes_since: list[Change] = Field(description="How the files differ from those of that request.")
    grant_id: str | None = Field(description="The grant that answered it.")
    auto_review: Opinion | None

    @classmethod
    def all(cls, access: Access, approvals: Sequence[Approval]) -> list["ApprovalOut"]:
        evidence = evidence_for(access, approvals, facts := Facts())
        return [cls._of(each, evidence.get(each.id) or Evidence(), facts) for each in approvals]

    @classmethod
    def of(cls, access: Access, approval: Approval) -> "ApprovalOut":
        return cls.all(access, [approval])[0]

    @classmethod
    def _of(cls, approval: Approval, evidence: Evidence, facts: Facts) -> "ApprovalOut":
        return cls(
            id=approval.id,
            run_id=approval.run_id,
            kind=approval.kind,
            status=ApprovalStatus(approval.status),
            digest=approval.digest,
            action=approval.action.as_json(),
            because=approval.because,
            decidable=approval.is_pending and not why_undecidable(approval.run, facts),
            decisions=[
                DecisionOut(
                    reviewer=each.reviewer.username,
                    decision=Choice(each.choice),
                    reason=each.reason,
                    scope=Scope(each.scope),
                    time=each.created_at,
                )
                for each in approval.decisions.all()
            ],
            url=approval.url,
            created_at=approval.created_at,
            expires_at=approval.expires_at,
            risks=approval.risks,
            rehearsal=evidence.rehearsal if approval.rehearsal_state == RehearsalState.READY else None,
            rehearsal_state=RehearsalState(approval.rehearsal_state),
            files=evidence.files.texts,
            replaces=approval.replaces_id or None,
            changes_since=evidence.files.changes,
            grant_id=approval.grant_id or None,
            auto_review=approval.opinion,
        )


class GrantOut(BaseModel):
    id: str
    state: str = Field(description="`active`, `expired` or `revoked`.")
    scope: Scope
    run_id: str
    approval_id: str
    owner: str
    action: dict[str, Any]
    prefix: list[str] | None
    use_count: int
    created_at: datetime
    expires_at: datetime

    @classmethod
    def of(cls, grant: Grant) -> "GrantOut":
        special = {"owner": grant.owner.username, "action": grant.cover.action.as_json(), "prefix": grant.cover.prefix}
        return cls.model_validate({name: getattr(grant, name) for name in cls.model_fields.keys() - special} | special)


class ProposalOut(BaseModel):
    id: str
    status: ProposalStatus
    author: str
    decided_by: str
    based_on: int
    document: Policy
    created_at: datetime

    @classmethod
    def of(cls, proposal: Proposal) -> "ProposalOut":
        return cls.model_validate(proposal, from_attributes=True)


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
