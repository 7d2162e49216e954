"""A reviewer's decision, with what it does to the turn. Pages and the API both come here."""

from collections.abc import Sequence

from django.db import transaction

from apps.accounts.access import Access
from apps.approvals import decisions, gate
from apps.approvals.decisions import Answer
from apps.approvals.models import Approval, Choice
from apps.approvals.selectors import get_approval
from apps.core.errors import SandgateError
from apps.lifecycle.end_turn import cancel_turn
from apps.lifecycle.handling import record_handling
from apps.runs.selectors import calls_of
from apps.runs.writer import writing


def send_answer(*, access: Access, approval_id: str, answer: Answer) -> Approval:
    if answer.ends_turn:
        approval = _deny_and_end_turn(access=access, approval_id=approval_id, answer=answer)
    else:
        approval = decisions.record_decision(access=access, approval_id=approval_id, answer=answer)
    record_handling(approval.run)
    return approval


def _deny_and_end_turn(*, access: Access, approval_id: str, answer: Answer) -> Approval:
    with transaction.atomic():  # or the agent could take another step between the two
        approval = decisions.record_decision(access=access, approval_id=approval_id, answer=answer)
        with writing(approval.run_id) as writer:
            for call in calls_of(approval.run_id).filter(approval_id=approval.id):
                gate.apply_decision(writer, call)
            if writer.run.active_turn_id:
                writer.add_notice(
                    f"{access.user.username} denied a request and ended the turn. {answer.reason}".strip()
                )
                cancel_turn(writer, actor=access.user)
    return approval


def deny_all(*, access: Access, approval_ids: Sequence[str], reason: str) -> list[str]:
    """Deny each request on its own, so that one refusal holds up no other. Return the messages of the refusals."""
    problems = []
    for approval_id in dict.fromkeys(approval_ids):
        try:
            answer = Answer(Choice.DENY, get_approval(access, approval_id).digest, reason)
            send_answer(access=access, approval_id=approval_id, answer=answer)
        except SandgateError as error:
            problems.append(error.message)
    return problems
