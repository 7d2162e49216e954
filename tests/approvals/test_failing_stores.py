"""Work whose result Postgres refuses is not paid for again and again."""

import contextlib
import secrets

import pytest
from django.db import connection

from apps.approvals.models import Approval
from tests.approvals.test_auto_review import verdict
from tests.support.installation import eventually
from tests.support.model_server import run, say

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def refusing(table, condition, change="UPDATE"):
    """Make Postgres refuse the changes that meet the condition. Yield a function that counts the refusals."""
    name = f"refuse_{secrets.token_hex(4)}"
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE SEQUENCE {name}_count")
        body = f"BEGIN PERFORM nextval('{name}_count'); RAISE disk_full; END"
        cursor.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
        when = f"BEFORE {change} ON {table} FOR EACH ROW WHEN ({condition})"
        cursor.execute(f"CREATE TRIGGER {name} {when} EXECUTE FUNCTION {name}()")

    def count():
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM {name}_count")
            return cursor.fetchone()[0]

    try:
        yield count
    finally:
        with connection.cursor() as cursor:
            cursor.execute(f"DROP FUNCTION {name} CASCADE; DROP SEQUENCE {name}_count")


def reviewed_run(cast, model, **policy):
    cast.expects_errors = True
    judge = model.script(*[verdict()] * 30)
    cast.set_policy(auto_review="decide", auto_review_model=judge.name, **policy)
    return cast.owner.finish("true", review="auto_review"), judge


def test_an_opinion_is_paid_for_once_though_storing_it_fails_at_first(cast, model):
    handle, judge = reviewed_run(cast, model, rehearsal=False)
    with refusing("approvals_approval", f"NEW.run_id = '{handle.id}' AND NEW.status = 'approved'") as refusals:
        handle.send("!true")
        eventually(lambda: refusals() >= 2)
    assert handle.wait().approvals[0]["status"] == "approved"
    assert len(judge.requests) == 1


def test_an_opinion_that_is_never_stored_is_given_up_and_a_person_decides(cast, model):
    handle, judge = reviewed_run(cast, model, rehearsal=False)
    with refusing("approvals_approval", f"NEW.run_id = '{handle.id}' AND NEW.status = 'approved'") as refusals:
        handle.send("!true")
        opinion = eventually(lambda: handle.pending()["auto_review"], 40)
        assert refusals() == 4
    assert "could not be stored" in opinion["rationale"]
    assert len(judge.requests) == 1
    assert cast.reviewer.decide(handle.pending()).status_code == 200


def test_a_rehearsal_that_is_never_stored_is_given_up_and_no_model_approves(cast, model):
    handle, judge = reviewed_run(cast, model)
    with refusing("approvals_approval", f"NEW.run_id = '{handle.id}' AND NEW.rehearsal_state = 'ready'"):
        approval = handle.send("!true").pending()
        eventually(lambda: handle.pending()["rehearsal_state"] == "unavailable", 40)
    assert Approval.objects.get(id=approval["id"]).examination_due is None
    assert judge.requests == []


def test_a_turn_whose_replies_are_never_stored_ends(cast, model):
    cast.expects_errors = True
    agent = model.script(say("Ready."), *[run("true") for _ in range(30)])
    handle = cast.owner.finish(model=agent)
    with refusing("runs_toolcall", f"NEW.run_id = '{handle.id}'", "INSERT"):
        handle.send("Go on.").wait(seconds=40)
    assert "could not be stored" in handle.turn.error.message
    assert len(agent.requests) == 1 + 4
