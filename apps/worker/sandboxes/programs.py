"""Programs from the server's own installation that a sandbox mounts."""

import os
import shutil
import stat
import threading
import zlib
from pathlib import Path

from django.conf import settings

_copying = threading.Lock()


def reachable(folder: Path) -> Path:
    """Under root, bubblewrap runs as the run's own user, who can't get into a place like /root."""
    folder = folder.resolve()
    if os.geteuid() != 0 or all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents)):
        return folder
    version = zlib.crc32(f"{folder} {folder.stat().st_mtime_ns}".encode())
    copy = settings.DATA.root.resolve() / "programs" / f"{folder.name}-{version:08x}"
    with _copying:
        if not copy.exists():
            for older in copy.parent.glob(f"{folder.name}-*"):
                shutil.rmtree(older)
            draft = shutil.copytree(folder, copy.with_suffix(".draft"), copy_function=_link_or_copy)
            for each in (copy.parent, draft, *filter(Path.is_dir, draft.rglob("*"))):
                each.chmod(0o755)
            draft.rename(copy)
    return copy


def _link_or_copy(source: str, target: str) -> None:
    if os.stat(source).st_mode & stat.S_IROTH and os.stat(source).st_dev == os.stat(os.path.dirname(target)).st_dev:
        os.link(source, target)
    else:
        shutil.copyfile(source, target)
        os.chmod(target, 0o755)
