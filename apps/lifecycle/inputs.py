"""What a run's owner can send it: messages, cancellations, function results and new settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.budgets.limits import Limits
from apps.budgets.meter import meter
from apps.core.errors import BadRequest, Conflict, Forbidden
from apps.core.hints import Hint, send_hint
from apps.core.json_schema import schema_problem
from apps.lifecycle.end_turn import cancel_turn, come_to_rest
from apps.lifecycle.start import check_model, require_may_take_content
from apps.llm.errors import BLOCKED_CODES
from apps.project_settings.residency import require_may_store
from apps.runs import allowances, calls
from apps.runs.content import AgentConfig, ItemContent, Part
from apps.runs.creation import attach_vaults, set_auto_review
from apps.runs.models import (
    CLOSED_STATES,
    CallStatus,
    EventKind,
    Harness,
    ItemKind,
    ItemStatus,
    Run,
    RunState,
    Submission,
    Turn,
    TurnStatus,
)
from apps.runs.selectors import get_run, is_owner, pending_function_calls, require_owner
from apps.runs.tool_names import MCP_PREFIX, MCP_PREFIX_IN_CODEX, SANDBOX_TOOL_NAMES
from apps.runs.turns import add_message, requeue, resume_if_waiting, start_turn
from apps.runs.writer import RunWriter, writing
from apps.sealing import keys


@dataclass(frozen=True)
class Message:
    parts: list[Part]


@dataclass(frozen=True)
class Cancel:
    pass


@dataclass(frozen=True)
class FunctionResult:
    turn_id: str
    call_id: str
    output: list[Part]
    error: str | None


Input = Message | Cancel | FunctionResult


def submit(*, access: Access, run_id: str, inputs: Sequence[Input], idempotency_key: str = "") -> None:
    """Take all of the inputs, or none."""
    require_owner(access, get_run(access, run_id))
    with writing(run_id) as writer:
        if idempotency_key:
            _, is_new = submission_for(writer.run, idempotency_key, repr(inputs))
            if not is_new:
                return
        for each in inputs:
            if isinstance(each, Message):
                require_open(writer.run)
                _require_own_agent(writer.run)
                require_may_take_content(writer.run, is_for_model=True)
                add_message(writer, each.parts)
                writer.audit("run.message_sent", actor=access.user)
            elif isinstance(each, Cancel):
                cancel_turn(writer, actor=access.user)
            else:
                require_may_take_content(writer.run, is_for_model=writer.run.harness != Harness.CLIENT)
                _take_result(writer, access, each)


def update_run(
    *,
    access: Access,
    run_id: str,
    metadata: dict[str, str] | None,
    agent: dict[str, object],
    vault_ids: Sequence[str] | None = None,
    auto_review: bool | None = None,
    limits: dict[str, int | None] | None = None,
) -> Run:
    """`agent` holds the AgentConfig fields to replace, and `limits` its `spend_limit_cents` or `expiry_minutes`."""
    require_owner(access, get_run(access, run_id))
    with writing(run_id) as writer:
        run = writer.run
        if metadata or agent:  # emptying the metadata stores nothing
            require_may_store(run.project_id)
        if metadata is not None:
            run.metadata = metadata
        if auto_review is not None:
            set_auto_review(run, writer.boundary.policy, auto_review)
        if vault_ids is not None:
            _require_not_tour(run)
            attach_vaults(access, run, run.environment, vault_ids)
        if agent:
            _require_not_tour(run)
            _require_own_agent(run)
            run.agent = run.agent.model_copy(update=agent)
            check_tools(run.agent, has_sandbox=run.has_sandbox)
            check_model(Harness(run.harness), run.project_id, run.agent.model, has_sandbox=run.has_sandbox)
        if limits or "model" in agent:
            _set_limits(writer, limits or {})
        writer.emit(EventKind.RUN_CHANGED)
        writer.audit(
            "run.updated",
            actor=access.user,
            metadata=metadata is not None,
            agent=sorted(agent),
            vault_ids=vault_ids,
            auto_review=auto_review,
            limits=limits,
        )
        send_hint(Hint.PROJECT_CHANGED, run.project_id)
    return get_run(access, run_id)


def retry_turn(*, access: Access, run_id: str) -> Run:
    """Start a turn that goes on from the failed one's history, so that nothing that it ran is run again."""
    run = get_run(access, run_id)
    if not is_owner(access, run) and not access.has(run.project_id, Role.OPERATOR):
        raise Forbidden("Only a run's owner or an operator can retry a turn.")
    with writing(run_id) as writer:
        run = writer.run
        last = Turn.objects.filter(run_id=run_id).order_by("id").last()
        require_open(run)
        _require_own_agent(run)
        if run.active_turn_id or last is None or last.status != TurnStatus.FAILED:
            raise Conflict("Only a run whose last turn failed can be retried.")
        if last.error_code in BLOCKED_CODES:
            raise Conflict("The model's provider blocked that turn for safety, so it can't be retried. Send a message.")
        start_turn(writer)
        writer.add_note(f"{access.user.username} retried the last turn. Go on with its task. It failed: {last.error}")
        writer.audit("turn.retried", actor=access.user, subject_id=last.id)
        meter(run.project_id, run.id, retries=1, handlings=1)
    return get_run(access, run_id)


def ask_model_again(*, access: Access, run_id: str) -> None:
    """Abandon the open request to the model, and make it anew. No command is affected."""
    access.require(get_run(access, run_id).project_id, Role.OPERATOR)
    with writing(run_id) as writer:
        if writer.run.model_heard_at is None:
            raise Conflict("This run isn't waiting for its model any more.")
        writer.audit("turn.requeued", actor=access.user, subject_id=writer.run.active_turn_id, cause="a silent model")
        meter(writer.run.project_id, run_id, retries=1, handlings=1)
        requeue(writer)


def check_tools(agent: AgentConfig, *, has_sandbox: bool) -> None:
    """Refuse tools whose names clash, whose schema is invalid, or that need a sandbox which the run lacks."""
    taken = set(SANDBOX_TOOL_NAMES) if has_sandbox else set()
    for index, tool in enumerate(agent.tools):
        if tool.name in taken or tool.name.startswith((MCP_PREFIX, MCP_PREFIX_IN_CODEX)):
            raise BadRequest(f"There is already a tool '{tool.name}'.", param=f"agent.tools[{index}].name")
        if fault := schema_problem(tool.parameters):
            raise BadRequest(f"The parameters of '{tool.name}' are not a JSON Schema: {fault}.", param="agent.tools")
        taken.add(tool.name)
    labels = [server.label for server in agent.servers]
    for server in agent.servers:
        if labels.count(server.label) > 1:
            raise BadRequest(f"Two MCP servers have the label '{server.label}'.", param="agent.tools")
        if (server.command or server.is_from_environment) and not has_sandbox:
            raise BadRequest(
                f"The MCP server '{server.label}' needs a sandbox, and this run has none.", param="agent.tools"
            )


def _set_limits(writer: RunWriter, limits: dict[str, int | None]) -> None:
    run = writer.run
    had_reached = writer.run.has_reached_budget
    run.spend_limit_cents = limits.get("spend_limit_cents", run.spend_limit_cents)
    run.expiry_minutes = limits.get("expiry_minutes", run.expiry_minutes)
    run.used_at = timezone.now()
    allowances.check_spend_limit(run, Limits.of(run.project_id), run.agent.model)
    if run.state == RunState.IDLE and run.has_reached_budget != had_reached:
        run.trouble = ""
        come_to_rest(writer)


def require_open(run: Run) -> None:
    """Refuse a run that takes no input now."""
    _require_not_tour(run)
    if run.can_start_again:
        raise Conflict(f"This run has failed and takes no input. {run.error}\n{run.start_again_advice}")
    if run.state == RunState.FAILED:
        raise Conflict(f"This run has failed and takes no input. {run.error}")
    if run.state in CLOSED_STATES:
        raise Conflict("An operator stopped this run. It takes no input until an operator resumes it.")
    if run.has_reached_budget and not run.active_turn_id:
        raise Conflict("This run has reached its spend limit. Raise or remove the limit first.")


def _require_own_agent(run: Run) -> None:
    if run.harness == Harness.CLIENT:
        raise Conflict("This run's agent is in its owner's program, which Sandgate can't send anything.")


def _require_not_tour(run: Run) -> None:
    # Its owner may approve its requests, which is safe only while it follows its fixed script.
    if run.is_tour:
        raise Conflict("The tour follows a fixed script. Start a run of your own to go on.")


def submission_for(run: Run, key: str, body: str, call_id: str = "") -> tuple[Submission, bool]:
    """Return the submission with this idempotency key, and whether it is new. Call this under the run's lock."""
    digest = keys.load(run.id).digest
    key_digest = digest(key.encode())
    body_digest = digest(body.encode())
    if (earlier := Submission.objects.filter(run_id=run.id, key_digest=key_digest).first()) is None:
        new = Submission.objects.create(run_id=run.id, key_digest=key_digest, body_digest=body_digest, call_id=call_id)
        return new, True
    if earlier.body_digest != body_digest:
        raise Conflict("This Idempotency-Key was already used with other input.", param="Idempotency-Key")
    return earlier, False


def _take_result(writer: RunWriter, access: Access, result: FunctionResult) -> None:
    writer.flush()
    pending = {(call.item.turn_id, call.invocation.call_id): call for call in pending_function_calls(writer.run.id)}
    call = pending.get((result.turn_id, result.call_id))
    if call is None:
        raise BadRequest(f"Unknown pending tool call: {result.call_id}")  # the SDK matches these words
    failed = result.error is not None
    calls.answer(writer, call, f"The function failed: {result.error}" if failed else result.output)
    calls.end(writer, call, CallStatus.FAILED if failed else CallStatus.COMPLETED, result.error or "")
    content = ItemContent(parts=result.output, call_id=result.call_id, error=result.error)
    item = writer.add_item(ItemKind.FUNCTION_RESULT, content)
    item.status = ItemStatus.COMPLETED
    writer.audit("run.result_sent", actor=access.user, subject_id=call.id)
    resume_if_waiting(writer)
