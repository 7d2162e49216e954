import json
import os
import secrets
import signal
from datetime import timedelta

import openai
import pytest
import redis
from django.apps import apps
from django.conf import settings
from django.db import connection
from django.db.models import F
from django.utils import timezone

from apps.audit import offline
from apps.audit.signatures import Unverified
from apps.compliance.erasure.execute import GRACE_PERIOD
from apps.compliance.models import Erasure
from apps.runs.models import Run, RunPart
from apps.sealing.models import BlobChunk
from tests.support.clients import RunHandle
from tests.support.installation import eventually, processes_with
from tests.support.model_server import escalate, run, say, think


def test_content_lies_unsealed_only_in_the_workspace_and_deleting_removes_that(cast, server, model):
    marker = f"marker{secrets.token_hex(8)}"
    script = model.script(
        [think(marker, marker), run(f"echo {marker} | tee outputs/{marker} ~/note; setsid sleep 90701 &")],
        escalate(f"echo {marker}", marker),
        say(marker),
    )
    with redis.Redis.from_url(settings.REDIS_URL).monitor() as monitor:
        handle = cast.owner.start(
            marker,
            script,
            files={marker: marker},
            env={"A": marker},
            setup=[f"echo {marker}"],
            metadata={marker: marker},
        )
        cast.reviewer.decide(handle.pending(), reason=marker)
        handle.wait()
        redis.Redis.from_url(settings.REDIS_URL).echo("the end")
        traffic = "".join(iter(lambda: monitor.next_command()["command"], "ECHO the end"))
    assert handle.id in traffic
    assert marker not in traffic
    assert marker in cast.owner.web.get(f"/runs/{handle.id}/search/", params={"q": marker}).text
    with connection.cursor() as cursor:
        cursor.execute("CHECKPOINT")
    folder = server.workspace(handle.id).parent
    assert len(server.files_containing(marker)) >= 3
    assert all(path.startswith(str(folder)) for path in server.files_containing(marker))
    assert any("/postgres/" in path for path in server.files_containing(handle.id))

    assert cast.owner.sessions.delete(handle.id).sandgate["workspace_removed"]
    assert server.files_containing(marker) == []
    assert not folder.exists()
    assert not (server.data / "keys" / handle.id).exists()
    assert processes_with("sleep 90701") == []
    for kind in (kind for kind in apps.get_models() if issubclass(kind, RunPart)):
        assert not kind.objects.filter(run_id=handle.id).exists()
    assert not BlobChunk.objects.filter(key_id=handle.id).exists()
    with pytest.raises(openai.NotFoundError):
        cast.owner.sessions.retrieve(handle.id)

    entries = cast.audit(handle)
    assert (entries[0]["action"], entries[-1]["action"]) == ("run.created", "run.erased")
    assert all(entry["details"] is None for entry in entries)


def test_deleting_a_busy_run_kills_it_and_ends_its_stream(cast, server):
    handle = cast.owner.start("echo started; sleep 90702").wait_for_output("started")
    events = cast.owner.sessions.events.stream(handle.id)
    cast.officer.sessions.delete(handle.id)
    assert [event.type for event in events] == ["error"]
    assert processes_with("sleep 90702") == []
    assert not server.workspace(handle.id).exists()


def test_a_hostile_workspace_is_removed_and_its_links_are_not_followed(cast, server):
    outside = server.data.parent / "kept"
    outside.mkdir()
    (outside / "file").touch()
    deep = "python3 -c \"import os; [(os.mkdir('d'), os.chdir('d')) for _ in range(3000)]\""
    handle = cast.owner.finish(f"ln -s {outside} link; mkdir -p locked/in; chmod 0 locked/in locked; {deep}")
    assert handle.exit_codes == [0]
    cast.owner.sessions.delete(handle.id)
    eventually(lambda: not server.workspace(handle.id).parent.exists())
    assert (outside / "file").exists()


def failed_stores(erasure):
    return {each["store"] for each in erasure["receipt"]["stores"] if each["result"] == "failed"}


def test_a_store_that_fails_is_named_and_retried_and_the_run_is_unreadable_meanwhile(cast, server):
    handle = cast.owner.start("echo a > outputs/a\n!true")
    neighbour = cast.owner.finish("echo kept")
    cast.reviewer.decide(handle.pending(), scope="project")
    handle.wait()
    server.sql(
        "CREATE OR REPLACE FUNCTION refuse() RETURNS trigger AS $$ BEGIN RAISE 'no'; END $$ LANGUAGE plpgsql;"
        f"CREATE TRIGGER refuse BEFORE DELETE ON approvals_approval FOR EACH ROW WHEN (OLD.run_id = '{handle.id}') "
        "EXECUTE FUNCTION refuse()"
    )
    try:
        erasure = cast.officer.erase(handle, until="incomplete")
        assert "approvals" in failed_stores(erasure)
        assert "artifacts" not in failed_stores(erasure)
        assert not (server.data / "keys" / handle.id).exists()
        assert not cast.project.grants.exists()
        assert cast.owner.http.get(f"/api/v1/runs/{handle.id}").status_code == 404
        for path in ("runs/", "approvals/?show=closed", "approvals/insights/", "operations/", "operations/costs/"):
            reply = cast.admin.web.get(f"/{path}")
            assert reply.status_code == 200
            assert f"/runs/{handle.id}/" not in reply.text
        assert "Not erased yet" in cast.officer.web.get(f"/compliance/erasures/{erasure['id']}/").text
    finally:
        server.sql("DROP TRIGGER refuse ON approvals_approval")
    assert failed_stores(cast.officer.erasure(erasure["id"])) == set()
    assert not Run.with_erased.filter(id=handle.id).exists()
    assert neighbour.outputs == ["kept\n"]


def test_a_worker_that_is_away_keeps_an_erasure_incomplete_until_it_has_removed_the_files(cast, server):
    handle = cast.owner.start("echo started; sleep 90703").wait_for_output("started")
    worker = server.pid("worker")
    os.kill(worker, signal.SIGSTOP)
    try:
        erasure_id = cast.officer.erase(handle, until="running")["id"]
        # This stands in for waiting until the grace period is over.
        erasures = Erasure.objects.filter(id=erasure_id)
        eventually(
            lambda: erasures.exclude(keys_destroyed_at=None).update(keys_destroyed_at=F("created_at") - GRACE_PERIOD)
        )
        assert failed_stores(cast.officer.erasure(erasure_id, "incomplete")) == {"workspace"}
        assert server.workspace(handle.id).exists()
    finally:
        os.kill(worker, signal.SIGCONT)
    cast.officer.erasure(erasure_id)
    assert not server.workspace(handle.id).parent.exists()
    assert processes_with("sleep 90703") == []


def test_the_receipt_lists_a_fork_and_an_export_with_their_owners_and_is_signed(cast):
    upload = cast.owner.sdk.files.create(file=("a", b"b"), purpose="user_data")
    files = [{"type": "file_id", "file_id": upload.id, "path": "/workspace/a"}]
    handle = cast.owner.finish("echo a > outputs/a", environment={"files": files})
    fork = RunHandle(cast.owner, cast.owner.post(f"/runs/{handle.id}/fork", turn_id=handle.turn.id).json()["id"])
    cast.reviewer.sessions.artifacts.content(
        cast.owner.sessions.artifacts.list(handle.id).data[0].id, session_id=handle.id
    )
    receipt = cast.owner.erasure(cast.owner.sessions.delete(handle.id).sandgate["erasure_id"])["receipt"]
    outside = {each["store"]: each for each in receipt["stores"] if "copy" in each}
    assert {store: each["owner"] for store, each in outside.items()} == {
        "forks": cast.owner.name,
        "exports": cast.reviewer.name,
        "uploads": cast.owner.name,
    }
    assert fork.id in outside["forks"]["copy"]
    assert fork.send("cat outputs/a").wait().outputs[-1] == "a\n"
    key = cast.officer.get("/audit/checkpoint")["key"]
    assert "was complete" in offline.check(json.dumps(receipt, indent=3).encode(), key)[-1]
    with pytest.raises(Unverified, match="changed"):
        offline.check(json.dumps(receipt | {"stores": receipt["stores"][:-1]}).encode(), key)

    erasure = cast.officer.erase(fork, file_ids=[upload.id], until="running")
    assert [each["store"] for each in erasure["outside_copies"]] == ["exports"]
    assert cast.owner.sdk.files.list().data == []


def test_an_unknown_or_held_run_refuses_the_whole_erasure_and_a_hold_blocks_every_deletion(cast):
    free = cast.owner.start(None)
    held = cast.owner.finish("echo a > outputs/a")
    holds = [cast.officer.post("/holds", run_id=held.id, reason="A court case").json()["id"] for _ in range(2)]
    for other, status in (("run_unknown", 404), (cast.outsider.start(None).id, 404), (held.id, 409)):
        assert cast.officer.post("/erasures", run_ids=[free.id, other], reason="x").status_code == status
    assert cast.officer.post("/erasures", run_ids=[free.id], reason=" ").status_code == 400
    assert free.state == "idle"

    [artifact] = cast.owner.sessions.artifacts.list(held.id)
    for hold_id in holds:
        with pytest.raises(openai.ConflictError, match="legal hold"):
            cast.owner.sessions.delete(held.id)
        with pytest.raises(openai.ConflictError, match="legal hold"):
            cast.owner.sessions.artifacts.delete(artifact.id, session_id=held.id)
        assert cast.officer.http.delete(f"/api/v1/holds/{hold_id}").status_code == 200
    assert cast.owner.sessions.delete(held.id).deleted


def test_retention_and_expiry_pass_by_what_is_held_recent_or_waiting(cast, server):
    old = cast.owner.start(None)
    recent = cast.owner.start(None)
    waiting = cast.owner.start("!true")
    held, expiring = (cast.owner.finish("echo a > a", options={"persistence": "ephemeral"}) for _ in range(2))
    waiting.rehearsed()
    hold_id = cast.officer.post("/holds", run_id=held.id, reason="A court case").json()["id"]
    runs = Run.objects.filter(project=cast.project)
    long_ago = timezone.now() - timedelta(days=8)
    runs.filter(id__in=[held.id, expiring.id]).update(expiry_minutes=1, used_at=long_ago)
    expiring.wait("failed")
    assert held.state == "idle"
    assert (server.workspace(held.id) / "a").exists()

    runs.filter(id__in=[old.id, waiting.id]).update(used_at=long_ago)
    form = {"document": "retention", "retention-days": "7"}
    assert "erases 2 runs" in cast.officer.web.post(f"/projects/{cast.project}/data/", data=form).text
    assert cast.officer.get(f"/projects/{cast.project}/retention") == {"days": None}
    cast.officer.web.post(f"/projects/{cast.project}/data/", data=form | {"confirmed": "7"})
    [erasure] = eventually(lambda: cast.officer.get("/erasures")["data"])
    assert sorted(erasure["run_ids"]) == [old.id, expiring.id]
    assert [each.state for each in (recent, waiting, held)] == ["idle", "waiting", "idle"]
    assert hold_id in str(cast.officer.get("/holds"))


def test_a_request_waits_for_the_copies_of_a_run_that_someone_else_erased(cast):
    cast.officer.post(f"/projects/{cast.project}/stores", name="Help desk", owner="Support", advice="Delete it.")
    handle = cast.owner.start(None, metadata={"customer": "C-17"})
    request = cast.officer.post(
        "/deletion-requests", reference="For C-17", owner=cast.officer.name, due_on="2030-01-01"
    )
    path = f"/deletion-requests/{request.json()['id']}"
    cast.officer.trace("c-17", request_id=request.json()["id"])
    assert "Say in the note" in cast.officer.post(f"{path}/close").text
    erasure = cast.officer.erasure(cast.owner.sessions.delete(handle.id).sandgate["erasure_id"])
    assert "aren't signed off: 1" in cast.officer.post(f"{path}/close").json()["error"]["message"]
    cast.officer.post(f"/erasures/{erasure['id']}/copies/{erasure['outside_copies'][0]['id']}/sign-off", note="Done")
    closed = cast.officer.post(f"{path}/close").json()
    assert (closed["status"], closed["reference"]) == ("closed", "For […]")
