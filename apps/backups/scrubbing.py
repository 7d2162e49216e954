"""Taking erased keys out of key backups, so that the data backups beside them can't reveal what was erased."""

import contextlib
import fcntl
from collections.abc import Collection, Iterator
from pathlib import Path

from django.conf import settings

from apps.backups import erasure_list, key_file
from apps.backups.errors import BackupError
from apps.backups.models import KeyBackup, managed_backups


@contextlib.contextmanager
def changing_key_files() -> Iterator[None]:
    """Hold the lock that lets one process at a time change key backups."""
    with (settings.DATA.state / "backups.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def scrub(folder: Path, key_ids: Collection[str] | None = None) -> None:
    """Take every erased key out of the folder's key backups, and bring the folder's list of erasures up to date.

    With `key_ids`, only the files that name one of them are changed.
    """
    with changing_key_files():
        entries = erasure_list.own_entries()
        erasure_list.merge_into(folder / erasure_list.NAME, entries)
        erased = erasure_list.erased_key_ids(entries)
        for path in key_file.files_in(folder):
            if key_ids is None or _names_any(path, key_ids):
                with contextlib.suppress(BackupError):  # a damaged one restores nothing, and `may_hold` reports it
                    _remove_keys(path, erased)


def scrub_everywhere(key_ids: Collection[str]) -> None:
    for folder in set(managed_backups().values_list("folder", flat=True)):
        with contextlib.suppress(FileNotFoundError):  # it isn't mounted, which `may_hold` reports
            scrub(Path(folder), key_ids)


def may_hold(backup: KeyBackup, key_ids: Collection[str]) -> bool:
    """Return whether the backup's file names one of the keys, or was written and is now out of reach."""
    try:
        return _names_any(backup.key_path, key_ids)
    except OSError:
        return backup.is_written


def _remove_keys(path: Path, key_ids: set[str]) -> None:
    header, secrets = key_file.read(path)
    kept = {key_id: secret for key_id, secret in secrets.items() if key_id not in key_ids}
    if len(kept) < len(secrets):
        key_file.replace(path, header, kept)


def _names_any(path: Path, key_ids: Collection[str]) -> bool:
    content = path.read_bytes()
    return any(key_id.encode() in content for key_id in key_ids)
