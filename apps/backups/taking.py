"""Taking a backup while Sandgate runs."""

import contextlib
import os
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone

from apps.audit import log as audit
from apps.audit.log import Actor
from apps.backups import data_file, key_file
from apps.backups.errors import BackupError
from apps.backups.models import KeyBackup
from apps.backups.scrubbing import scrub
from apps.core.data_folder import PRIVATE, sync_folder
from apps.environments.models import FolderRoot, Toolchain
from apps.runs.models import Tombstone
from apps.sealing import keys

DEFAULT_KEY_DAYS = 30
MAX_KEY_DAYS = 3650


@dataclass(frozen=True)
class Backup:
    data: Path
    keys: Path
    keys_expire_at: datetime


def take_backup(*, data_folder: Path, key_folder: Path, key_days: int, actor: Actor) -> Backup:
    if not 1 <= key_days <= MAX_KEY_DAYS:
        raise BackupError(f"A key backup's lifetime must be from 1 to {MAX_KEY_DAYS} days.")
    data_folder, key_folder = _prepare_folders(data_folder, key_folder)
    # The row comes first, so that no crash leaves keys that nothing knows of.
    with transaction.atomic():
        expires_at = timezone.now() + timedelta(days=key_days)
        row = KeyBackup.objects.create(folder=str(key_folder), expires_at=expires_at, is_written=False)
        expiry = row.expires_at.isoformat()
        audit.record("backup.started", actor=actor, project_id="", subject_id=row.id, keys_expire_at=expiry)
    backup = Backup(data_folder / (row.stem + data_file.SUFFIX), row.key_path, row.expires_at)
    draft = backup.data.with_suffix(".partial")
    try:
        secrets = _dump_database(draft, row)
        digest = data_file.sha256(draft)
        header = key_file.Header(kind="sandgate keys", backup_id=row.id, expires_at=row.expires_at, data_sha256=digest)
        key_file.write(backup.keys, header, secrets)
        scrub(key_folder)  # takes out the keys that were erased meanwhile
        draft.rename(backup.data)
        sync_folder(data_folder)
        with transaction.atomic():
            KeyBackup.objects.filter(id=row.id).update(is_written=True)
            KeyBackup.objects.filter(folder=row.folder).update(is_left_alone=False)
    except BaseException:
        draft.unlink(missing_ok=True)
        backup.data.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            key_file.destroy(backup.keys)
        row.delete()
        raise
    return backup


def _dump_database(path: Path, row: KeyBackup) -> dict[str, bytes]:
    """Write the data backup, and return the keys that open it."""
    with key_file.create_private(path) as file, transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0")
        # A key is made before its rows commit, and destroyed after their deletion does. So if none is destroyed
        # between the snapshot and our reading, we have every key that the snapshot needs.
        with keys.blocking_destruction():
            # The first query fixes the snapshot.
            erased = set(Tombstone.objects.filter(key_destroyed=False).values_list("run_id", flat=True))
            secrets = {key_id: secret for key_id, secret in keys.all_stored() if key_id not in erased}
        data_file.write(file, row)
        file.flush()
        os.fsync(file.fileno())
    return secrets


def _prepare_folders(data_folder: Path, key_folder: Path) -> tuple[Path, Path]:
    """Refuse unsafe folders, create the two, and return their real paths."""
    data_folder = Path(os.path.realpath(data_folder.expanduser()))
    key_folder = Path(os.path.realpath(key_folder.expanduser()))
    if data_folder.is_relative_to(key_folder) or key_folder.is_relative_to(data_folder):
        raise BackupError("Data and keys need two folders, neither inside the other. Together they reveal everything.")
    open_to_runs = ["/usr", *FolderRoot.objects.values_list("path", flat=True)]
    open_to_runs += [folder for toolchain in Toolchain.objects.all() for folder in toolchain.layout.folders]
    for folder in (data_folder, key_folder):
        if folder.is_relative_to(settings.DATA.root):
            raise BackupError(f"{folder} is inside the data folder, and would be lost with it.")
        for root in open_to_runs:
            if folder.is_relative_to(root):
                raise BackupError(f"{folder} is inside {root}, which sandboxes can read.")
    for folder in (data_folder, key_folder):
        folder.mkdir(mode=PRIVATE, parents=True, exist_ok=True)
    return data_folder, key_folder
