"""Looking at a run is not using it, so its retention goes on counting."""

import re
from datetime import timedelta

from django.db.models import F
from django.utils import timezone

from apps.compliance.retention import due_runs
from apps.runs.models import Run
from tests.accounts.routes import ROUTES
from tests.support.installation import eventually


def last_used_days_ago(handle, days):
    moment = timezone.now() - timedelta(days=days)
    Run.objects.filter(id=handle.id).update(used_at=moment)
    return moment


def due_ids(cast):
    return [run.id for run in due_runs(cast.project.id, 7)]


def test_no_page_and_no_read_restarts_a_runs_retention(cast, server):
    handle = cast.owner.finish("echo a > outputs/a")
    names = {
        "run": handle.id,
        "environment": handle.id.replace("run_", "env_"),
        "snapshot": eventually(lambda: handle.snapshots)[0]["id"],
        "turn": handle.turn.id,
        "item": handle.items[1].id,
        "call": handle.calls[0]["id"],
        "artifact": cast.owner.sessions.artifacts.list(handle.id).data[0].id,
    }
    last_use = last_used_days_ago(handle, 8)
    eventually(lambda: handle.facts["environment_state"] == "suspended")

    assert "outputs" in cast.officer.web.get(f"/runs/{handle.id}/files/").text
    assert (server.workspace(handle.id) / "outputs" / "a").exists()
    read = 0
    for method, route in map(str.split, ROUTES):
        placeholders = set(re.findall(r"<(\w+)>", route))
        if method != "GET" or not placeholders or not placeholders <= set(names):
            continue
        path = re.sub(r"<(\w+)>", lambda found: names[found[1]], route)
        query = {"path": "outputs/a"} if path.rstrip("/").endswith("files/content") else {}
        for person in (cast.owner, cast.admin):
            client = person.http if path.startswith(("api/", "v1/")) else person.web
            with client.stream("GET", f"/{path}", params=query) as reply:
                read += reply.is_success
        assert Run.objects.get(id=handle.id).used_at == last_use, route
    assert read > 60
    assert cast.officer.trace("outputs/a")["hits"]
    assert due_ids(cast) == [handle.id]

    # A look keeps the files on the worker for a while, and then they are put away again.
    assert handle.facts["environment_state"] == "ready"
    Run.objects.filter(id=handle.id).update(viewed_at=F("viewed_at") - timedelta(days=1))
    eventually(lambda: handle.facts["environment_state"] == "suspended")
    assert due_ids(cast) == [handle.id]

    handle.send("true").wait()
    assert due_ids(cast) == []


def test_a_program_that_reads_an_old_call_does_not_restart_it(cast):
    handle = cast.owner.start(None, options={"harness": "client"})
    path = f"/runs/{handle.id}/tool-calls"
    call = cast.owner.post(path, name="exec_command", arguments={"cmd": "true"}, key="a").json()
    eventually(lambda: handle.exit_codes == [0])
    cast.owner.post(f"/runs/{handle.id}/release")
    last_used_days_ago(handle.wait(), 8)
    assert cast.owner.get(f"{path}/{call['id']}")["exit_code"] == 0
    assert due_ids(cast) == [handle.id]


def test_expiring_does_not_restart_it(cast):
    handle = cast.owner.finish("true")
    last_used_days_ago(handle, 8)
    Run.objects.filter(id=handle.id).update(expiry_minutes=1)
    handle.wait("failed")
    assert due_ids(cast) == [handle.id]
