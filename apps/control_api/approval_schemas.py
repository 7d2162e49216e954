"""The control API's schemas for approvals, decisions and grants."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from apps.accounts.access import Access
from apps.approvals.decisions import MAX_REASON_LENGTH, Answer
from apps.approvals.dormant_grants import dormant_ids
from apps.approvals.eligibility import EligibilityCache, why_undecidable
from apps.approvals.grants import MAX_SECONDS, GrantRequest
from apps.approvals.models import Approval, ApprovalStatus, Choice, Decision, Evidence, Grant, RehearsalState, Scope
from apps.approvals.shapes import Change, Opinion, RefContents, Rehearsal, RequestContents
from apps.core.api import Body
from apps.exports.evidence import evidence_for


def _text_as_words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


class DecisionRequest(Body):
    decision: Choice
    digest: str
    reason: str | None = Field(None, max_length=MAX_REASON_LENGTH)
    scope: Scope = Scope.ONCE
    expires_in_seconds: int | None = Field(None, ge=1, le=MAX_SECONDS, description="Of the grant.")
    prefix: Annotated[list[str] | None, BeforeValidator(_text_as_words)] = None
    question: bool = Field(False, description="With a denial: the reason is a question for the agent.")
    end_turn: bool = Field(False, description="With a denial.")

    def as_answer(self) -> Answer:
        grant_request = GrantRequest(self.scope, self.expires_in_seconds, self.prefix)
        return Answer(self.decision, self.digest, self.reason or "", grant_request, self.question, self.end_turn)


class DecisionOut(BaseModel):
    reviewer: str
    decision: Choice
    reason: str
    scope: Scope = Field(description="What this person chose. Of several approvals, the narrowest applies.")
    time: datetime

    @classmethod
    def of(cls, decision: Decision) -> "DecisionOut":
        return cls(
            reviewer=decision.reviewer.username,
            decision=Choice(decision.choice),
            reason=decision.reason,
            scope=Scope(decision.scope),
            time=decision.created_at,
        )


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
    pushed: list[RefContents] = Field(description="The commits and diffs of each ref in `action.refs`.")
    request: RequestContents | None = Field(description="The headers and body of an HTTP request.")
    grant_id: str | None = Field(description="The grant that answered it.")
    auto_review: Opinion | None

    @classmethod
    def of_many(cls, access: Access, approvals: Sequence[Approval]) -> list["ApprovalOut"]:
        """Describe several approvals together, so that they share their queries."""
        facts = EligibilityCache()
        evidence = evidence_for(access, approvals, facts)
        return [cls._build(each, evidence.get(each.id) or Evidence(), facts) for each in approvals]

    @classmethod
    def of(cls, access: Access, approval: Approval) -> "ApprovalOut":
        return cls.of_many(access, [approval])[0]

    @classmethod
    def _build(cls, approval: Approval, evidence: Evidence, facts: EligibilityCache) -> "ApprovalOut":
        return cls(
            id=approval.id,
            run_id=approval.run_id,
            kind=approval.kind,
            status=ApprovalStatus(approval.status),
            digest=approval.digest,
            action=approval.action.as_json(),
            because=approval.because,
            decidable=approval.is_pending and not why_undecidable(approval.run, approval.kind, facts),
            decisions=[DecisionOut.of(decision) for decision in approval.decisions.all()],
            url=approval.url,
            created_at=approval.created_at,
            expires_at=approval.expires_at,
            risks=approval.risks,
            rehearsal=evidence.rehearsal if approval.rehearsal_state == RehearsalState.READY else None,
            rehearsal_state=RehearsalState(approval.rehearsal_state),
            files=evidence.files.texts,
            replaces=approval.replaces_id or None,
            changes_since=evidence.files.changes,
            pushed=evidence.files.pushed,
            request=evidence.files.request,
            grant_id=approval.grant_id or None,
            auto_review=approval.opinion,
        )


class GrantOut(BaseModel):
    id: str
    state: str = Field(description="`active`, `expired` or `revoked`.")
    is_dormant: bool = Field(description="It is active, but answers nothing: too few of its makers can approve now.")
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
    def of_many(cls, grants: Sequence[Grant]) -> list["GrantOut"]:
        dormant = dormant_ids(grants)
        return [cls._build(grant, is_dormant=grant.id in dormant) for grant in grants]

    @classmethod
    def of(cls, grant: Grant) -> "GrantOut":
        return cls.of_many([grant])[0]

    @classmethod
    def _build(cls, grant: Grant, *, is_dormant: bool) -> "GrantOut":
        return cls(
            id=grant.id,
            state=grant.state,
            is_dormant=is_dormant,
            scope=Scope(grant.scope),
            run_id=grant.run_id,
            approval_id=grant.approval_id,
            owner=grant.owner.username,
            action=grant.cover.action.as_json(),
            prefix=grant.cover.prefix,
            use_count=grant.use_count,
            created_at=grant.created_at,
            expires_at=grant.expires_at,
        )


class SubmittedChanges(BaseModel):
    artifact_id: str
    approval: ApprovalOut
