"""The webhook events that a run's own events stand for. Each is stored as a `Happening` until the sweep queues it."""

from apps.runs.models import EventKind, Happening, Run

OF_EVENTS: dict[str, str] = {
    EventKind.RUN_CREATED: "agent.session.created",
    EventKind.TURN_CREATED: "agent.session.in_progress",
    EventKind.RUN_NEEDS_RESULTS: "agent.session.action_required",
    EventKind.RUN_IDLE: "agent.session.idle",
    EventKind.RUN_BUDGET_REACHED: "agent.session.idle",
    EventKind.RUN_HALTED: "agent.session.failed",
    EventKind.RUN_EXPIRED: "agent.session.failed",
    EventKind.ENVIRONMENT_READY: "agent.environment.ready",
    EventKind.ENVIRONMENT_FAILED: "agent.environment.failed",
    EventKind.ENVIRONMENT_SUSPENDED: "agent.environment.suspended",
    EventKind.ENVIRONMENT_EXPIRED: "agent.environment.expired",
}
OF_APPROVALS = [
    f"sandgate.approval.{step}" for step in ("requested", "approved", "denied", "expired", "stale", "cancelled")
]
TYPES = [*dict.fromkeys(OF_EVENTS.values()), *OF_APPROVALS]


def of_event(run: Run, kind: str) -> Happening:
    name = OF_EVENTS[kind]
    environment_id = run.id.replace("run_", "env_", 1) if run.has_sandbox else None
    data: dict[str, object] = {"id": run.id}
    if name.startswith("agent.environment."):
        data = {"id": environment_id}
    elif kind == EventKind.RUN_NEEDS_RESULTS:
        data["required_action"] = {"type": "function_call"}
    else:
        data |= {"environment_id": environment_id, "environment_type": _environment_type(run)}
    return Happening(project_id=run.project_id, type=name, data=data)


def _environment_type(run: Run) -> str:
    if not run.has_sandbox:
        return "none"
    return "self_hosted" if run.is_self_hosted else "openai_hosted"


def of_approval(run: Run, step: str, approval_id: str, kind: str) -> Happening:
    data = {"id": approval_id, "session_id": run.id, "kind": kind}
    return Happening(project_id=run.project_id, type=f"sandgate.approval.{step}", data=data)
