"""Keeping key backups out of the folders that runs can mount.

This is the check for a folder that is being opened to runs. Taking a backup has the check for a new backup folder.
"""

import os
from pathlib import Path

from apps.backups import key_file
from apps.backups.models import KeyBackup
from apps.core.errors import BadRequest
from apps.core.host_names import trimmed


def require_no_key_backups_in(path: str) -> None:
    if "\0" in path:
        return  # no folder has such a name
    mountable = os.path.realpath(trimmed(path))
    backup_folders = {Path(folder) for folder in KeyBackup.objects.values_list("folder", flat=True)}
    for folder in backup_folders:
        if folder.is_relative_to(mountable) and key_file.files_in(folder):
            raise BadRequest(f"{mountable} holds key backups, in {folder}, so no run can use it.")
