"""Keeping key backups away from runs. Taking a backup checks the other order: a folder that is listed already."""

import os
from pathlib import Path

from apps.backups import key_file
from apps.backups.models import KeyBackup
from apps.core.errors import BadRequest
from apps.core.hosts import trimmed


def require_no_key_backups_in(path: str) -> None:
    if "\0" in path:
        return  # no folder has such a name
    listed = os.path.realpath(trimmed(path))
    for folder in map(Path, set(KeyBackup.objects.values_list("folder", flat=True))):
        if folder.is_relative_to(listed) and key_file.files_in(folder):
            raise BadRequest(f"{listed} holds key backups, in {folder}, so no run can use it.")
