"""The one way to change a run: under its row lock, with its events and audit entries in the same commit."""

import contextlib
import logging
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from django.db import models, transaction
from django.utils import timezone

from apps.audit import log as audit
from apps.audit.log import Actor, AuditFailed
from apps.core import prepared
from apps.core.errors import NotFound
from apps.core.hints import Hint, send_hint
from apps.core.prepared import Prepared, Slot
from apps.policy.decide import Boundary
from apps.runs import states, webhook_events
from apps.runs.content import ItemContent, Part
from apps.runs.models import PAGE_ONLY_KINDS, Event, EventKind, Item, ItemKind, ItemStatus, Run, Turn
from apps.runs.selectors import boundary_of
from apps.runs.states import RunMove

logger = logging.getLogger(__name__)
# The Agents API numbers a turn's output items, and these are not among them.
UNINDEXED_KINDS = (ItemKind.USER, ItemKind.FUNCTION_RESULT, *PAGE_ONLY_KINDS)
_locked_run = Prepared(lambda: Run.objects.select_for_update(no_key=True).filter(id=Slot("id")))


@contextlib.contextmanager
def writing(run_id: str, *, skip_locked: bool = False) -> Iterator["RunWriter"]:
    """Lock the run, and commit the block's changes together. Raise NotFound if there is no such run.

    The run's lock is always taken first, so its other rows need none and nothing deadlocks. With `skip_locked`, a run
    that someone else is changing counts as missing.
    """
    with transaction.atomic():
        if skip_locked:
            run = Run.objects.select_for_update(no_key=True, skip_locked=True).filter(id=run_id).first()
        else:
            run = _locked_run.first(id=run_id)
        if run is None:
            raise NotFound(f"There is no run '{run_id}'.")
        writer = RunWriter(run)
        yield writer
        writer.flush()


class RunWriter:
    """Collects the changes to one run, and writes each row once, since every query adds to the time of a step.

    Only `boundary`, `audit`, `count_tokens` and `flush` reach the database.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        # What the next flush will write or send
        self.events: list[Event] = []
        self.rows: dict[str, models.Model] = {}
        self.hints: set[tuple[Hint, str]] = set()
        self._sent_hints: set[tuple[Hint, str]] = set()
        self._stored_columns = self._columns()
        self._needs_audit = True

    @cached_property
    def boundary(self) -> Boundary:
        return boundary_of(self.run)

    def move(self, move: RunMove, event: EventKind = EventKind.RUN_CHANGED) -> None:
        """Change the run's state, and tell its pages, streams and lists."""
        if self.run.needs_results and event is EventKind.RUN_WORKING:
            self.save(webhook_events.of_event(self.run, EventKind.TURN_CREATED))  # it is "in progress" again
        states.move_run(self.run, move)
        self._announce_state(event)

    def stay(self, event: EventKind) -> None:
        """Announce something that leaves the run in its state, such as the end of a paused run's turn."""
        states.restart_clocks(self.run)
        self._announce_state(event)

    def save(self, row: models.Model) -> None:
        self.rows[row.pk] = row

    def emit(self, kind: EventKind, item: Item | None = None, data: bytes = b"") -> None:
        self.run.last_event += 1
        event = Event(run_id=self.run.id, number=self.run.last_event, kind=kind)
        if item:
            event.turn_id = item.turn_id or ""
            event.item_id = item.id
        else:
            event.turn_id = self.run.active_turn_id
        if data:
            event.data = data
        self.events.append(event)
        self.send_hint(Hint.NEW_EVENTS, self.run.id)
        if kind in webhook_events.OF_EVENTS:
            self.save(webhook_events.of_event(self.run, kind))

    def send_hint(self, hint: Hint, subject_id: str) -> None:
        """Send the hint after the commit, and only once however often this is called."""
        self.hints.add((hint, subject_id))

    def audit(self, action: str, *, actor: Actor, **details: Any) -> None:
        record = partial(
            audit.record, action, actor=actor, project_id=self.run.project_id, run_id=self.run.id, **details
        )
        if self._needs_audit:
            record()
            return
        try:
            with transaction.atomic():  # a savepoint, so that a refusal doesn't spoil the whole transaction
                record()
        except AuditFailed:
            logger.exception("The audit log lacks %s by %s for %s", action, actor.id, self.run.id)

    def tolerate_audit_failure(self) -> None:
        """For a change that only ends things. A log that refuses entries must not keep a run from stopping."""
        self._needs_audit = False

    def add_item(
        self,
        kind: ItemKind,
        content: ItemContent | None = None,
        *,
        step: int | None = None,
        event: EventKind = EventKind.ITEM_ADDED,
    ) -> Item:
        run = self.run
        item = Item(
            run_id=run.id, turn_id=run.active_turn_id or None, kind=kind, step=step, position=run.last_event + 1
        )
        if content:
            item.content = content
        if kind not in UNINDEXED_KINDS:
            item.output_index = run.next_output_index
            run.next_output_index += 1
        self.save(item)
        self.emit(event, item)
        return item

    def finish_item(self, item: Item, status: ItemStatus = ItemStatus.COMPLETED) -> None:
        item.status = status
        self.save(item)
        self.emit(EventKind.ITEM_DONE, item)

    def add_marker(self, kind: ItemKind) -> Item:
        """Add an item without content, which marks a place in the transcript."""
        item = self.add_item(kind)
        item.status = ItemStatus.COMPLETED
        return item

    def add_notice(self, text: str, kind: ItemKind = ItemKind.NOTICE) -> None:
        """Tell the people and programs that follow the run. The model doesn't see a notice."""
        if not self.run.active_turn_id:
            kind = ItemKind.ASIDE
        item = self.add_item(kind, ItemContent(parts=[Part(text=text)], phase="commentary"))
        self.emit(EventKind.TEXT, item, text.encode())
        self.finish_item(item)

    def add_note(self, text: str) -> None:
        """Tell the model, in its next request. The run's page shows a note too."""
        item = self.add_item(ItemKind.NOTE, ItemContent(parts=[Part(text=text)]))
        item.status = ItemStatus.COMPLETED
        self.run.has_unread_note = True

    def count_tokens(self, counts: dict[str, int]) -> None:
        """Add to the token counts of the run and of its active turn. `counts` is by the name of their column."""
        for name, count in counts.items():
            setattr(self.run, name, getattr(self.run, name) + count)
        sums = ", ".join(f"{name} = {name} + %s" for name in counts)
        values = [*counts.values(), self.run.active_turn_id]
        prepared.execute(f"UPDATE {Turn._meta.db_table} SET {sums} WHERE id = %s", values)

    def changed_columns(self) -> dict[str, Any]:
        """The run's own columns that differ from its stored row."""
        return {name: value for name, value in self._columns().items() if value != self._stored_columns[name]}

    def flush(self) -> None:
        """Write what was collected. `writing` does this at its end; call it sooner to query for changed rows."""
        for row in self.rows.values():
            prepared.save(row)
        self.rows.clear()
        if self.events:
            prepared.insert(self.events)
            self.events = []
            self.run.active_at = timezone.now()
        if changed := self.changed_columns():
            prepared.update(Run, self.run.id, changed)
            self._stored_columns |= changed
        if "state" in changed:
            log = partial(logger.info, "%s of %s is %s", self.run.id, self.run.project_id, self.run.state)
            transaction.on_commit(log)
        for hint, subject_id in self.hints - self._sent_hints:
            send_hint(hint, subject_id)
        self._sent_hints |= self.hints

    def _announce_state(self, event: EventKind) -> None:
        self.emit(event)
        self.send_hint(Hint.PROJECT_CHANGED, self.run.project_id)

    def _columns(self) -> dict[str, Any]:
        return {field.attname: getattr(self.run, field.attname) for field in Run._meta.concrete_fields}
