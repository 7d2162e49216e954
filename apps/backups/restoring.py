"""Restoring a backup. The database's part is one transaction, so a failure leaves it empty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from apps.audit import log as audit
from apps.audit.log import Actor
from apps.audit.models import DatabaseIdentity
from apps.backups import data_file, erasure_list, key_file
from apps.backups.errors import BackupError
from apps.backups.models import KeyBackup
from apps.backups.restored_runs import reset_restored_runs
from apps.sealing import keys


@dataclass(frozen=True, repr=False)
class Source:
    """A backup whose files are whole, belong together, and fit this version."""

    data: Path
    manifest: data_file.Manifest
    secrets: dict[str, bytes]
    erasures: list[erasure_list.Entry]
    key_folder: Path


def open_source(data: Path, key_path: Path, erasure_lists: Sequence[Path] = ()) -> Source:
    """Check a backup's files, and read its keys without those that were erased after it was taken."""
    if data.is_dir():
        raise BackupError(f"{data} is a folder. Name one of the {data_file.SUFFIX} files in it.")
    manifest = data_file.read_manifest(data)
    if key_path.is_dir():
        key_path /= data.stem + key_file.SUFFIX
    if not key_path.exists():
        raise BackupError(f"There is no {key_path}. If those keys were pruned, this backup can no longer be read.")
    header, secrets = key_file.read(key_path)
    if header.backup_id != manifest.backup_id:
        raise BackupError(f"{key_path} holds the keys of another backup than {data}.")
    if header.data_sha256 != data_file.sha256(data):
        raise BackupError(f"{data} is damaged: its checksum is wrong.")
    if not set(manifest.migrations) <= _known_migrations():
        raise data_file.too_new_error(manifest)
    erasures = _read_erasures(erasure_lists, key_path)
    erased = erasure_list.erased_key_ids(erasures)
    kept = {key_id: secret for key_id, secret in secrets.items() if key_id not in erased}
    return Source(data, manifest, kept, erasures, key_path.resolve().parent)


def require_empty_folder(source: Source) -> None:
    """Refuse a data folder that is in use. The backup's own keys don't count, since a killed restore leaves them."""
    has_other_keys = any(source.secrets.get(key_id) != secret for key_id, secret in keys.all_stored())
    if has_other_keys or any(settings.DATA.runs.iterdir()):
        raise BackupError(f"The data folder {settings.DATA.root} is not empty. Set SANDGATE_DATA_DIR to a new one.")


def restore(source: Source, *, actor: Actor, repeat_erasures: Callable[[], None]) -> int:
    """Restore the backup, and return how many runs were at work when it was taken.

    `repeat_erasures` hides whatever has no key. It is passed in because this app may not import compliance.
    """
    if connection.introspection.table_names():
        where = "in DATABASE_URL" if settings.EXTERNAL_DATABASE_URL else f"in {settings.DATA.root}"
        raise BackupError(f"The database {where} is not empty. Restore into a new one, before starting Sandgate on it.")
    missing_key_ids = [key_id for key_id in source.secrets if keys.read_stored(key_id) is None]
    with transaction.atomic():
        try:
            for key_id in missing_key_ids:
                keys.create(key_id, source.secrets[key_id])
            _fill_database(source, actor)
            erasure_list.merge_into(erasure_list.own_path(), source.erasures)
            repeat_erasures()
            return reset_restored_runs(taken_at=source.manifest.created_at, actor=actor)
        except BaseException:
            for key_id in missing_key_ids:
                keys.destroy(key_id)
            raise


def _known_migrations() -> set[tuple[str, str]]:
    """Return this version's migrations, and those that a squashed one replaces."""
    known = set()
    for name, migration in MigrationLoader(None).disk_migrations.items():
        known.add(name)
        known.update(migration.replaces)
    return known


def _read_erasures(named_lists: Sequence[Path], key_path: Path) -> list[erasure_list.Entry]:
    """Return the entries of the named lists and of the list beside the key backup, each once."""
    paths = list(named_lists)
    beside = key_path.with_name(erasure_list.NAME)
    if beside.exists():
        paths.append(beside)
    if not paths:
        raise BackupError(
            f"There is no {beside}, so erased runs could come back. Name the newest list with --erasures: it is also "
            f"state/{erasure_list.NAME} in the old data folder. To go on without one, give --erasures /dev/null."
        )
    by_content = {}
    for path in paths:
        for entry in erasure_list.read(path):
            by_content[entry.model_dump_json()] = entry
    return list(by_content.values())


def _fill_database(source: Source, actor: Actor) -> None:
    """Build the schema that the backup had, load its rows, and migrate them to this version."""
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0")
    _migrate(only=set(source.manifest.migrations))
    data_file.load(source.data, source.manifest)
    connection.check_constraints()
    _migrate()
    original_folder = KeyBackup.objects.filter(id=source.manifest.backup_id).values("folder")
    KeyBackup.objects.filter(folder__in=original_folder).update(folder=str(source.key_folder), is_written=True)
    # This may be a trial, beside an installation that still needs its backups and its workers' folders.
    KeyBackup.objects.update(is_left_alone=True)
    DatabaseIdentity.objects.all().delete()
    audit.record("backup.restored", actor=actor, project_id="", subject_id=source.manifest.backup_id)


def _migrate(only: set[tuple[str, str]] | None = None) -> None:
    # Postgres alters no table that has checks pending, so they are made after each migration.
    executor = MigrationExecutor(connection, lambda *_: connection.check_constraints())
    targets = executor.loader.graph.leaf_nodes()
    plan = executor.migration_plan(targets)
    if only is not None:
        plan = [(step, backwards) for step, backwards in plan if (step.app_label, step.name) in only]
    executor.migrate(targets, plan=plan)
