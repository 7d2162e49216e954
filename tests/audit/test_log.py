import hashlib
from datetime import UTC, datetime

import pytest
from django.db import DatabaseError, connection, transaction

from apps.audit import log as audit
from apps.audit.models import Entry
from tests.support.installation import processes_with


def test_a_runs_story_is_recorded_with_its_actors(cast):
    handle = cast.owner.start("!true")
    cast.reviewer.decide(handle.pending())
    assert [(entry["actor"], entry["action"]) for entry in cast.audit(handle.wait())] == [
        (cast.owner.name, "run.created"),
        ("system", "action.asked"),
        ("system", "approval.requested"),
        (cast.reviewer.name, "approval.approved"),
        ("system", "approval.used"),
        ("system", "tool_call.started"),
        ("system", "tool_call.completed"),
        ("system", "turn.completed"),
    ]
    entry = Entry.objects.filter(run_id=handle.id).first()
    assert entry.commitment == hashlib.sha256(entry.salted_details).hexdigest()


@pytest.mark.parametrize(
    "sql", ["UPDATE audit_entry SET action = 'x'", "DELETE FROM audit_entry", "TRUNCATE audit_entry"]
)
def test_postgres_refuses_to_change_the_log(cast, sql):
    with pytest.raises(DatabaseError, match="append-only"), connection.cursor() as cursor:
        cursor.execute(sql)
    assert Entry.objects.filter(project_id=cast.project.id, action="project.created").exists()


def test_an_entry_is_written_only_with_its_change(cast):
    def record():
        audit.record("test.entry", actor=audit.SYSTEM, project_id=cast.project.id)

    with pytest.raises(RuntimeError):
        record()
    with transaction.atomic():
        record()
        transaction.set_rollback(True)
    assert not Entry.objects.filter(action="test.entry").exists()


def test_when_the_log_refuses_entries_nothing_runs_and_stop_still_works(cast, server):
    handle = cast.owner.start(
        "touch recorded; setsid sleep 91201 &\necho started; until [ -e go ]; do sleep 0.05; done"
    )
    handle.send("touch unrecorded").wait_for_output("started")
    log = server.data / "logs" / "worker.log"
    workspace = server.workspace(handle.id)
    with connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE audit_entry ADD CONSTRAINT broken CHECK (run_id <> '{handle.id}') NOT VALID")
        try:
            (workspace / "go").touch()
            assert "audit log" in handle.wait().turn.error.message
            assert processes_with("sleep 91201")
            cast.operator.post(f"/runs/{handle.id}/stop", reason="The log is broken")
            handle.wait("stopped")
        finally:
            cursor.execute("ALTER TABLE audit_entry DROP CONSTRAINT broken")
    assert sorted(path.name for path in workspace.iterdir()) == ["go", "outputs", "recorded"]
    assert processes_with("sleep 91201") == []
    assert "lacks run.stopped" in log.read_text()
    assert "Failing row" not in log.read_text()
    cast.expects_errors = True


def test_the_first_canonical_encoding_is_fixed():
    entry = Entry(
        id="audit_1",
        time=datetime(2026, 1, 2, 3, 4, 5, 6, UTC),
        action="run.created",
        actor_id="user_1",
        actor_name="a",
        project_id="proj_1",
        run_id="run_1",
        commitment="00",
    )
    assert entry.canonical() == (
        b'[1,"audit_1","2026-01-02T03:04:05.000006Z","run.created","user_1","a","proj_1","run_1","","","00"]'
    )
