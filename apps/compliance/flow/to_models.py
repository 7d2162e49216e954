"""When the data went from a run to a model provider.

Sandgate keeps no model request. A stored reply shows that one was made, and its **step** tells what it carried.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from apps.approvals.models import Approval
from apps.approvals.shapes import REVIEWED_ITEMS
from apps.compliance.flow.records import RunRecords, Sighting
from apps.compliance.flow.shapes import Passage, Place, PlaceKind
from apps.compliance.search.results import RowPart
from apps.llm import playbook
from apps.llm.memory import ModelMemory
from apps.llm.residency import recipients_of
from apps.runs.models import Harness, Item, ItemKind, TurnStatus

REPLY_KINDS = (ItemKind.ASSISTANT, ItemKind.REASONING, ItemKind.CALL, ItemKind.SUMMARY)
CARRIED = "It was in a request to the model."
WRITTEN = "It was in the model's own reply, so the provider has it."
OTHER_REQUEST = "The model was asked after the data was in the run. It isn't in what Sandgate knows was sent."
UNANSWERED = "A turn that didn't complete may have made a request that got no reply."


@dataclass(frozen=True)
class _Steps:
    """The model requests from `first` on and before `end`."""

    first: int
    end: float


def providers_during(records: RunRecords, start: datetime, end: datetime, *, for_review: bool = False) -> list[Place]:
    """Return the providers that the run used at some time in that period."""
    recipients = recipients_of(records.run)
    addresses = [each.address for each in recipients if each.since is None]
    periods = [(each.since, each.address) for each in recipients if each.since and each.is_for_review == for_review]
    earlier = [address for since, address in periods if since <= start]
    addresses = earlier[-1:] or addresses
    addresses += [address for since, address in periods if start < since <= end]
    return [Place(PlaceKind.MODEL_PROVIDER, address) for address in dict.fromkeys(addresses)]


def to_models(records: RunRecords, since: datetime) -> Iterator[Passage]:
    if records.run.harness != Harness.CLIENT:
        yield from _agents_requests(records, since)
    yield from _reviews(records, since)


def _agents_requests(records: RunRecords, since: datetime) -> Iterator[Passage]:
    carrying = {steps for sighting in records.sightings if (steps := _steps_with(records, sighting))}
    # A run that was switched to the playbook has replies that no provider wrote.
    has_real_model = records.run.agent.model != playbook.NAME
    written = _replies_with_hits(records)
    for key, reply in _first_of_each_reply(records).items():
        is_carried = reply.kind != ItemKind.SUMMARY and any(_is_among(reply, steps) for steps in carrying)
        is_held = is_carried or key in written
        if not is_held and reply.created_at < since:
            continue
        providers = providers_during(records, reply.created_at, reply.created_at)
        is_seen = is_held and has_real_model and len(providers) == 1
        what = OTHER_REQUEST
        if is_seen:
            what = CARRIED if is_carried else WRITTEN
        for provider in providers:
            yield records.went_out(provider, what, reply.created_at, is_seen=is_seen)
    for turn in records.turns.values():
        ended_at = turn.ended_at or timezone.now()
        if turn.status == TurnStatus.COMPLETED or ended_at < since or records.is_inherited(turn):
            continue
        started_at = max(turn.started_at or since, since)
        for provider in providers_during(records, started_at, ended_at):
            yield records.went_out(provider, UNANSWERED, started_at, is_seen=False)


def _first_of_each_reply(records: RunRecords) -> dict[int | str, Item]:
    """Return one item for each request of the run's own. A reply that broke off has no step, and counts by itself."""
    replies: dict[int | str, Item] = {}
    for item in records.items.values():
        if item.kind in REPLY_KINDS and not records.is_inherited(item):
            replies.setdefault(item.step or item.id, item)
    return replies


def _replies_with_hits(records: RunRecords) -> set[int | str]:
    item_ids = {call.item_id for call in records.calls.values() if records.holds(call.id, RowPart.ARGUMENTS)}
    replies = [item for item in records.items.values() if item.kind in REPLY_KINDS]
    return {item.step or item.id for item in replies if item.id in item_ids or records.holds(item.id)}


def _is_among(reply: Item, steps: _Steps) -> bool:
    return reply.step is not None and steps.first <= reply.step < steps.end


def _steps_with(records: RunRecords, sighting: Sighting) -> _Steps | None:
    """Return the requests that the hit is known to be in."""
    if sighting.row_id == records.run.id:
        return _Steps(0, math.inf) if sighting.is_in(RowPart.INSTRUCTIONS) else None
    if history := records.histories.get(sighting.row_id):
        # The copy ends with that step's reply, which is no part of the request.
        is_reply = history.step in _replies_with_hits(records)
        return None if is_reply else _Steps(history.step, history.step + 1)
    call = records.calls.get(sighting.row_id)
    item = records.items.get(call.item_id if call else sighting.row_id)
    if item is None or item.step is None:
        return None
    if item.kind == ItemKind.REASONING:  # not every provider is sent it again
        return None
    if call and not sighting.is_in(RowPart.ARGUMENTS) and not sighting.is_in(RowPart.RESULT):
        return None
    if _may_be_left_out(records, item):
        return None
    is_reply = item.kind in REPLY_KINDS
    # Codex cuts results and compacts its history by itself, so only its own copy shows what later requests had.
    if records.run.harness == Harness.CODEX:
        return None if is_reply else _Steps(item.step, item.step + 1)
    first = item.step + 1 if is_reply else item.step
    return _Steps(first, _next_summary(records, item.step))


def _may_be_left_out(records: RunRecords, item: Item) -> bool:
    """Return whether something of the item's step was kept from later requests, because a server refused it."""
    omitted_keys = ModelMemory.model_validate(records.run.model_memory).adaptation.omissions
    return any(key.startswith(f"{item.step}.") for key in omitted_keys)


def _next_summary(records: RunRecords, step: int) -> float:
    """Each request carries the whole conversation, until a summary replaces it."""
    summaries = [item.step or 0 for item in records.items.values() if item.kind == ItemKind.SUMMARY]
    return min((each for each in summaries if each > step), default=math.inf)


def _reviews(records: RunRecords, since: datetime) -> Iterator[Passage]:
    was_ever_reviewed = any(each.is_for_review for each in recipients_of(records.run))
    for approval in records.approvals.values():
        closed_at = approval.closed_at or timezone.now()
        opinion = approval.opinion
        if closed_at < since or not (opinion or was_ever_reviewed):
            continue
        providers = providers_during(records, approval.created_at, closed_at, for_review=True)
        is_answered = opinion is not None and opinion.decision is not None
        is_seen = is_answered and len(providers) == 1 and _was_shown_for_review(records, approval)
        what = "It was in what auto-review was shown." if is_seen else "Auto-review was asked about the run's work."
        for provider in providers:
            yield records.went_out(provider, what, approval.created_at, is_seen=is_seen)


def _was_shown_for_review(records: RunRecords, approval: Approval) -> bool:
    if records.approval_holds(approval.id, RowPart.REVIEWED):
        return True
    closed_at = approval.closed_at or timezone.now()
    prompts = [item for item in records.items.values() if item.kind == ItemKind.USER and item.created_at < closed_at]
    shown = [item for item in prompts[-REVIEWED_ITEMS:] if item.created_at < approval.created_at]
    return any(records.holds(item.id, RowPart.REVIEWED) for item in shown)
