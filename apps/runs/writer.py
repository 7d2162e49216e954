"""The one way to change a run: under its row lock, with its events and audit entries in the same commit."""

import contextlib
import logging
from collections.abc import Iterator
from functools import cached_property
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
from apps.runs import happenings
from apps.runs.content import ItemContent, Part
from apps.runs.models import PAGE_ONLY_KINDS, Event, EventKind, Item, ItemKind, ItemStatus, Run, RunState
from apps.runs.selectors import boundary_of

logger = logging.getLogger(__name__)
UNINDEXED_KINDS = (ItemKind.USER, ItemKind.FUNCTION_RESULT, *PAGE_ONLY_KINDS)
_lock = Prepared(lambda: Run.objects.select_for_update(no_key=True).filter(id=Slot("id")))
_lock_unless_locked = Prepared(
    lambda: Run.objects.select_for_update(no_key=True, skip_locked=True).filter(id=Slot("id"))
)


class RunWriter:
    """Collects changes and writes each row once, since every query adds to the time of a step."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._stored = self._columns()
        self._needs_audit = True
        self._events: list[Event] = []
        self._rows: dict[str, models.Model] = {}
        self._hints: set[tuple[Hint, str]] = set()

    @cached_property
    def boundary(self) -> Boundary:
        return boundary_of(self.run)

    def save(self, row: models.Model) -> None:
        self._rows[row.pk] = row

    def emit(self, kind: EventKind, item: Item | None = None, data: bytes = b"") -> None:
        self.run.last_event += 1
        event = Event(run_id=self.run.id, number=self.run.last_event, kind=kind)
        event.turn_id = (item.turn_id or "") if item else self.run.active_turn_id
        event.item_id = item.id if item else ""
        if data:
            event.data = data
        self._events.append(event)
        if kind in happenings.OF_EVENTS:
            self.save(happenings.of_event(self.run, kind))

    def send_hint(self, hint: Hint, subject_id: str) -> None:
        """Send the hint after the commit, and only once however often this is called."""
        if (hint, subject_id) not in self._hints:
            self._hints.add((hint, subject_id))
            send_hint(hint, subject_id)

    def audit(self, action: str, *, actor: Actor, **details: Any) -> None:
        try:
            with contextlib.nullcontext() if self._needs_audit else transaction.atomic():
                audit.record(action, actor=actor, project_id=self.run.project_id, run_id=self.run.id, **details)
        except AuditFailed:
            if self._needs_audit:
                raise
            logger.exception("The audit log lacks %s by %s for %s", action, actor.id, self.run.id)

    def proceed_without_audit(self) -> None:
        """For a change that only ends things. A log that refuses entries must not keep a run from stopping."""
        self._needs_audit = False

    def set_state(self, state: RunState, event: EventKind = EventKind.RUN_CHANGED) -> None:
        run, now = self.run, timezone.now()
        if run.state == RunState.RUNNING:
            run.turn_seconds += (now - run.state_since).total_seconds()
        if run.state != state:
            transaction.on_commit(lambda: logger.info("%s of %s is %s", run.id, run.project_id, state))
        run.state, run.state_since, run.used_at, run.model_heard_at = state, now, now, None
        if run.needs_results and event is EventKind.RUN_WORKING:
            self.save(happenings.of_event(run, EventKind.TURN_CREATED))
        run.needs_results, run.awaits_executor = event is EventKind.RUN_NEEDS_RESULTS, False
        self.emit(event)
        self.send_hint(Hint.PROJECT_CHANGED, self.run.project_id)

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
        item = self.add_item(kind)
        item.status = ItemStatus.COMPLETED
        return item

    def add_notice(self, text: str, kind: ItemKind = ItemKind.NOTICE) -> None:
        kind = kind if self.run.active_turn_id else ItemKind.ASIDE
        item = self.add_item(kind, ItemContent(parts=[Part(text=text)], phase="commentary"))
        self.emit(EventKind.TEXT, item, text.encode())
        self.finish_item(item)

    def add_note(self, text: str) -> None:
        """For the model's next request, and for the page."""
        self.add_item(ItemKind.NOTE, ItemContent(parts=[Part(text=text)])).status = ItemStatus.COMPLETED
        self.run.has_unread_note = True

    def flush(self) -> None:
        """Call this before querying for rows that this writer has changed."""
        for row in self._rows.values():
            prepared.save(row)
        self._rows.clear()
        if self._events:
            prepared.insert(self._events)
            self._events = []
            self.run.active_at = timezone.now()
            self.send_hint(Hint.NEW_EVENTS, self.run.id)
        columns = self._columns()
        if changed := {name: value for name, value in columns.items() if value != self._stored[name]}:
            prepared.update(Run, self.run.id, changed)
        self._stored = columns

    def _columns(self) -> dict[str, Any]:
        return {field.attname: getattr(self.run, field.attname) for field in Run._meta.concrete_fields}


@contextlib.contextmanager
def writing(run_id: str, *, skip_locked: bool = False) -> Iterator[RunWriter]:
    """The run's lock is always taken first, so its other rows need none and nothing deadlocks.

    With `skip_locked`, a run that someone else is changing counts as missing.
    """
    with transaction.atomic():
        run = (_lock_unless_locked if skip_locked else _lock).first(id=run_id)
        if run is None:
            raise NotFound(f"There is no run '{run_id}'.")
        writer = RunWriter(run)
        yield writer
        writer.flush()
