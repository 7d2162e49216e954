"""A superuser's changes. Each is made in a transaction that is rolled back, since other tests share the log."""

import contextlib
import csv
import io
import json
import os
import subprocess

import pytest
from django.db import connection, transaction

from apps.audit import log as audit
from apps.audit import merkle, offline, tree
from apps.audit.models import Checkpoint, Entry, Leaf
from apps.audit.signatures import Head, Unverified
from apps.audit.verification import verify
from apps.core.data_folder import replace_durably
from tests.notifications.test_outbox import Hook, serving
from tests.support.installation import SANDGATE, eventually

ENTRY = "audit_entry WHERE id = (SELECT entry_id FROM audit_leaf WHERE index = 2)"


@contextlib.contextmanager
def tampering(*statements):
    with transaction.atomic(), connection.cursor() as cursor, pytest.MonkeyPatch.context() as patch:
        patch.setattr(tree, "sequence", lambda: None)  # what it signed here would be rolled back
        cursor.execute("SET LOCAL session_replication_role = replica")  # no triggers
        for statement in statements:
            cursor.execute(statement)
        yield
        transaction.set_rollback(True)


@pytest.fixture
def signed(cast):
    return cast.officer.get("/audit/checkpoint")


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ([f"UPDATE {ENTRY.replace('WHERE', 'SET actor_name = 1 WHERE', 1)}"], "Entry 2 .* was changed"),
        ([f"DELETE FROM {ENTRY}"], "Entry 2 .* was removed"),
        ([f"DELETE FROM {ENTRY}", "DELETE FROM audit_leaf WHERE index = 2"], "Entry 2 was removed"),
        (
            [f"UPDATE audit_leaf SET index = {new} WHERE index = {old}" for old, new in ((2, -1), (3, 2), (-1, 3))],
            "Entry 2 .* was changed or moved",
        ),
        ([f"UPDATE {ENTRY.replace('WHERE', 'SET sealed_salted_details = $$$$ WHERE', 1)}"], "Entry 2 .* has details"),
        (["UPDATE audit_checkpoint SET note = replace(note, 'sandgate/audit', 'x')"], "another key"),
        (
            [
                f"CREATE TEMP TABLE forged AS SELECT * FROM {ENTRY}",
                "UPDATE forged SET id = 'audit_forged'",
                "INSERT INTO audit_entry SELECT * FROM forged",
            ],
            "audit_forged is not in the tree",
        ),
        (["DELETE FROM audit_checkpoint", "DELETE FROM audit_leaf WHERE index > 1"], "Entry 2 is missing"),
    ],
)
def test_a_change_in_the_database_is_found(signed, statements, words):
    with tampering(*statements), pytest.raises(Unverified, match=words):
        raise Unverified(verify().problem)


def test_a_rewrite_with_new_hashes_is_found_and_with_the_servers_key_only_by_an_older_checkpoint(signed, tmp_path):
    with (
        tampering(f"UPDATE {ENTRY.replace('WHERE', 'SET actor_name = 1 WHERE', 1)}"),
        pytest.MonkeyPatch.context() as patch,
    ):
        frontier = merkle.Frontier()
        leaves = list(Leaf.objects.order_by("index"))
        entries = Entry.objects.in_bulk([leaf.entry_id for leaf in leaves])
        for leaf in leaves:
            leaf.hashes = frontier.append(entries[leaf.entry_id].canonical())
        Leaf.objects.all().delete()
        Leaf.objects.bulk_create(leaves)
        assert "were rewritten" in verify().problem
        with pytest.raises(Unverified, match="not the one that was signed"):
            tree._extend({})

        Checkpoint.objects.all().delete()
        forged = Checkpoint.objects.create(
            size=frontier.size, note=tree.signer().checkpoint(Head(frontier.size, frontier.root))
        )
        patch.setattr(tree, "checkpoint_file", lambda: tmp_path / "checkpoint")
        replace_durably(tree.checkpoint_file(), forged.note.encode())
        assert verify().problem == ""
        assert "The checkpoint that you gave doesn't match" in verify([signed["note"]]).problem


def test_the_command_and_the_page_name_the_first_bad_entry(cast, server, signed, tmp_path):
    kept = tmp_path / "kept.txt"
    kept.write_text(signed["note"])
    [(entry_id, name)] = server.sql(f"SELECT id, actor_name FROM {ENTRY}")
    rename = "SET session_replication_role = replica; UPDATE audit_entry SET actor_name = '{}' WHERE id = '{}'"
    server.sql(rename.format("another", entry_id))
    try:
        result = server.run("audit_verify")
        assert result.returncode == 1
        assert entry_id in result.stdout
        assert entry_id in cast.officer.web.post("/audit/verify/").text
    finally:
        server.sql(rename.format(name, entry_id))
    assert signed["key"] in server.cli("audit_verify", "--checkpoint", kept)
    assert (
        "match your older checkpoint" in cast.officer.web.post("/audit/verify/", files={"file": kept.read_bytes()}).text
    )
    assert "not a checkpoint" in cast.officer.post("/audit/verify", checkpoints=["hello"]).json()["problem"]


def test_a_channel_gets_checkpoints_that_verify(cast):
    hook = serving(Hook)
    hook.received.append("it refuses its first")
    channel = {"label": "Archive", "url": f"json://127.0.0.1:{hook.server_port}/", "hears": "checkpoints"}
    cast.admin.web.post(f"/projects/{cast.project}/notifications/", data=channel)
    note = eventually(lambda: hook.received[1:])[0]["message"]
    assert cast.officer.post("/audit/verify", checkpoints=[note]).json()["verifies"]


def test_a_bundle_verifies_offline_and_says_what_allowed_each_execution(cast, signed, tmp_path):
    handle = cast.owner.start("echo plain\n!touch once\n!echo granted\n!echo granted\n!touch never")
    for answer in ({}, {"scope": "run"}, {"decision": "deny"}):
        cast.reviewer.decide(handle.pending(), **answer)
    handle.wait()
    path = tmp_path / "bundle.json"
    path.write_bytes(cast.officer.web.get(f"/runs/{handle.id}/evidence/").content)
    nowhere = {"SANDGATE_DATA_DIR": "/proc/nowhere", "PYTHONPATH": os.getcwd()}
    result = subprocess.run(
        [SANDGATE, "verify", path, "--key", signed["key"]], env=nowhere, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    allowed_by = dict(line.split(": ") for line in result.stdout.splitlines() if line.startswith("call_"))
    assert [allowed_by.get(call["id"], "")[:20] for call in handle.calls] == [
        "allowed by version 0",
        "approved by reviewer",
        "approved by reviewer",
        "allowed by the grant",
        "",
    ]

    bundle = json.loads(path.read_text())
    with pytest.raises(Unverified, match="changed"):
        offline.check(json.dumps(bundle | {"entries": bundle["entries"][1:]}).encode())

    def resigned(change):
        """Sign the bundle again with each entry changed, and without those for which `change` gives None."""
        entries = [change(entry) for entry in bundle["entries"]]
        kept = [entry for entry in entries if entry]
        return json.dumps(tree.signer().document(bundle | {"entries": kept}))

    with pytest.raises(Unverified, match="no verdict or decision"):
        offline.check(resigned(lambda entry: None if "approval.approved" in entry["leaf"] else entry))
    with pytest.raises(Unverified, match="not in the signed log"):
        offline.check(resigned(lambda entry: entry | {"leaf": entry["leaf"].replace(cast.reviewer.name, "another")}))
    with pytest.raises(Unverified, match="details were changed"):
        offline.check(resigned(lambda entry: entry | {"opening": bundle["entries"][0]["opening"]}))

    cast.owner.sessions.delete(handle.id)
    assert "was erased" in offline.check(cast.officer.http.get(f"/api/v1/runs/{handle.id}/evidence").content)[-1]


def test_exports_follow_the_filters_and_keep_cells_as_text(cast):
    names = ["=cmd()", "+1", "@a", "007", "1e5", "mar1", "true", "zoë"]
    with transaction.atomic():
        for name in names:
            audit.record(
                "test.done", actor=audit._SystemActor(username=name), project_id=cast.project.id, note='a "b",\nç'
            )
    data = cast.officer.web.get("/audit/export/", params={"format": "csv", "action": "test."}).content
    rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))
    assert data.startswith(b"\xef\xbb\xbf")
    assert [row["actor"] for row in rows] == [
        *(f"'{each}" for each in names[:-1]),
        "zoë",
    ]
    assert json.loads(rows[0]["details"]) == {"note": 'a "b",\nç'}

    def lines(**filters):
        return cast.officer.http.get("/api/v1/audit/export", params=filters).text.splitlines()

    assert [json.loads(line)["actor"] for line in lines(action="test.", since="2020-01-01")] == names
    assert lines(until="2020-01-01") == []
    assert len(lines(action="audit.exported")) >= 2


def test_opening_a_run_and_failing_to_sign_in_are_recorded_once(cast):
    handle = cast.owner.start(None)
    assert handle.items == []
    for _ in range(2):
        cast.reviewer.web.get(f"/runs/{handle.id}/")
        cast.operator.sessions.items.list(handle.id)
    opened = [each["actor"] for each in cast.audit(handle) if each["action"] == "run.opened"]
    assert opened == [cast.reviewer.name, cast.operator.name]
    cast.teammate.web.cookies.delete(next(iter(cast.teammate.cookies)))
    cast.teammate.web.post("/accounts/login/", data={"login": cast.owner.name, "password": "a wrong one"})
    assert len(cast.officer.get("/audit", action="user.sign_in_failed")["data"]) == 1
