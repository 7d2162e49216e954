"""What a run's owner can send it: messages, cancellations, function results and new settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from apps.accounts.access import Access
from apps.core.errors import BadRequest, Conflict
from apps.core.hints import announce_on_commit
from apps.execution.endings import cancel_turn
from apps.harness.tools import ARGUMENTS
from apps.runs import calls
from apps.runs.content import AgentConfig, ItemContent, Part
from apps.runs.creation import attach_vaults, set_auto_review
from apps.runs.models import CallStatus, EventKind, ItemKind, ItemStatus, Run, RunState, Submission
from apps.runs.selectors import get_run, pending_function_calls, require_owner
from apps.runs.turns import add_message, resume_if_waiting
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
    """All of the inputs are taken, or none."""
    require_owner(access, get_run(access, run_id))
    with writing(run_id) as writer:
        if idempotency_key and _is_repeat(writer.run, idempotency_key, inputs):
            return
        for each in inputs:
            if isinstance(each, Message):
                _require_open(writer.run)
                add_message(writer, each.parts)
                writer.audit("run.message_sent", actor=access.user)
            elif isinstance(each, Cancel):
                cancel_turn(writer, actor=access.user)
            else:
                _take_result(writer, access, each)


def update_run(
    *,
    access: Access,
    run_id: str,
    metadata: dict[str, str] | None,
    agent: dict[str, object],
    vault_ids: Sequence[str] | None = None,
    auto_review: bool | None = None,
) -> Run:
    """`agent` holds the AgentConfig fields to replace."""
    require_owner(access, get_run(access, run_id))
    with writing(run_id) as writer:
        run = writer.run
        if metadata is not None:
            run.metadata = metadata
        if auto_review is not None:
            set_auto_review(run, writer.boundary.policy, auto_review)
        if vault_ids is not None:
            _require_not_tour(run)
            attach_vaults(access, run, run.environment, vault_ids)
        if agent:
            _require_not_tour(run)
            run.agent = run.agent.model_copy(update=agent)
            check_tools(run.agent, has_sandbox=run.has_sandbox)
        writer.emit(EventKind.RUN_CHANGED)
        writer.audit(
            "run.updated",
            actor=access.user,
            metadata=metadata is not None,
            agent=sorted(agent),
            vault_ids=vault_ids,
            auto_review=auto_review,
        )
        announce_on_commit(run.project_id)
    return get_run(access, run_id)


def check_tools(agent: AgentConfig, *, has_sandbox: bool) -> None:
    taken = set(ARGUMENTS) if has_sandbox else set()
    for index, tool in enumerate(agent.tools):
        if tool.name in taken:
            raise BadRequest(f"There is already a tool '{tool.name}'.", param=f"agent.tools[{index}].name")
        taken.add(tool.name)


def _require_open(run: Run) -> None:
    _require_not_tour(run)
    if run.state == RunState.FAILED:
        raise Conflict(f"This run has failed and takes no input. {run.error}")
    if run.state in (RunState.STOPPING, RunState.STOPPED):
        raise Conflict("An operator stopped this run. It takes no input until an operator resumes it.")


def _require_not_tour(run: Run) -> None:
    # Its owner may approve its requests, which is safe only while it follows its fixed script.
    if run.is_tour:
        raise Conflict("The tour follows a fixed script. Start a run of your own to go on.")


def _is_repeat(run: Run, key: str, inputs: Sequence[Input]) -> bool:
    digest = keys.load(run.id).digest
    body_digest = digest(repr(inputs).encode())
    earlier, is_new = Submission.objects.get_or_create(
        run=run, key_digest=digest(key.encode()), defaults={"body_digest": body_digest}
    )
    if earlier.body_digest != body_digest:
        raise Conflict("This Idempotency-Key was already used with other events.", param="Idempotency-Key")
    return not is_new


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
    writer.add_item(ItemKind.FUNCTION_RESULT, content).status = ItemStatus.COMPLETED
    writer.audit("run.result_sent", actor=access.user, subject_id=call.id)
    resume_if_waiting(writer)
