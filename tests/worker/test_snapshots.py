"""Snapshots, suspension, expiry and forks."""

import subprocess
from datetime import timedelta

import openai
import pytest
from django.db.models import F

from apps.runs.models import Run
from apps.sealing.models import BlobChunk
from tests.support.clients import RunHandle
from tests.support.installation import eventually
from tests.support.model_server import run, say

MAKE_ODD_FILES = (
    "mkdir -p a/empty ro; echo x > a/run; chmod 750 a/run; touch -d 2001-02-03 a/run; ln -s /etc/passwd out; "
    "printf y > $'\\xff name'; : > zero; head -c 3000000 /dev/urandom > big; echo z > ro/f; chmod 555 ro; "
    "echo home > ~/note; echo done > outputs/report"
)
DESCRIBE_FILES = (
    "find . ~ /opt/env -mindepth 1 \\( -type f -printf '%p %m %s %T@\\n' -o -printf '%p %y %m %l\\n' \\) "
    "| sort | cat -v; cat big ~/note /opt/env/tool | md5sum"
)


def make_idle_for(handle, **duration):
    Run.objects.filter(id=handle.id).update(used_at=F("used_at") - timedelta(**duration))


def wait_for_environment_state(handle, state):
    eventually(lambda: handle.facts["environment_state"] == state)


def test_an_idle_workspace_is_suspended_and_comes_back_exactly_as_it_was(cast, server, model):
    script = model.script(
        run(MAKE_ODD_FILES + "; setsid sleep 500 &"), run(DESCRIBE_FILES), say("One."), run(DESCRIBE_FILES)
    )
    handle = cast.owner.finish("Go", script, setup=["echo installed > /opt/env/tool"], files={"given": "marker-90921"})
    assert [each["occasion"] for each in handle.snapshots] == ["setup", "turn"]
    assert "Suspends" in handle.page
    make_idle_for(handle, hours=2)
    wait_for_environment_state(handle, "suspended")
    eventually(lambda: not server.workspace(handle.id).parent.exists() and not list(server.data.glob("runs/aside_*")))
    assert server.files_containing("marker-90921") == []
    assert cast.owner.sdk.beta.agents.environments.retrieve(handle.id.replace("run_", "env_")).status == "suspended"

    handle.send("Again").wait()
    assert handle.outputs[2] == handle.outputs[1]
    assert "./a/run 750 2 981158400" in handle.outputs[2]
    assert len(script.notes) == 1
    assert "background processes and /tmp are gone" in script.notes[0]
    assert len(cast.owner.sessions.artifacts.list(handle.id).data) == 1
    assert "big" in [each["path"] for each in cast.owner.get(f"/runs/{handle.id}/changes")["changes"]]
    events = handle.events_until("environment.reset")
    kinds = [event.type.removeprefix("agent.session.environment.") for event in events]
    assert [kind for kind in kinds if "." not in kind] == ["ready", "suspended", "connected", "reset"]


def test_a_snapshot_stores_only_what_changed_and_a_turn_that_changes_nothing_takes_none(cast):
    handle = cast.owner.finish("head -c 2000000 /dev/urandom > big; head -c 5000000 /dev/zero > zeros")
    handle.send("cat big > /dev/null").wait().send("mv big moved; echo small > small").wait()
    first, second = handle.snapshots
    assert 2_000_000 < first["added_bytes"] < 2_100_000
    assert second["added_bytes"] < 2000


def test_one_file_is_restored_also_into_a_suspended_workspace(cast, model):
    script = model.script(
        run("echo one > a; echo one > b"), say("1"), run("rm a; echo two > b"), say("2"), run("cat a b")
    )
    handle = cast.owner.finish("Go", script, setup=["git init -q"]).send("More").wait()
    make_idle_for(handle, hours=2)
    wait_for_environment_state(handle, "suspended")
    path = f"/runs/{handle.id}/snapshots/{handle.snapshots[1]['id']}/restore"
    refused = {"missing": 404, ".git/config": 403, "../home/x": 400, "a\0": 400}
    assert {name: cast.owner.post(path, path=name).status_code for name in refused} == refused
    assert cast.owner.post(path, path="a").status_code == 204
    assert handle.send("Look").wait().outputs[2] == "one\ntwo\n"
    assert any("restored /workspace/a" in note for note in script.notes)


def test_a_fork_has_the_files_and_conversation_of_its_turn_and_outlives_its_source(cast, model):
    script = model.script(run("echo one | tee a"), say("First."), run("echo two > a"), say("Second."), run("cat a set"))
    source = cast.owner.finish("Begin", script, setup=["echo up >> set"])
    turn_id = source.turn.id
    source.send("Change it").wait()
    assert cast.owner.post(f"/runs/{source.id}/fork", turn_id="turn_x").status_code == 404
    fork = RunHandle(cast.owner, cast.owner.post(f"/runs/{source.id}/fork", turn_id=turn_id).json()["id"])
    assert "run.forked" in [entry["action"] for entry in cast.audit(source)]
    cast.owner.sessions.delete(source.id)
    assert fork.send("Look").wait().outputs == ["one\n", "one\nup\n"]
    assert fork.facts["forked_from"] == source.id
    history = str(script.requests[-1]["input"])
    assert "Begin" in history
    assert "First." in history
    assert "Change it" not in history
    assert "First." in fork.page
    assert "fork of" in script.notes[0]


def test_an_ephemeral_workspace_is_never_stored_and_its_outputs_are_before_it_goes(cast, server, model):
    script = model.script(
        run("echo kept > outputs/a; touch made; echo up; sleep 500", yield_time_ms=300_000), run("ls")
    )
    options = {"options": {"persistence": "ephemeral"}, "files": {"given": "x"}, "setup": ["touch set-up"]}
    handle = cast.owner.start("Go", script, **options).wait_for_output("up").cancel().wait()
    assert cast.owner.post(f"/runs/{handle.id}/fork", turn_id=handle.turn.id).status_code == 409
    assert cast.owner.sessions.artifacts.list(handle.id).data == []
    make_idle_for(handle, hours=2)
    wait_for_environment_state(handle, "expired")
    [artifact] = cast.owner.sessions.artifacts.list(handle.id).data
    assert cast.owner.sessions.artifacts.content(artifact.id, session_id=handle.id).read() == b"kept\n"
    eventually(lambda: not server.workspace(handle.id).exists())
    assert handle.snapshots == []
    assert cast.owner.http.get(f"/api/v1/runs/{handle.id}/files").status_code == 409
    assert handle.send("Again").wait().outputs[1] == "given\noutputs\n"
    assert "files are gone" in script.notes[0]
    assert "files are gone" in handle.page


def test_an_output_past_a_turns_limit_is_stored_before_an_ephemeral_workspace_goes(cast):
    handle = cast.owner.finish("truncate -s 201M outputs/big", options={"persistence": "ephemeral"})
    assert cast.owner.sessions.artifacts.list(handle.id).data == []
    make_idle_for(handle, hours=2)
    wait_for_environment_state(handle, "expired")
    assert [each.size_bytes for each in cast.owner.sessions.artifacts.list(handle.id)] == [201 * 2**20]
    cast.owner.sessions.delete(handle.id)


def test_expiry_deletes_the_workspace_unless_a_keepalive_or_a_pending_approval_keeps_it(cast, server):
    options = {"expires_after": {"anchor": "last_active_at", "minutes": 30}}
    expiring, suspended, kept = (cast.owner.finish("echo a > outputs/a", **options) for _ in range(3))
    asking = cast.owner.start("touch a\n!true", **options).wait("waiting")
    assert expiring.session.expires_after.minutes == 30
    assert "Expires" in expiring.page
    make_idle_for(kept, minutes=20)
    assert cast.owner.post(f"/runs/{kept.id}/keepalive").status_code == 200
    cast.owner.sessions.update(suspended.id, expires_after={"anchor": "last_active_at", "minutes": 200})
    make_idle_for(suspended, hours=2)
    wait_for_environment_state(suspended, "suspended")
    for handle, minutes in ((kept, 20), (asking, 300), (expiring, 31), (suspended, 300)):
        make_idle_for(handle, minutes=minutes)

    for handle in (expiring, suspended):
        assert handle.events_until("expired")[-1].session.status == "failed"
        assert handle.snapshots == []
        eventually(lambda: not server.workspace(handle.id).exists())  # noqa: B023
        [artifact] = cast.owner.sessions.artifacts.list(handle.id).data
        assert list(BlobChunk.objects.filter(key_id=handle.id).values_list("blob_id", flat=True)) == [artifact.id]
    with pytest.raises(openai.ConflictError, match="expired"):
        expiring.send("true")
    assert server.workspace(kept.id).exists()
    assert server.workspace(asking.id).exists()


def test_a_workspace_that_cannot_be_saved_says_so_and_is_not_deleted(cast, server):
    handle = cast.owner.finish("truncate -s 3G sparse")
    other = cast.owner.finish("touch a")
    assert "over the limit of 2,048 MiB" in handle.snapshots[0]["problem"]
    assert "were not saved" in handle.page
    assert cast.owner.post(f"/runs/{handle.id}/fork", turn_id=handle.turn.id).status_code == 409
    make_idle_for(handle, hours=2)
    eventually(lambda: "sandbox was restarted" in handle.page)
    make_idle_for(other, hours=2)
    wait_for_environment_state(other, "suspended")
    assert (server.workspace(handle.id) / "sparse").exists()
    assert handle.send("rm sparse").wait().snapshots[-1]["problem"] == ""


def test_a_damaged_snapshot_keeps_the_workspace_from_being_deleted(cast, server):
    cast.expects_errors = True
    handle = cast.owner.finish("echo precious > a")
    BlobChunk.objects.filter(key_id=handle.id, blob_id__startswith="pack_").delete()
    make_idle_for(handle, hours=2)
    eventually(lambda: f"keeping a workspace for {handle.id}" in (server.data / "logs/worker.log").read_text())
    assert (server.workspace(handle.id) / "a").exists()
    cast.owner.sessions.delete(handle.id)


def test_a_folder_that_vanishes_is_restored_from_its_snapshot(cast, server):
    handle = cast.owner.finish("echo kept > a")
    subprocess.run(["rm", "-rf", server.workspace(handle.id).parent], check=True)
    assert handle.send("cat a").wait().outputs[1] == "kept\n"
