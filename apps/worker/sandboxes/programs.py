"""Programs from the server's own installation that a sandbox mounts."""

import os
import shutil
import stat
import threading
import zlib
from pathlib import Path

from django.conf import settings

_copying = threading.Lock()


def make_reachable(folder: Path) -> Path:
    """Return the folder, or a copy of it that any user can reach.

    Under root, bubblewrap runs as the run's own user, who can't get into a place like /root.
    """
    folder = folder.resolve()
    if os.geteuid() != 0 or can_anyone_enter(folder):
        return folder
    version = zlib.crc32(f"{folder} {folder.stat().st_mtime_ns}".encode())
    copy = settings.DATA.root.resolve() / "programs" / f"{folder.name}-{version:08x}"
    with _copying:
        if not copy.exists():
            for older in copy.parent.glob(f"{folder.name}-*"):
                shutil.rmtree(older)
            _copy_folder(folder, copy)
    return copy


def can_anyone_enter(folder: Path) -> bool:
    return all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents))


def _copy_folder(source: Path, target: Path) -> None:
    draft = shutil.copytree(source, target.with_suffix(".draft"), copy_function=_link_or_copy)
    subfolders = [path for path in draft.rglob("*") if path.is_dir()]
    for folder in (target.parent, draft, *subfolders):
        folder.chmod(0o755)
    draft.rename(target)


def _link_or_copy(source: str, target: str) -> None:
    status = os.stat(source)
    can_anyone_read = status.st_mode & stat.S_IROTH
    if can_anyone_read and status.st_dev == os.stat(os.path.dirname(target)).st_dev:
        os.link(source, target)
    else:
        shutil.copyfile(source, target)
        os.chmod(target, 0o755)
