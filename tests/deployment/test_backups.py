"""Backups of the shared installation, taken while it runs."""

import hashlib
import json
import re
import secrets
import shutil
import threading
import zipfile
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import httpx2
import psycopg
import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from apps.accounts.links import set_password
from apps.audit.log import SYSTEM
from apps.audit.models import Entry
from apps.backups import data_file, erasure_list, key_file
from apps.backups.errors import BackupError
from apps.backups.models import KeyBackup, last_expiry
from apps.backups.pruning import prune
from apps.backups.restoring import open_source
from apps.backups.taking import take_backup
from apps.runs.models import ToolCall
from apps.sealing import keys
from tests.support.casework import Case
from tests.support.cast import CSRF_SECRET, Cast
from tests.support.clients import Caller, RunHandle
from tests.support.installation import Installation, eventually, logged_errors, processes_with

pytestmark = pytest.mark.slow
PASSWORD = "a password that was backed up"


def backup_into(folder, **changes):
    options = {"data_folder": folder / "data", "key_folder": folder / "keys", "key_days": 30, "actor": SYSTEM}
    return take_backup(**options | changes)


def restore(installation, backup):
    return installation.run("restore", "--data", backup.data, "--keys", backup.keys.parent)


def rewrite_header(path, **changes):
    header, stored = key_file.read(path)
    path.unlink()
    key_file.write(path, header.model_copy(update=changes), stored)


def altered_copy(backup, folder, change):
    """Return a copy whose zip members went through `change`, with checksums that fit."""
    copy = SimpleNamespace(data=folder / backup.data.name, keys=folder / backup.keys.name)
    with zipfile.ZipFile(backup.data) as source, zipfile.ZipFile(copy.data, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
    shutil.copy(backup.keys, copy.keys)
    shutil.copy(backup.keys.with_name(erasure_list.NAME), folder)
    rewrite_header(copy.keys, data_sha256=data_file.sha256(copy.data))
    return copy


def with_manifest(backup, folder, edit):
    def change(name, content):
        if name != data_file.MANIFEST:
            return content
        manifest = json.loads(content)
        edit(manifest)
        return json.dumps(manifest)

    return altered_copy(backup, folder, change)


@pytest.fixture(scope="module")
def taken(server, upstream_server, tmp_path_factory):
    cast = Cast(server.url)
    marker = secrets.token_hex(12)
    folder = tmp_path_factory.mktemp("backup")
    cast.set_policy(network=upstream_server.network("api.test"))
    set_password(user=cast.owner.user, password=PASSWORD, actor=SYSTEM)
    credential = cast.admin.add_credential(f"tok-{marker}", upstream_server.entry())
    done = cast.owner.finish(f"echo {marker} | tee outputs/report")
    waiting = cast.owner.start("!echo once")
    preparing = cast.owner.start(None, setup=["sleep 500"])
    eventually(lambda: ToolCall.objects.filter(run_id=preparing.id, status="running").exists())
    approval = waiting.pending()
    cookies = cast.owner.cookies
    erased = cast.owner.start("!echo erase-me")
    upload = cast.owner.sdk.files.create(file=("a", b"b"), purpose="user_data")
    cast.reviewer.decide(erased.pending(), scope="project")
    trace = cast.officer.trace("erase-me")
    cast.set("retention", days=9)
    server.cli("backup", "--data", folder / "data", "--keys", folder / "keys")
    [data] = (folder / "data").iterdir()
    [key_path] = (folder / "keys").glob("*.keys")
    unscrubbed = key_path.read_bytes()
    cast.officer.erase(erased.wait(), file_ids=[upload.id])
    assert erased.id.encode() not in key_path.read_bytes()
    key_path.write_bytes(unscrubbed)  # as a copy that someone had made would be
    yield SimpleNamespace(
        cast=cast,
        marker=marker,
        credential=credential,
        done=done,
        waiting=waiting,
        approval=approval,
        cookies=cookies,
        data=data,
        keys=key_path,
        preparing=preparing,
        erased_ids=[erased.id, upload.id, trace["id"]],
    )
    waiting.cancel()
    cast.owner.sessions.delete(preparing.id)


@pytest.fixture
def new_database(server):
    name = f"restored_{secrets.token_hex(4)}"
    server.sql(f"CREATE DATABASE {name}")
    url = server.database_url.removesuffix("postgres") + name
    return Installation(environment={"DATABASE_URL": url})


def test_a_backup_restores_into_an_empty_data_folder_and_nothing_runs_again(taken, server, upstream):
    sandgate = Installation(environment={"SANDGATE_EXTRA_CA_FILE": str(upstream.ca_file)})
    result = restore(sandgate, taken)
    assert result.returncode == 0, result.stderr
    assert processes_with(str(sandgate.data)) == []
    with sandgate:
        owner, reviewer = (Caller(sandgate.url, each.token) for each in (taken.cast.owner, taken.cast.admin))
        done = RunHandle(owner, taken.done.id)
        waiting = RunHandle(owner, taken.waiting.id)
        assert done.items == taken.done.items
        assert done.outputs == [f"{taken.marker}\n"]
        [artifact] = owner.sessions.artifacts.list(done.id)
        assert owner.sessions.artifacts.content(artifact.id, session_id=done.id).text == f"{taken.marker}\n"
        assert done.send("cat outputs/report").wait().outputs[1] == f"{taken.marker}\n"

        assert (waiting.state, waiting.turn.status) == ("idle", "cancelled")
        assert "restored from a backup" in str(waiting.items)
        assert reviewer.decide(taken.approval).status_code == 409
        assert RunHandle(owner, taken.preparing.id).state == "failed"
        assert len(sandgate.sql("SELECT id FROM execution_host")) == 1

        [repeated] = reviewer.get("/erasures")["data"]
        assert repeated["run_ids"] + repeated["file_ids"] == taken.erased_ids[:2]
        assert reviewer.get("/grants")["data"] == []
        assert owner.http.get(f"/api/v1/runs/{taken.erased_ids[0]}").status_code == 404
        assert [each for each in taken.erased_ids if (sandgate.data / "keys" / each).exists()] == []
        assert reviewer.get(f"/projects/{taken.cast.project}/retention") == {"days": None}
        assert reviewer.erasure(repeated["id"])
        assert reviewer.post("/audit/verify").json()["verifies"]

        command = f'curl -sS -H "Authorization: Bearer $TOKEN" {upstream.url()}'
        owner.finish(command, network="enabled", vault_ids=[taken.credential.vault_id])
        assert upstream.requests[-1].headers["Authorization"] == f"Bearer tok-{taken.marker}"
        login = {"login": taken.cast.owner.name, "password": PASSWORD, "csrfmiddlewaretoken": CSRF_SECRET}
        signed_in = httpx2.post(
            f"{sandgate.url}/accounts/login/", data=login, cookies={"csrftoken": CSRF_SECRET}, timeout=60
        )
        assert signed_in.status_code == 302
        with pytest.raises(psycopg.errors.RaiseException, match="append-only"):
            sandgate.sql("DELETE FROM audit_entry")
        assert "is running from" in restore(sandgate, taken).stderr
    assert logged_errors((sandgate.data / "logs/worker.log").read_text()) == []
    assert "is not empty" in restore(sandgate, taken).stderr


def test_a_restore_erases_saved_agents_templates_and_texts_again_but_spares_newer_text(cast, tmp_path):
    agents = cast.owner.sdk.beta.agents
    agent = agents.create(model="playbook", instructions="Write to Zoë Müller.")
    template = agents.environments.templates.create(name="For Zoë Müller")
    renamed, named = (cast.admin.vaults.create(name="Of Zoë Müller") for _ in range(2))
    cast.officer.trace("Zoë Müller")
    cast.officer.erase(other_ids=[f"name.{renamed.id}"])
    cast.admin.http.post(f"/v1/vaults/{renamed.id}", json={"name": "Payments"}).raise_for_status()
    case = Case(cast)
    case.trace("Zoë Müller")
    backup = backup_into(tmp_path)
    unscrubbed = backup.keys.read_bytes()

    erased_ids = sorted([agent.id, template.id, f"name.{named.id}"])
    erasure = cast.officer.erase(other_ids=erased_ids)
    assert {agent.id, template.id} & set(key_file.read(backup.keys)[1]) == set()
    assert "The blanked texts in earlier data backups" in [copy["label"] for copy in erasure["outside_copies"]]
    backup.keys.write_bytes(unscrubbed)  # as a copy that someone had made would be

    sandgate = Installation()
    result = restore(sandgate, backup)
    assert result.returncode == 0, result.stderr
    with sandgate:
        admin = Caller(sandgate.url, cast.admin.token)
        assert admin.sdk.beta.agents.list().data == []
        assert admin.sdk.beta.agents.environments.templates.list().data == []
        assert [each for each in (agent.id, template.id) if (sandgate.data / "keys" / each).exists()] == []
        assert [admin.vaults.retrieve(each.id).name for each in (renamed, named)] == ["Payments", "[erased]"]
        repeated = admin.erasure(admin.get("/erasures")["data"][0]["id"])
        assert sorted(repeated["other_ids"]) == erased_ids
        assert admin.get(case.path)["erasure_ids"] == [repeated["id"]]


def test_the_data_backup_holds_no_key_content_or_cookie_and_both_files_are_private(taken):
    with zipfile.ZipFile(taken.data) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    stored = key_file.read(taken.keys)[1]
    key = stored[taken.done.id]
    [cookie] = set(taken.cookies.values()) - {CSRF_SECRET}
    assert taken.done.id.encode() in content
    hidden = [key, stored["audit"], *(text.encode() for text in (key.hex(), taken.marker, cookie, PASSWORD))]
    assert [each for each in hidden if each in content] == []
    modes = [path.stat().st_mode & 0o777 for path in (taken.data, taken.keys, taken.data.parent, taken.keys.parent)]
    assert modes == [0o600, 0o600, 0o700, 0o700]


def test_a_run_that_is_erased_just_after_the_snapshot_leaves_no_key_in_the_backup(cast, server, tmp_path, monkeypatch):
    handle = cast.owner.finish("true")
    read_keys = keys.all_stored
    deleting = threading.Thread(target=cast.owner.sessions.delete, args=[handle.id])

    def is_waiting_for_us():
        """Look for the lock by its file, since other installations on this machine have locks too."""
        inode = (server.data / "state/keys.lock").stat().st_ino
        return re.search(rf"-> FLOCK +ADVISORY +READ .*:{inode} ", Path("/proc/locks").read_text())

    def delete_and_then_read():
        deleting.start()
        eventually(lambda: cast.owner.http.get(f"/api/v1/runs/{handle.id}").status_code == 404)
        eventually(is_waiting_for_us)
        return read_keys()

    monkeypatch.setattr(keys, "all_stored", delete_and_then_read)
    backup = backup_into(tmp_path)
    deleting.join()
    with zipfile.ZipFile(backup.data) as archive:
        assert handle.id.encode() in archive.read("tables/runs_run")
    assert handle.id not in key_file.read(backup.keys)[1]
    assert keys.read_stored(handle.id) is None


def test_a_failed_restore_leaves_nothing_and_an_older_backup_is_migrated(taken, new_database, tmp_path_factory):
    broken = altered_copy(
        taken, tmp_path_factory.mktemp("broken"), lambda name, data: b"x" if "runs_run" in name else data
    )
    embedded = Installation()
    for sandgate in (new_database, embedded):
        assert "Nothing was restored" in restore(sandgate, broken).stderr
        assert list((sandgate.data / "keys").iterdir()) == []
    assert not (embedded.data / "postgres").exists()

    def before_backups_had_a_table(manifest):
        manifest["migrations"] = [each for each in manifest["migrations"] if each[0] != "backups"]
        del manifest["columns"][KeyBackup._meta.db_table]

    older = with_manifest(taken, tmp_path_factory.mktemp("older"), before_backups_had_a_table)
    result = restore(new_database, older)
    assert result.returncode == 0, result.stderr
    applied = set(new_database.sql("SELECT app, name FROM django_migrations"))
    assert applied == set(MigrationLoader(connection).applied_migrations)
    assert new_database.sql("SELECT state FROM runs_run WHERE id = %s", taken.waiting.id) == [("idle",)]
    elsewhere = Installation(environment={"DATABASE_URL": new_database.database_url})
    assert "DATABASE_URL is not empty" in restore(elsewhere, taken).stderr


def test_damaged_mismatched_and_newer_backups_are_refused(taken, tmp_path):
    def refusal(data=taken.data, key_path=taken.keys):
        with pytest.raises(BackupError) as caught:
            open_source(data, key_path)
        return caught.value.message

    def damaged(path, at):
        content = bytearray(path.read_bytes())
        content[at] ^= 1
        copy = tmp_path / hashlib.sha256(content).hexdigest()
        copy.write_bytes(content)
        return copy

    assert "checksum is wrong" in refusal(data=damaged(taken.data, 100))
    assert "checksum is wrong" in refusal(key_path=damaged(taken.keys, -80))
    assert "not a data backup" in refusal(data=taken.keys)
    assert "not a key backup" in refusal(key_path=taken.data)
    assert "is a folder" in refusal(data=taken.data.parent)
    assert "were pruned" in refusal(key_path=tmp_path)
    assert "erased runs could come back" in refusal(key_path=Path(shutil.copy(taken.keys, tmp_path)))
    assert "another backup" in refusal(key_path=backup_into(tmp_path).keys)
    for edit in (lambda each: each.update(format=2), lambda each: each["migrations"].append(["runs", "9999_later"])):
        newer = with_manifest(taken, tmp_path, edit)
        assert "newer Sandgate" in refusal(newer.data, newer.keys)


def test_bad_destinations_are_refused_and_a_failed_backup_leaves_nothing(server, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "data")
    for changes, cause in [
        ({"key_folder": tmp_path / "data"}, "two folders"),
        ({"key_folder": tmp_path / "link/keys"}, "two folders"),
        ({"key_folder": tmp_path}, "two folders"),
        ({"data_folder": server.data / "backups"}, "inside the data folder"),
        ({"key_days": 0}, "lifetime"),
    ]:
        with pytest.raises(BackupError, match=cause):
            backup_into(tmp_path, **changes)
    (tmp_path / "file").touch()
    assert "No backup was made" in server.run("backup", "--data", tmp_path / "file", "--keys", tmp_path / "k").stderr

    def fill_the_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("apps.backups.taking.sync_folder", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        backup_into(tmp_path)
    assert list(tmp_path.glob("*/sandgate-*")) == []
    assert not KeyBackup.objects.filter(folder=str(tmp_path / "keys")).exists()


def test_expired_key_backups_are_pruned_by_the_sweep_and_by_the_next_backup(server, tmp_path):
    old = backup_into(tmp_path)
    kept = backup_into(tmp_path, key_days=3650)
    past = timezone.now() - timedelta(days=1)
    assert last_expiry() == kept.keys_expire_at
    row = KeyBackup.objects.filter(id=key_file.read_header(old.keys).backup_id)
    rewrite_header(old.keys, expires_at=past)
    cut_short = old.keys.with_stem("sandgate-cut")
    foreign = old.keys.with_stem("sandgate-notes")
    header = old.keys.read_bytes().splitlines(keepends=True)[0]
    foreign.write_text("not Sandgate's")
    row.update(expires_at=past)
    eventually(lambda: row.get().pruned_at)
    assert set(old.keys.parent.glob("*.keys")) == {kept.keys, foreign}
    assert old.data.exists()
    assert Entry.objects.filter(action="backup.keys_pruned", subject_id=row.get().id).exists()

    cut_short.write_bytes(header)
    assert f"Pruned: {cut_short}" in server.cli("backup", "--data", old.data.parent, "--keys", old.keys.parent)
    assert not cut_short.exists()


def test_a_key_backup_that_was_moved_is_not_reported_as_pruned_or_as_erased(cast, tmp_path):
    handle = cast.owner.start(None)
    backup = backup_into(tmp_path)
    row = KeyBackup.objects.filter(id=key_file.read_header(backup.keys).backup_id)
    backup.keys.parent.rename(tmp_path / "moved")
    backup_into(tmp_path / "newer")
    row.update(expires_at=timezone.now())
    assert prune() == []
    assert row.get().checked_at
    assert row.get().pruned_at is None
    inside, *outside = (each for each in cast.officer.erase(handle)["receipt"]["stores"] if each["store"] == "backups")
    assert inside["result"] == "partly out of reach"
    assert any(backup.keys.stem in each["copy"] for each in outside)


def test_a_forgotten_traces_key_leaves_the_backups(cast, tmp_path):
    trace_id = cast.officer.trace("a value")["id"]
    backup = backup_into(tmp_path)
    assert trace_id in key_file.read(backup.keys)[1]
    cast.officer.post(f"/traces/{trace_id}/forget")
    assert trace_id not in key_file.read(backup.keys)[1]
    assert trace_id in (tmp_path / "keys/erasures.jsonl").read_text()
