"""What a bubblewrap sees of its machine: /usr, a copy of /etc, and toolchains, with covers over their secrets."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandgate_sandbox import etc_copy, host_scan
from sandgate_sandbox.host_scan import USR

_copying = threading.Lock()
_copies: dict[Path, tuple[host_scan.Scan, Path]] = {}  # by parent: the latest copy, and the scan that it was made for


@dataclass(frozen=True)
class Bind:
    """A folder that a sandbox sees, read-only, at the path that it has on the host."""

    path: str
    # If the sandbox's user can't get to the folder, root first mounts it on this empty one, for that sandbox alone.
    stage: str | None = None


@dataclass(frozen=True)
class SystemView:
    etc: Path
    binds: Sequence[Bind]
    covers: Mapping[str, bytes]  # what is shown in place of a path. A covered folder is empty
    java: Mapping[str, str]  # a JDK's file, and the sandbox's file that is shown in its place


def system_view(parent: Path, binds: Sequence[Bind] = (), blanked: Sequence[str] = ()) -> SystemView:
    """The copy of /etc is kept in `parent`. `blanked` are files in the binds to show as empty."""
    usr = host_scan.scan(USR)
    covers = dict.fromkeys(blanked, b"")
    java = {}
    scans = {USR: usr, **{bind.path: host_scan.scan(bind.path) for bind in binds}}
    for folder, scan in scans.items():
        covers.update(scan.covers())
        for path, replacement in scan.java.items():
            if path.startswith(f"{folder}/") and os.path.isfile(path):
                java[path] = replacement
    return SystemView(_etc_for(parent, usr), binds, covers, java)


def _etc_for(parent: Path, usr: host_scan.Scan) -> Path:
    with _copying:
        made_for, copy = _copies.get(parent, (None, parent))
        if made_for is not usr or not copy.exists():
            copy = etc_copy.make(parent, usr)
            _copies[parent] = usr, copy
        return copy
