"""Migrations of states that the stored releases' data lacks. Temporary tables hide the real ones for the test."""

import importlib

from django.db import connection, transaction

OLD_TABLES = """
CREATE TEMP TABLE runs_run (id text, state text, needs_results bool, awaits_executor bool, waits_for text DEFAULT '');
CREATE TEMP TABLE runs_toolcall (run_id text, status text);
INSERT INTO runs_run VALUES
    ('a function', 'waiting', true, false), ('an executor', 'waiting', true, true),
    ('a request', 'waiting', false, false), ('a program', 'waiting', false, false), ('nothing', 'idle', false, false);
INSERT INTO runs_toolcall VALUES ('a function', 'waiting'), ('a request', 'waiting'), ('a program', 'completed');
"""


def test_a_run_that_waits_during_an_upgrade_goes_on_waiting_for_the_same_thing(server):
    migration = importlib.import_module("apps.runs.migrations.0010_waits_for")
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(OLD_TABLES)
        cursor.execute(migration.FROM_FLAGS)
        cursor.execute("SELECT id, waits_for FROM runs_run")
        migrated = dict(cursor.fetchall())
        transaction.set_rollback(True)
    assert migrated == {
        "a function": "results",
        "an executor": "executor",
        "a request": "reviewer",
        "a program": "next_call",
        "nothing": "",
    }
