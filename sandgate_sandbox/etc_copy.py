"""A sandbox's /etc: a copy of what the programs in /usr need from the host's, without its secrets.

It is a copy so that a password which someone adds to the host's file later doesn't show either.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from sandgate_sandbox.host_scan import Scan, is_public
from sandgate_sandbox.host_secrets import MAX_CHECKED_BYTES, without_secrets
from sandgate_sandbox.places import CA_BUNDLE
from sandgate_sandbox.provided_files import etc_files
from sandgate_sandbox.untrusted_files import remove_tree

ETC = "/etc"
PREFIX = "etc-"
DPKG_STATUS = Path("/var/lib/dpkg/status")
# These are links and indexes, not settings. The host's own are mounted, because each new package changes them.
INDEXES = ("/etc/alternatives", "/etc/ld.so.cache")
# Programs read these by name, so no link in /usr leads to them.
READ_BY_NAME = """
    *-release debian_version protocols services mime.types magic magic.mime inputrc terminfo ld.so.conf ld.so.conf.d
    fonts chromium chromium.d ImageMagick-* ghostscript papersize texmf libreoffice xml sgml
    java java-* jvm maven gradle ant.conf ant.d python3* perl php php.ini php.d R mono dotnet clang gdb
    ssl/openssl.cnf ssl/certs pki/tls/openssl.cnf pki/tls/certs pki/ca-trust/extracted crypto-policies
    ca-certificates/extracted
"""
# These describe the machine and its services, hold logins, or would undo the sandbox's variables in a login shell.
NEVER = re.compile(
    r"/etc/(environment|profile|bash\.bashrc|bashrc|zsh|skel|localtime|timezone|machine-id|hostname|resolv\.conf|mtab"
    r"|fstab|g?shadow|sudoers|ssh|security|pam|cron|init|rc.|systemd|default|apt|npmrc|pip\.conf|xdg/pip|uv|ssl/private"
    r"|pki/tls/private|sandgate|alternatives|ld\.so\.cache)(\.d|\.\w+|-)?(/.*)?"
)


def make(parent: Path, programs: Scan) -> Path:
    """Return the copy, in a folder below `parent` that is named after its content."""
    files, links = _host_entries(programs.links)
    for path, replacement in programs.java.items():
        if path.startswith(f"{ETC}/"):
            files.pop(path, None)
            links[path] = replacement
    mount_points = [CA_BUNDLE, "/etc/ld.so.cache"]
    for path, content in {**etc_files(), **dict.fromkeys(mount_points, b"")}.items():
        files[path] = content
        for replaced in (path, *map(str, Path(path).parents)):
            links.pop(replaced, None)
    digest = hashlib.sha256(repr((sorted(files.items()), sorted(links.items()))).encode()).hexdigest()
    copy = parent / f"{PREFIX}{digest[:16]}"
    if not copy.exists():
        _write(copy, files, links)
    return copy


def _host_entries(linked: Iterable[str]) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return the content of each file to show, and the target of each link."""
    shipped = _shipped_digests()
    named = [str(path) for pattern in READ_BY_NAME.split() for path in Path(ETC).glob(pattern)]
    waiting = [*linked, *named]
    # A package's own file is public, unless someone has changed it.
    waiting += [path for path, digest in shipped.items() if _is_wanted(path) and _digest(_read(path)) == digest]
    seen = set()
    files = {}
    links = {}
    while waiting:
        path = _first_link_in(waiting.pop())
        if path in seen or not _is_wanted(path):
            continue
        seen.add(path)
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                links[path] = os.readlink(path)
                waiting.append(os.path.normpath(os.path.join(os.path.dirname(path), links[path])))
            elif stat.S_ISDIR(status.st_mode) and is_public(status):
                waiting += [f"{path}/{name}" for name in os.listdir(path)]
            elif (content := _read(path)) is not None:
                shown = content if _digest(content) == shipped.get(path) else without_secrets(path, content)
                if shown is not None:
                    files[path] = shown
    return files, links


def _first_link_in(path: str) -> str:
    """Return the first folder on the way to the path that is a link, or else the path."""
    for parent in reversed(_folders_above(path)):
        if parent.is_symlink():
            return str(parent)
    return path


def _folders_above(path: str) -> list[Path]:
    """Return the folders between /etc and the path, nearest first."""
    return list(Path(path).parents)[:-2]


def _is_wanted(path: str) -> bool:
    if not path.startswith(f"{ETC}/") or NEVER.fullmatch(path):
        return False
    try:
        return all(is_public(parent.stat()) for parent in _folders_above(path))
    except OSError:
        return False


def _read(path: str) -> bytes | None:
    """Return the content of a regular file that everyone may read, unless it is too large to check."""
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and is_public(status) and status.st_size <= MAX_CHECKED_BYTES:
            return Path(path).read_bytes()
    return None


def _digest(content: bytes | None) -> str:
    return "" if content is None else hashlib.md5(content, usedforsecurity=False).hexdigest()


def _shipped_digests() -> dict[str, str]:
    """Return the digest that each file in /etc had in its package. Only Debian and its relatives say."""
    try:
        status = DPKG_STATUS.read_text(errors="replace")
    except OSError:
        return {}
    return dict(re.findall(r"^ (/etc/\S+) ([0-9a-f]{32})$", status, re.MULTILINE))


def _write(copy: Path, files: Mapping[str, bytes], links: Mapping[str, str]) -> None:
    """Write a draft and rename it, since another process may be making the same copy."""
    draft = Path(tempfile.mkdtemp(prefix="draft-", dir=copy.parent))
    (draft / "alternatives").mkdir()
    places = {path: draft / os.path.relpath(path, ETC) for path in (*files, *links)}
    for place in places.values():
        place.parent.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        places[path].write_bytes(content)
        places[path].chmod(0o755 if content.startswith(b"#!") else 0o644)
    for folder, _, _ in os.walk(draft):
        os.chmod(folder, 0o755)
    for path, target in links.items():  # last, so that nothing is written through one
        places[path].symlink_to(target)
    try:
        draft.rename(copy)
    except OSError:
        remove_tree(draft)
        if not copy.exists():
            raise
