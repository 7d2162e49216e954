"""Looking through a folder of programs that sandboxes mount: what it needs from /etc, and what must be covered."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import stat
import threading
from dataclasses import dataclass, field

from sandgate_sandbox import java_files
from sandgate_sandbox.host_secrets import MAX_CHECKED_BYTES, SECRET_NAME, SETTINGS_NAME, without_secrets

USR = "/usr"
ANYONE_ENTERS = stat.S_IROTH | stat.S_IXOTH
# Packages ship made-up keys by the hundred, and each cover is a mount.
SAMPLES = re.compile(r"/(tests?|testdata|test_data|testing|testsuite|fixtures|examples?|docs?|man)/")
# Any file here may be a setting, even a script such as setenv.sh.
SETTINGS_PLACE = re.compile(r"(/local)?/(etc|conf|init\.d)/.+|.*/\.(git|cargo)/config(\.toml)?")
SUSPECT_NAME = re.compile(f"{SECRET_NAME.pattern}|{SETTINGS_NAME.pattern}")
# Most of the files in /usr are of these kinds, or in these folders, so passing over them halves a scan.
NEVER_SETTINGS = (".py", ".pyc", ".pyi", ".h", ".hpp", ".js", ".ts", ".map", ".gz", ".html", ".jar", ".so", ".go")
NEVER_NEEDED = ("/usr/include", "/usr/share/doc", "/usr/share/man", "/usr/share/icons")
JAVA_NAMES = ("cacerts", "net.properties")

_scanning = threading.Lock()


@dataclass
class Scan:
    links: list[str] = field(default_factory=list)  # where its links lead, if that is outside it
    private: list[str] = field(default_factory=list)  # what not everyone may read, and sockets, which lead out
    settings: list[str] = field(default_factory=list)  # files that may hold a secret
    java: dict[str, str] = field(default_factory=dict)  # the real path of a JDK's file, and the one that replaces it

    def covers(self) -> dict[str, bytes]:
        """Return what a sandbox sees in place of each private path, and of each file that has a secret now."""
        covers = {path: b"" for path in self.private if os.path.lexists(path)}
        for path in self.settings:
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                cover = _cover_of(path, status.st_ctime_ns) if stat.S_ISREG(status.st_mode) else None
                if cover is not None:
                    covers[path] = cover
        return covers


def scan(folder: str) -> Scan:
    """Return what the folder holds. It is walked again only once it, a folder in it, or local/etc has changed."""
    with _scanning:
        return _walk(folder, _change_times(folder))


def is_public(status: os.stat_result) -> bool:
    needed = ANYONE_ENTERS if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
    return status.st_mode & needed == needed


def _change_times(folder: str) -> tuple[int, ...]:
    times = [os.stat(folder).st_ctime_ns]
    for entry in _entries(folder):
        if entry.is_dir(follow_symlinks=False):
            with contextlib.suppress(OSError):
                times.append(entry.stat().st_ctime_ns)
    with contextlib.suppress(OSError):
        times.append(os.stat(f"{folder}/local/etc").st_ctime_ns)
    return tuple(times)


@functools.lru_cache(maxsize=64)
def _walk(top: str, change_times: tuple[int, ...]) -> Scan:
    found = Scan()
    folders = [(top, os.stat(top))]
    while folders:
        folder, folder_status = folders.pop()
        if folder in NEVER_NEEDED:
            continue
        is_packaged = top == USR and folder_status.st_uid == 0 and not f"{folder}/".startswith(f"{USR}/local/")
        for entry in _entries(folder):
            try:
                if not entry.is_dir(follow_symlinks=False):
                    _note_file(found, top, entry, is_packaged)
                elif is_public(status := entry.stat()):
                    folders.append((entry.path, status))
                elif not _is_for_root_alone(status):
                    found.private.append(entry.path)
            except OSError:
                continue  # it was removed meanwhile
    return found


def _note_file(found: Scan, top: str, entry: os.DirEntry[str], is_packaged: bool) -> None:
    """A file in root's folders in /usr, outside /usr/local, is taken to be a package's, so its mode isn't read."""
    path = entry.path
    if entry.name in JAVA_NAMES and (replacement := java_files.replacement_for(path)):
        found.java[os.path.realpath(path)] = replacement
    if entry.is_symlink():
        target = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
        if not target.startswith(f"{top}/"):
            found.links.append(target)
    elif not entry.is_file() or (not is_packaged and not is_public(entry.stat())):
        found.private.append(path)
    elif not entry.name.endswith(NEVER_SETTINGS) and _may_hold_secret(entry, path.removeprefix(top)):
        found.settings.append(path)


def _may_hold_secret(entry: os.DirEntry[str], inner_path: str) -> bool:
    if SUSPECT_NAME.fullmatch(entry.name):
        return not SAMPLES.search(inner_path)
    is_at_top = inner_path.count("/") == 1
    if is_at_top:  # There, whatever isn't a program may be a setting.
        return not entry.stat().st_mode & stat.S_IXUSR
    return bool(SETTINGS_PLACE.fullmatch(inner_path))


def _is_for_root_alone(status: os.stat_result) -> bool:
    """No sandbox runs as root or in root's group, so the kernel keeps it out."""
    return status.st_uid == 0 and status.st_gid == 0 and not status.st_mode & stat.S_IXOTH


@functools.lru_cache(maxsize=4096)
def _cover_of(path: str, changed_at: int) -> bytes | None:
    """Return what to show in place of the file, or None if it can be shown as it is."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if not is_public(os.fstat(file.fileno())):
            return b""
        content = file.read(MAX_CHECKED_BYTES + 1)
    name = os.path.basename(path)
    is_data = b"\0" in content or len(content) > MAX_CHECKED_BYTES
    if is_data and not SECRET_NAME.fullmatch(name) and not SETTINGS_NAME.fullmatch(name):
        return None  # such as a library at a toolchain's top
    shown = without_secrets(path, content)
    return None if shown == content else shown or b""


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []
