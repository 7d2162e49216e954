"""`update_plan`, by which the model keeps a checklist for the people who follow its run."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from apps.policy.actions import Action, ActionKind
from apps.runs.content import FunctionTool, Invocation
from apps.runs.tool_names import UPDATE_PLAN
from apps.worker.harnesses.arguments import parse_arguments

STATUSES = ["pending", "in_progress", "completed"]
MAX_STEPS = 50
UPDATED = "Plan updated."
# It is written out, because some servers can't follow the references in a schema that pydantic makes.
DEFINITION = FunctionTool(
    name=UPDATE_PLAN,
    description="Shows the user your plan as a checklist. Use it for a task of several steps, and keep it up to date.",
    parameters={
        "type": "object",
        "properties": {
            "explanation": {"type": "string", "description": "Why the plan has changed, if it has."},
            "plan": {
                "type": "array",
                "description": "All the steps, of which at most one is in progress.",
                "items": {
                    "type": "object",
                    "properties": {"step": {"type": "string"}, "status": {"type": "string", "enum": STATUSES}},
                    "required": ["step", "status"],
                },
            },
        },
        "required": ["plan"],
    },
)


class PlanStep(BaseModel):
    step: Annotated[str, Field(min_length=1, max_length=1000)]
    status: Literal["pending", "in_progress", "completed"]


class UpdatePlan(BaseModel):
    plan: Annotated[list[PlanStep], Field(max_length=MAX_STEPS)]
    explanation: Annotated[str, Field(max_length=4000)] = ""


def action_for(invocation: Invocation) -> Action:
    return Action(kind=ActionKind.PLAN, arguments=parse_arguments(invocation, UpdatePlan).model_dump())
