"""A run's steps. A step is an item, loaded with everything that the transcript shows of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from django.db.models import Q, QuerySet
from django.utils.safestring import SafeString

from apps.accounts.access import Access
from apps.approvals.models import ApprovalStatus
from apps.approvals.selectors import with_decisions
from apps.core.text import decode
from apps.dashboard.ansi import html_lines, split_lines
from apps.dashboard.request_cards import RequestCard, request_cards_for
from apps.runs.models import Harness, Item, ItemKind, Run, ToolCall
from apps.runs.output import excerpts
from apps.runs.selectors import is_owner

CALL_KINDS = (ItemKind.CALL, ItemKind.SETUP)
# An item of these kinds is no step, because its content is shown on the call that it belongs to.
UNSHOWN_KINDS = (ItemKind.APPROVAL_NOTICE, ItemKind.FUNCTION_RESULT)
UNFOLDED_LINES = 12
MOST_LINES_NOT_WORTH_FOLDING = 4
MAX_SHOWN_LINES = 300


@dataclass
class Step:
    summary_length: ClassVar[int] = 400

    item: Item
    call: ToolCall | None = None
    request: RequestCard | None = None
    is_abridged: bool = False
    may_fork: bool = False
    folded: list[SafeString] = field(default_factory=list)  # the output's earlier lines, which are behind a fold
    lines: list[SafeString] = field(default_factory=list)  # its last lines, which are in view

    @property
    def is_denied_by_review(self) -> bool:
        """Whether the request was not approved. Its outcome then says all that the call's note does."""
        return bool(self.request and self.request.approval.status != ApprovalStatus.APPROVED)


def shown_items(run: Run) -> QuerySet[Item]:
    return Item.objects.filter(run=run).exclude(kind__in=UNSHOWN_KINDS).select_related("call", "turn")


def steps_for(access: Access, run: Run, items: Sequence[Item]) -> list[Step]:
    steps = [Step(item, item.call if item.kind in CALL_KINDS else None) for item in items]
    calls = [step.call for step in steps if step.call]
    cards = _request_cards_by_item(access, run, items, calls)
    outputs = excerpts(calls)
    may_fork = _may_fork(access, run)
    for step in steps:
        step.may_fork = may_fork
        step.request = cards.get(step.item.id)
        if step.call:
            _add_output(step, outputs[step.call.id], whole_bytes=step.call.output_bytes)
    return steps


def _request_cards_by_item(
    access: Access, run: Run, items: Sequence[Item], calls: Sequence[ToolCall]
) -> dict[str, RequestCard]:
    of_calls = Q(id__in=[call.approval_id for call in calls])
    standalone = Q(item_id__in=[item.id for item in items if item.kind == ItemKind.REQUEST])
    approvals = list(with_decisions(run.approval_set.filter(of_calls | standalone)))
    pending = [approval for approval in approvals if approval.is_pending]
    cards = request_cards_for(access, approvals, with_evidence=pending)
    return {card.approval.item_id: card for card in cards}


def _may_fork(access: Access, run: Run) -> bool:
    if not is_owner(access, run) or run.is_tour or run.harness == Harness.CLIENT or run.can_start_again:
        return False
    has_snapshots = run.is_resumable and not run.has_direct_folder and not run.is_expired
    return has_snapshots or not run.has_sandbox


def _add_output(step: Step, excerpt: bytes, *, whole_bytes: int) -> None:
    lines = split_lines(decode(excerpt))
    step.is_abridged = len(lines) > MAX_SHOWN_LINES or len(excerpt) < whole_bytes
    html = html_lines(lines[-MAX_SHOWN_LINES:])
    if len(html) > UNFOLDED_LINES + MOST_LINES_NOT_WORTH_FOLDING:
        step.folded = html[:-UNFOLDED_LINES]
        step.lines = html[-UNFOLDED_LINES:]
    else:
        step.lines = html
