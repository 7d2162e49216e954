"""What a program that drives a run can send it: calls, their results, its conversation, and that it is done."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.utils import timezone

from apps.accounts.access import Access
from apps.audit.log import SYSTEM, Actor
from apps.core.errors import Conflict, NotFound
from apps.core.hints import Hint, send_hint
from apps.core.ids import new_id
from apps.lifecycle.end_turn import abandon_work
from apps.lifecycle.inputs import require_open, submission_for
from apps.lifecycle.start import require_may_take_content
from apps.runs import calls
from apps.runs.content import Invocation, ItemContent, Part
from apps.runs.models import (
    CallStatus,
    EventKind,
    Harness,
    ItemKind,
    Run,
    RunState,
    Submission,
    ToolCall,
    Turn,
    TurnStatus,
)
from apps.runs.selectors import get_run, is_owner, pending_function_calls, require_owner
from apps.runs.step_queries import find_call
from apps.runs.tool_names import OWN_FUNCTION
from apps.runs.turns import requeue, resume_if_waiting, start_turn, title_from
from apps.runs.writer import RunWriter, writing


@dataclass(frozen=True)
class NewCall:
    name: str
    arguments: dict[str, Any]
    key: str  # a repeat with the same key gets the same call
    step: int = 0  # the program's own count, by which it can tell that a saved state is out of date
    turn_id: str = ""  # that the program believes it is in


@dataclass(frozen=True)
class Entry:
    kind: ItemKind
    text: str


def send_call(*, access: Access, run_id: str, new: NewCall) -> ToolCall:
    with _driving(access, run_id) as writer:
        run = writer.run
        call_id = new_id(ToolCall.id_prefix)
        submission, is_new = submission_for(run, new.key, _identity_of(new), call_id)
        if not is_new:
            return get_call(run_id, submission.call_id)
        require_may_take_content(run)
        _enter_turn(writer, new.turn_id)
        invocation = Invocation(call_id=new.key, name=new.name, arguments=json.dumps(new.arguments, ensure_ascii=False))
        item = writer.add_item(ItemKind.CALL, event=EventKind.ITEM_CHANGED)
        call = calls.add_call(writer, item, invocation, call_id)
        run.last_step = max(run.last_step, new.step)
        run.has_unread_input = True
        run.is_released = False
        resume_if_waiting(writer)
        send_hint(Hint.CALL_SENT, run_id)
    return call


def _identity_of(new: NewCall) -> str:
    """What must be the same in a repeat of the call."""
    arguments: object = new.arguments
    if new.name == OWN_FUNCTION:  # a program may ask about a function first, and say more of it when it runs it
        arguments = [new.arguments.get("name"), new.arguments.get("arguments")]
    return json.dumps([new.name, arguments], sort_keys=True)


def get_call(run_id: str, call_id: str) -> ToolCall:
    if (call := find_call(run_id, call_id)) and call.item.kind == ItemKind.CALL:
        return call
    raise NotFound(f"There is no tool call '{call_id}'.")


def claim_function(*, access: Access, run_id: str, call_id: str, claimant: str) -> None:
    """Two copies of a program can hold the same call, and only one may run it."""
    with _driving(access, run_id) as writer:
        if not get_call(run_id, call_id).awaits_result:
            raise Conflict("This call isn't one that may run now.")
        try:
            submission_for(writer.run, f"claim {call_id}", claimant, call_id)
        except Conflict:
            raise Conflict(
                "This call has been run already, perhaps from another copy of the same saved state."
            ) from None


def report_result(*, access: Access, run_id: str, call_id: str, output: str, has_failed: bool) -> None:
    with _driving(access, run_id) as writer:
        call = get_call(run_id, call_id)
        if call.awaits_result:
            require_may_take_content(writer.run)
            calls.answer(writer, call, output)
            if has_failed:
                calls.end(writer, call, CallStatus.FAILED, output)
            else:
                calls.end(writer, call, CallStatus.COMPLETED)
            writer.audit("run.result_sent", actor=access.user, subject_id=call.id)
            resume_if_waiting(writer)


def kill_call(*, access: Access, run_id: str, call_id: str) -> None:
    with _driving(access, run_id) as writer:
        call = get_call(run_id, call_id)
        if call.status == CallStatus.RUNNING and call.is_answered:
            calls.end(writer, call, CallStatus.CANCELLED, "Its program ended it.")
            send_hint(Hint.RUN_INTERRUPTED, writer.run.host_id)


def add_entries(*, access: Access, run_id: str, entries: Sequence[Entry], key: str) -> None:
    """Add the program's conversation to the transcript, on its word alone: Sandgate saw none of it happen."""
    with _driving(access, run_id) as writer:
        _, is_new = submission_for(writer.run, key, repr(entries))
        if not is_new:
            return
        require_may_take_content(writer.run)
        for entry in entries:
            if entry.kind == ItemKind.NOTICE:
                writer.add_notice(f"The application reports: {entry.text}")
                continue
            _enter_turn(writer)
            item = writer.add_item(entry.kind, ItemContent(parts=[Part(text=entry.text)]))
            writer.finish_item(item)
            if entry.kind == ItemKind.USER and not writer.run.title:
                writer.run.title = title_from(entry.text)
        writer.audit("run.entries_added", actor=access.user, count=len(entries))


def release_run(*, access: Access, run_id: str) -> None:
    with _driving(access, run_id) as writer:
        _release(writer, access.user, "Its program released the sandbox.")


def release_if_deserted(writer: RunWriter) -> None:
    """Release a run whose program has gone quiet, unless it has a function that is allowed and not yet claimed.

    A program that has saved its state to wait for a reviewer will come back to such a function.
    """
    for call in pending_function_calls(writer.run.id):
        # One submission made the call, and a second one is its claim.
        if Submission.objects.filter(run=writer.run, call_id=call.id).count() < 2:
            return
    _release(writer, SYSTEM, "Its program had gone quiet.")


def note_polling(access: Access, run: Run) -> None:
    """Count a poll as use, because a program that waits for a silent command hasn't gone quiet.

    Outside a turn it waits for nothing, and is only looking.
    """
    if run.harness == Harness.CLIENT and run.is_active and is_owner(access, run):
        Run.objects.filter(id=run.id, used_at__lt=timezone.now() - timedelta(seconds=1)).update(used_at=timezone.now())


def _release(writer: RunWriter, actor: Actor, why: str) -> None:
    """End the run's processes and its turn. The run and its files stay."""
    run = writer.run
    if run.active_turn_id and not run.is_released:
        run.is_released = True
        abandon_work(writer, actor, why, background_too=True)
        writer.audit("run.released", actor=actor)
        if run.state in (RunState.RUNNING, RunState.WAITING):
            requeue(writer)


@contextlib.contextmanager
def _driving(access: Access, run_id: str) -> Iterator[RunWriter]:
    """Lock the run, after checking that this person's program may drive it."""
    run = get_run(access, run_id)
    require_owner(access, run)
    if run.harness != Harness.CLIENT:
        raise Conflict("This run has an agent of its own. A program drives only one whose harness is client.")
    with writing(run_id) as writer:
        yield writer


def _enter_turn(writer: RunWriter, believed_id: str = "") -> None:
    require_open(writer.run)
    if believed_id and believed_id != writer.run.active_turn_id:
        cut_short = (TurnStatus.CANCELLED, TurnStatus.FAILED)
        if turn := Turn.objects.filter(run=writer.run, id=believed_id, status__in=cut_short).first():
            raise Conflict(f"The turn {'failed. ' + turn.error if turn.error else 'was cancelled in Sandgate.'}")
    if not writer.run.active_turn_id:
        start_turn(writer)
