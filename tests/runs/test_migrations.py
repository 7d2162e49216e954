"""Migrations of states that the stored releases' data lacks. Temporary tables hide the real ones for the test."""

import importlib

from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader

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


def test_a_projects_endpoint_keeps_getting_every_name_and_its_known_models_are_listed(server):
    state = MigrationLoader(None).project_state(
        [("llm", "0003_several_endpoints"), ("budgets", "0003_cache_write"), ("project_settings", "0001_initial")]
    )
    names = "accounts.Project llm.ProjectEndpoint llm.ListedModel budgets.ModelPrice project_settings.ProjectDocument"
    models = [state.apps.get_model(name) for name in names.split()]
    projects, endpoints, listed, prices, documents = (model.objects for model in models)
    with transaction.atomic():
        connection.cursor().execute("CREATE SCHEMA older; SET LOCAL search_path = older")
        with connection.schema_editor() as editor:
            for model in models:
                editor.create_model(model)
        for slug in ("own", "default"):
            projects.create(id=slug, slug=slug)
            prices.create(id=slug, project_id=slug, model="priced", input=1, cached_input=1, output=1)
            documents.create(project_id=slug, name="tested_model", content={"model": "at-the-default"})
        endpoints.create(id="endpoint", project_id="own", api="chat", default_model="tested", sealed_api_key=b"")
        importlib.import_module("apps.llm.migrations.0004_list_models").list_models(state.apps, None)
        rows = list(listed.order_by("listed_at").values_list("project_id", "endpoint_id", "name"))
        takes_other_models = endpoints.get().takes_other_models
        transaction.set_rollback(True)
    assert rows == [("own", "endpoint", "priced"), ("own", "endpoint", "tested"), ("default", None, "at-the-default")]
    assert takes_other_models
