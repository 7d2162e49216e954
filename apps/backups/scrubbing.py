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
    with (settings.DATA.state / "backups.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def scrub(folder: Path, key_ids: Collection[str] | None = None) -> None:
    """Also brings the folder's list of erasures up to date. With `key_ids`, only files that name one are parsed."""
    with changing_key_files():
        entries = erasure_list.own()
        erasure_list.merge_into(folder / erasure_list.NAME, entries)
        erased = {key_id for each in entries for key_id in each.key_ids}
        for path in (each for each in key_file.files_in(folder) if key_ids is None or _names_any(each, key_ids)):
            with contextlib.suppress(BackupError):  # a damaged one restores nothing, and `may_hold` reports it
                header, secrets = key_file.read(path)
                if erased & secrets.keys():
                    key_file.replace(path, header, {id: each for id, each in secrets.items() if id not in erased})


def scrub_everywhere(key_ids: Collection[str]) -> None:
    for folder in map(Path, set(managed_backups().values_list("folder", flat=True))):
        with contextlib.suppress(FileNotFoundError):  # it isn't mounted, which `may_hold` reports
            scrub(folder, key_ids)


def may_hold(backup: KeyBackup, key_ids: Collection[str]) -> bool:
    """True also if its file is out of reach."""
    with contextlib.suppress(OSError):
        return _names_any(backup.key_path, key_ids)
    return backup.is_written


def _names_any(path: Path, key_ids: Collection[str]) -> bool:
    content = path.read_bytes()
    return any(key_id.encode() in content for key_id in key_ids)
