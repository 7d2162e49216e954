"""Where a traced person's data came in, what holds it, and where it went."""

from datetime import datetime
from typing import Literal

from ninja import Query, Router
from pydantic import BaseModel, ConfigDict, Field

from apps.accounts.tokens import TokenRequest
from apps.compliance import casework
from apps.compliance.flow.build import flow_of
from apps.compliance.flow.shapes import Certainty, PlaceKind
from apps.compliance.models import Trace
from apps.core.api import refuse_other_filters

router = Router()


class FlowQuery(BaseModel):
    value: int | None = Field(None, description="Follow only this value: a hit's `value_index`.")
    holder: str = Field("", description="Show only this run or other holder: a hit's `holder_id`.")


class _FromAttributes(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class FlowHolderOut(_FromAttributes):
    id: str
    noun: str
    title: str
    owner: str
    since: datetime | None = Field(description="The earliest that a run's agent can have had the data.")
    stores: list[str]
    files: list[str]


class FlowPlaceOut(_FromAttributes):
    kind: PlaceKind
    name: str


class PassageOut(_FromAttributes):
    direction: Literal["in", "out"]
    holder_id: str
    place: FlowPlaceOut
    certainty: Certainty = Field(description="`seen` if a hit is in the very thing that passed.")
    what: str
    first_at: datetime
    last_at: datetime
    count: int


class FlowOut(_FromAttributes):
    holders: list[FlowHolderOut]
    timeline: list[PassageOut]
    left_out: list[str]


@router.get("/traces/{trace_id}/flow", response=FlowOut)
def read_flow(request: TokenRequest, trace_id: str, query: Query[FlowQuery]) -> FlowOut:
    """409 while the trace is running."""
    refuse_other_filters(request.GET, "value", "holder")
    trace = casework.get(Trace, request.auth, trace_id)
    return FlowOut.model_validate(flow_of(trace, value=query.value, holder_id=query.holder))
