"""What a `RunWriter` collects. These tests need no server, and pytest-django refuses them the database."""

import pytest

from apps.core.hints import Hint
from apps.runs.models import EventKind, Happening, Item, ItemKind, ItemStatus, Run, RunState, WaitsFor
from apps.runs.states import IllegalMove, RunMove
from apps.runs.writer import RunWriter
from apps.sealing import keys


@pytest.fixture
def new_writer():
    made = []

    def make(**columns):
        run = Run(**{"project_id": "proj_1", "active_turn_id": "turn_1", "last_event": 10} | columns)
        keys.create(run.id)
        made.append(run.id)
        return RunWriter(run)

    yield make
    for key_id in made:
        keys.destroy(key_id)


def rows_of(writer, model):
    return [row for row in writer.rows.values() if isinstance(row, model)]


def test_a_writer_that_was_given_nothing_has_nothing_to_write(new_writer):
    writer = new_writer()
    assert writer.changed_columns() == {}
    assert writer.events == []
    assert writer.hints == set()


def test_only_the_columns_that_differ_are_written(new_writer):
    writer = new_writer(repeats=2, turn_steps=3)
    writer.run.repeats = 2
    writer.run.turn_steps = 4
    assert writer.changed_columns() == {"turn_steps": 4}


def test_events_are_numbered_on_from_the_runs_last(new_writer):
    writer = new_writer()
    writer.emit(EventKind.RUN_CHANGED)
    writer.emit(EventKind.TURN_STARTED)
    assert [event.number for event in writer.events] == [11, 12]
    assert writer.changed_columns() == {"last_event": 12}
    assert writer.hints == {(Hint.NEW_EVENTS, writer.run.id)}


def test_an_event_belongs_to_its_items_turn_and_not_to_the_active_one(new_writer):
    writer = new_writer()
    writer.emit(EventKind.LATE_OUTPUT, Item(turn_id="turn_0"), b"late")
    assert writer.events[0].turn_id == "turn_0"


def test_an_events_data_is_sealed(new_writer):
    writer = new_writer()
    writer.emit(EventKind.TEXT, data=b"a private remark")
    assert writer.events[0].data == b"a private remark"
    assert b"private" not in bytes(writer.events[0].sealed_data)


def test_a_move_is_announced_to_the_runs_followers_and_its_projects_lists(new_writer):
    writer = new_writer(state=RunState.QUEUED)
    writer.move(RunMove.CLAIM)
    assert writer.changed_columns()["state"] == RunState.RUNNING
    assert [event.kind for event in writer.events] == [EventKind.RUN_CHANGED]
    assert writer.hints == {(Hint.NEW_EVENTS, writer.run.id), (Hint.PROJECT_CHANGED, "proj_1")}


def test_a_move_that_is_not_listed_changes_and_announces_nothing(new_writer):
    writer = new_writer(state=RunState.STOPPED)
    with pytest.raises(IllegalMove):
        writer.move(RunMove.ACTIVATE)
    assert writer.changed_columns() == {}
    assert writer.events == []


def test_staying_announces_without_a_move(new_writer):
    writer = new_writer(state=RunState.PAUSED, is_frozen=True)
    writer.stay(EventKind.RUN_IDLE)
    assert set(writer.changed_columns()) == {"last_event", "state_since", "used_at"}
    assert [event.kind for event in writer.events] == [EventKind.RUN_IDLE]


@pytest.mark.parametrize(
    ("waits_for", "webhooks"), [(WaitsFor.RESULTS, ["agent.session.in_progress"]), (WaitsFor.REVIEWER, [])]
)
def test_webhooks_hear_of_the_end_of_a_wait_only_if_they_heard_of_its_start(new_writer, waits_for, webhooks):
    writer = new_writer(state=RunState.WAITING, waits_for=waits_for)
    writer.move(RunMove.REQUEUE, EventKind.RUN_WORKING)
    assert [row.type for row in rows_of(writer, Happening)] == webhooks


def test_an_items_position_is_its_first_event_and_only_output_is_indexed(new_writer):
    writer = new_writer()
    items = [writer.add_item(kind) for kind in (ItemKind.USER, ItemKind.ASSISTANT, ItemKind.NOTE, ItemKind.CALL)]
    assert [item.position for item in items] == [event.number for event in writer.events]
    assert [item.output_index for item in items] == [None, 0, None, 1]


def test_a_row_that_changes_twice_is_written_once(new_writer):
    writer = new_writer()
    item = writer.add_item(ItemKind.ASSISTANT)
    writer.finish_item(item)
    assert rows_of(writer, Item) == [item]
    assert item.status == ItemStatus.COMPLETED


@pytest.mark.parametrize(("turn_id", "kind"), [("turn_1", ItemKind.NOTICE), ("", ItemKind.ASIDE)])
def test_a_notice_is_not_for_the_model(new_writer, turn_id, kind):
    writer = new_writer(active_turn_id=turn_id)
    writer.add_notice("Hello")
    assert [item.kind for item in rows_of(writer, Item)] == [kind]
    assert not writer.run.has_unread_note


def test_a_note_is_for_the_model(new_writer):
    writer = new_writer()
    writer.add_note("Hello")
    assert [item.text for item in rows_of(writer, Item)] == ["Hello"]
    assert writer.run.has_unread_note


@pytest.mark.parametrize(
    ("columns", "environment_type"),
    [
        ({"environment_state": "none"}, "none"),
        ({"environment_state": "ready"}, "openai_hosted"),
        ({"environment_state": "ready", "link_state": "connected"}, "self_hosted"),
    ],
)
def test_a_webhook_names_the_type_of_the_runs_environment(new_writer, columns, environment_type):
    writer = new_writer(**columns)
    writer.emit(EventKind.RUN_IDLE)
    assert rows_of(writer, Happening)[0].data["environment_type"] == environment_type
