"""The control API's schemas for checking a command against a policy, and for proposed changes to one."""

from datetime import datetime

from pydantic import BaseModel, Field

from apps.approvals.models import Choice
from apps.core.api import Body
from apps.policy.document import Policy
from apps.policy.models import Proposal, ProposalStatus
from apps.policy.verdicts import Verdict


class ProposalDecision(Body):
    decision: Choice


class CheckRequest(Body):
    command: str = Field(min_length=1, max_length=100_000)
    escalated: bool = False


class CheckOut(BaseModel):
    decision: Verdict
    because: str
    policy_version: int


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
