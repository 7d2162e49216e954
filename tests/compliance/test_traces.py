import os
import secrets
import signal

import pytest
from django.db import transaction

from apps.compliance.models import Trace
from apps.compliance.trace.execute import execute_trace
from apps.sealing import keys


def stores_in(trace, handle):
    return {hit["store"] for hit in trace["hits"] if hit["run_id"] == handle.id}


def test_a_value_is_found_where_only_one_store_has_it(cast, server):
    """Each command builds the value, so its text doesn't hold it."""
    start = f"zoë-{secrets.token_hex(4)}"
    end = "@example.com"
    value = start + end
    spell = f"printf %s%s {start} {end}"
    ephemeral = {"options": {"persistence": "ephemeral"}}
    split = cast.owner.finish(f"printf {start}; sleep 0.5; printf {end}", **ephemeral)
    packed = cast.owner.finish(
        f"{spell} | base64 > a; tar czf ~/a.tgz a; rm a; printf '\\211PNG\\0' > b.png", **ephemeral
    )
    earlier = cast.owner.finish(f"{spell} > gone").send("rm gone").wait()
    named = cast.owner.finish(f"mkdir -p $({spell})/empty", **ephemeral)
    clean = cast.owner.finish(f"echo {start}")
    foreign = cast.outsider.finish(f"echo {value}")
    upload = cast.owner.sdk.files.create(file=("list.csv", value.encode("utf-16")), purpose="user_data")
    cast.owner.sdk.beta.agents.environments.templates.create(name="Base", env={"TO": value})

    trace = cast.officer.trace(value.upper())
    found = [stores_in(trace, each) for each in (split, packed, earlier, named, clean, foreign)]
    assert "tool_calls" in found[0]
    assert "audit" not in found[0]
    assert found[1:] == [{"workspace"}, {"snapshots"}, {"workspace"}, set(), set()]
    assert [hit["file_id"] for hit in trace["hits"] if not hit["run_id"]] == [upload.id, None]
    [in_archive] = [hit["context"] for hit in trace["hits"] if hit["run_id"] == packed.id]
    assert (in_archive["where"], in_archive["match"], in_archive["form"]) == ("a in ~/a.tgz", value, "base64")
    assert [(gap["run_id"], gap["example"]) for gap in trace["not_searched"]] == [(packed.id, "/workspace/b.png")]
    assert (trace["searched_runs"], trace["total_runs"]) == (5, 5)
    assert cast.outsider.http.get(f"/api/v1/traces/{trace['id']}").status_code == 404
    assert value not in str(cast.officer.get("/audit", action="trace.")).lower()

    assert cast.officer.post(f"/traces/{trace['id']}/forget").json()["is_forgotten"]
    assert not (server.data / "keys" / trace["id"]).exists()


def test_runs_are_picked_by_metadata_and_a_silent_worker_is_named(cast, server):
    ours, _ = (cast.owner.finish("echo hello", metadata={"customer": each}) for each in ("C-17", "C-171"))
    assert [hit["run_id"] for hit in cast.officer.trace(metadata={"customer": "c-17"})["hits"]] == [ours.id]
    worker = server.pid("worker")
    os.kill(worker, signal.SIGSTOP)
    try:
        trace = cast.officer.trace("hello", metadata={"customer": "C-17"})
    finally:
        os.kill(worker, signal.SIGCONT)
    assert {hit["run_id"] for hit in trace["hits"]} == {ours.id}
    assert [(gap["store"], "didn't answer" in gap["why"]) for gap in trace["not_searched"]] == [("workspace", True)]


def test_a_trace_goes_on_from_where_a_restart_left_it(cast):
    first, second = (cast.owner.start(None, metadata={"note": "needle"}) for _ in range(2))
    with transaction.atomic():  # so that the server doesn't take it
        trace = Trace(project_ids=[cast.project.id], last_run_id=first.id, searched_runs=1)
        keys.create(trace.id)
        trace.values = ["needle"]
        trace.save()
        execute_trace(trace.id)
    found = cast.officer.get(f"/traces/{trace.id}")
    assert {hit["run_id"] for hit in found["hits"]} == {second.id}
    assert found["searched_runs"] == 2


@pytest.mark.parametrize(
    ("body", "words"),
    [({}, "Give a value"), ({"value": " a "}, "from 3 to 200"), ({"values": ["1,23457E+11"]}, "has rounded")],
)
def test_a_bad_value_is_refused_with_the_cause(cast, body, words):
    reply = cast.officer.post("/traces", **body)
    assert reply.status_code == 400
    assert words in reply.json()["error"]["message"]
