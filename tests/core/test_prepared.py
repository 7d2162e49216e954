"""`apps.core.prepared` leans on Django's private parts, so each thing that it does is compared with the ORM."""

import pytest
from django.db import IntegrityError, connection, transaction

from apps.core import prepared
from apps.core.ids import new_id
from apps.core.prepared import ListSlot, Prepared, Slot
from apps.runs.models import Event, EventKind, Happening, Item, ItemKind, Run

HOSTILE = "it's 100% '); DROP TABLE runs_run; -- %s"


def columns_of(row):
    return {field.attname: getattr(row, field.attname) for field in row._meta.concrete_fields}


@pytest.fixture
def run_id(cast):
    """Its test's writes are rolled back, so that the sweep never sees them."""
    finished = cast.owner.finish("echo one").id
    with transaction.atomic():
        Run.objects.select_for_update(no_key=True).get(id=finished)
        yield finished
        transaction.set_rollback(True)


def new_happening(**columns):
    return Happening(**{"project_id": new_id("proj"), "type": "test", "data": {"a": [1, None]}} | columns)


def test_it_gives_the_same_models_as_the_orm_with_their_related_rows(run_id):
    query = Prepared(lambda: Run.objects.filter(id=Slot("id")).select_related("owner", "project"))
    ours = query.first(id=run_id)
    theirs = Run.objects.get(id=run_id)
    assert columns_of(ours) == columns_of(theirs)
    assert columns_of(ours._state.fields_cache["owner"]) == columns_of(theirs.owner)
    assert columns_of(ours._state.fields_cache["project"]) == columns_of(theirs.project)
    assert not ours._state.adding


def test_a_related_row_that_is_missing_is_missing(run_id):
    query = Prepared(lambda: Item.objects.filter(run_id=Slot("id")).select_related("call"))
    have_calls = {item.kind: hasattr(item, "call") for item in query.all(id=run_id)}
    assert have_calls[ItemKind.CALL]
    assert not have_calls[ItemKind.USER]


def test_it_gives_the_same_tuples_as_values_list(run_id):
    fields = ("waivers", "vault_ids", "created_at", "spend_limit_cents")
    query = Prepared(lambda: Run.objects.filter(id=Slot("id")).values_list(*fields))
    assert query.all(id=run_id) == list(Run.objects.filter(id=run_id).values_list(*fields))


def test_each_use_takes_its_own_values_and_keeps_the_order_and_limit(run_id):
    query = Prepared(lambda: Event.objects.filter(run_id=Slot("id"), number__gt=Slot("after")).order_by("number")[:2])
    assert [event.number for event in query.all(id=run_id, after=0)] == [1, 2]
    assert [event.number for event in query.all(id=run_id, after=2)] == [3, 4]
    assert query.first(id="run_unknown", after=0) is None


def test_a_list_slot_takes_any_number_of_values(run_id):
    query = Prepared(lambda: Run.objects.filter(id__in=ListSlot("ids")).values_list("id"))
    assert query.all(ids=[HOSTILE, run_id]) == [(run_id,)]
    assert query.all(ids=[]) == []


def test_quotes_and_percent_signs_stay_text_in_values_and_in_constants(run_id):
    row = new_happening(type=HOSTILE)
    prepared.insert([row])
    by_constant = Prepared(lambda: Happening.objects.filter(type=HOSTILE, project_id=Slot("id")))
    by_value = Prepared(lambda: Happening.objects.filter(type=Slot("type")))
    assert by_constant.all(id=row.project_id) == [row]
    assert by_value.all(type=HOSTILE) == [row]


def test_more_rows_than_one_statement_takes_are_all_inserted(run_id):
    numbers = list(range(1000, 1000 + 2 * prepared.ROWS_AT_ONCE + 1))
    prepared.insert([Event(run_id=run_id, number=number, kind=EventKind.RUN_CHANGED) for number in numbers])
    stored = Event.objects.filter(run_id=run_id, number__gte=1000).order_by("number")
    assert [event.number for event in stored] == numbers


def test_save_inserts_and_then_updates_but_never_brings_a_row_back(run_id):
    row = new_happening()
    prepared.save(row)
    row.data = {"b": "changed"}
    prepared.save(row)
    assert columns_of(Happening.objects.get(id=row.id)) == columns_of(row)
    Happening.objects.filter(id=row.id).delete()
    prepared.save(row)
    assert not Happening.objects.filter(id=row.id).exists()


def test_update_changes_only_the_named_columns(run_id):
    before = columns_of(Run.objects.get(id=run_id))
    changes = {"vault_ids": ["vault_1"], "waivers": [{"id": HOSTILE}], "spend_limit_cents": 5}
    prepared.update(Run, run_id, changes)
    assert columns_of(Run.objects.get(id=run_id)) == before | changes


def test_a_refusal_by_postgres_is_djangos_error(run_id):
    with pytest.raises(IntegrityError), transaction.atomic():
        prepared.insert([Event(run_id=run_id, number=1, kind=EventKind.RUN_CHANGED)])


def test_postgres_keeps_the_statement_for_the_next_use(run_id):
    query = Prepared(lambda: Run.objects.filter(id=Slot("id"), trouble="planned_once").values_list("id"))
    query.all(id=run_id)
    query.all(id="run_other")
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT generic_plans + custom_plans FROM pg_prepared_statements WHERE statement ~ 'planned_once'"
        )
        assert cursor.fetchall() == [(2,)]
