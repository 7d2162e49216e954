"""Pruning, a trial restore and a misdirected worker destroy nothing that can't be had again."""

from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.utils import timezone

from apps.backups import key_file
from apps.core.ids import new_id
from tests.deployment.test_backups import rewrite_header
from tests.support.clients import Caller
from tests.support.installation import Installation, Worker, eventually, scratch_folder

pytestmark = pytest.mark.slow


def back_up(sandgate, folder):
    printed = sandgate.cli("backup", "--data", folder / "data", "--keys", folder / "keys")
    data, keys = (Path(line.partition(": ")[2]) for line in printed.splitlines()[:2])
    return SimpleNamespace(data=data, keys=keys, id=key_file.read_header(keys).backup_id)


def expire(sandgate, backup):
    past = timezone.now() - timedelta(minutes=1)
    rewrite_header(backup.keys, expires_at=past)
    sandgate.sql("UPDATE backups_keybackup SET expires_at = %s WHERE id = %s", past, backup.id)


def backup_alerts(admin):
    return [each["message"] for each in admin.get("/alerts")["data"] if each["cause"] == "backup_stale"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def refusal_of(worker):
    worker.launch()
    eventually(lambda: worker.process.poll() is not None or worker.is_answering(), 120)
    assert worker.stop() == 1
    return worker.output.splitlines()[-1]


@pytest.fixture(scope="module")
def real():
    with Installation() as sandgate:
        sandgate.admin = Caller.from_command_line(sandgate, "admin", "admin")
        yield sandgate


@pytest.fixture(scope="module")
def trial(real):
    """Restore a second installation from the real installation's own folders."""
    folder = scratch_folder()
    run = real.admin.start(None)
    later = real.admin.start(None)
    older = back_up(real, folder)
    backup = back_up(real, folder)
    sandgate = Installation()
    sandgate.cli("restore", "--data", backup.data, "--keys", backup.keys.parent)
    with sandgate:
        admin = Caller(sandgate.url, real.admin.token)
        yield SimpleNamespace(
            sandgate=sandgate, admin=admin, run=run, later=later, folder=folder, older=older, backup=backup
        )


def test_the_newest_key_backup_outlives_its_date_and_operators_hear_of_it(real, tmp_path):
    run = real.admin.start(None)
    newest = back_up(real, tmp_path)
    damaged = back_up(real, tmp_path)
    damaged.keys.write_bytes(damaged.keys.read_bytes()[:-10])
    expire(real, newest)
    looked_at = "SELECT 1 FROM backups_keybackup WHERE id = %s AND checked_at IS NOT NULL"
    eventually(lambda: real.sql(looked_at, newest.id))
    assert run.id in key_file.read(newest.keys)[1]

    real.sql("UPDATE backups_keybackup SET expires_at = now() WHERE id = %s", damaged.id)
    assert "sandgate backup" in eventually(lambda: backup_alerts(real.admin))[0]
    real.admin.erase(run)
    assert run.id not in key_file.read(newest.keys)[1]

    back_up(real, tmp_path / "elsewhere")
    assert not newest.keys.exists()
    eventually(lambda: not backup_alerts(real.admin))


def test_operators_hear_of_a_broken_schedule_long_before_the_keys_expire(real, tmp_path):
    insert = (
        "INSERT INTO backups_keybackup SELECT (jsonb_populate_record(newest, jsonb_build_object("
        "'id', %s::text, 'created_at', now() - %s * interval '1 day', 'folder', '/nowhere'))).* "
        "FROM backups_keybackup newest WHERE id = %s"
    )
    template = back_up(real, tmp_path)
    real.sql("UPDATE backups_keybackup SET created_at = created_at - interval '7 days'")
    for days_ago in (6, 5, 4, 3):
        real.sql(insert, new_id("backup"), days_ago, template.id)
    eventually(lambda: backup_alerts(real.admin), 30)
    back_up(real, tmp_path)
    eventually(lambda: not backup_alerts(real.admin))


def test_a_restore_leaves_the_key_folder_alone_until_a_backup_is_taken_into_it(trial):
    keys = trial.folder / "keys"
    expire(trial.sandgate, trial.backup)
    before = contents(keys)
    back_up(trial.sandgate, scratch_folder())  # which also prunes
    assert contents(keys) == before

    receipt = trial.admin.erase(trial.run)["receipt"]
    assert contents(keys) == before
    inside, *outside = (each for each in receipt["stores"] if each["store"] == "backups")
    assert inside["result"] == "partly out of reach"
    assert str(keys) in outside[-1]["copy"]

    back_up(trial.sandgate, trial.folder)
    assert trial.run.id not in key_file.read(trial.older.keys)[1]
    assert not trial.backup.keys.exists()
    assert trial.later.id in key_file.read(trial.older.keys)[1]
    trial.admin.erase(trial.later)
    assert trial.later.id not in key_file.read(trial.older.keys)[1]


def test_a_worker_keeps_its_workspaces_from_any_database_but_their_own(real, trial, server):
    real.sql("UPDATE execution_host SET is_draining = true")

    def run_on_the_worker():
        path = worker.workspace(real.admin.finish("echo work > kept").id) / "kept"
        return path.exists() and path

    with Worker(real) as worker:
        kept = eventually(run_on_the_worker)

    def refusal_by(installation):
        misdirected = Worker(installation, {"SANDGATE_DATA_DIR": str(worker.data)})
        misdirected.data = worker.data
        return refusal_of(misdirected)

    assert "another database" in refusal_by(trial.sandgate)
    (worker.data / "state/database-id").unlink()  # as 0.1.0 left its folder
    assert "another database" in refusal_by(server)

    # As if its own database had been put back to an earlier moment
    later = worker.data / "runs" / new_id("run")
    later.mkdir()
    assert later.name in refusal_by(real)
    later.rmdir()

    with worker:
        assert worker.is_answering()
    assert kept.read_text() == "work\n"
