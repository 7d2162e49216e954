"""A sandbox's processes, as its own /proc shows them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

MAX_LISTED = 500
MAX_COMMAND_BYTES = 2000

# Positions among the fields of /proc/PID/stat that follow the program's name
STATE = 0
PARENT = 1
SESSION = 3
USER_TICKS = 11
SYSTEM_TICKS = 12
STARTED = 19
RESIDENT_PAGES = 21


def _stat_fields() -> Iterator[tuple[int, list[bytes]]]:
    """Yield the id and the `stat` fields of each process but the first."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdecimal() and name != "1"]
    for pid in sorted(pids):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            if len(fields) > RESIDENT_PAGES:
                yield pid, fields


def family_of(leader: int) -> set[int]:
    """Return the process, those in the session that it leads, and their descendants."""
    parents = {}
    family = set()
    for pid, fields in _stat_fields():
        parents[pid] = int(fields[PARENT])
        if leader in (pid, int(fields[SESSION])):
            family.add(pid)
    return with_descendants(family, parents)


def with_descendants(pids: set[int], parents: dict[int, int]) -> set[int]:
    """Return these processes and all below them. `parents` has each process's parent."""
    family = set(pids)
    while True:
        children = {pid for pid, parent in parents.items() if parent in family}
        if children <= family:
            return family
        family.update(children)


def listing(handles: dict[int, int], most: int = MAX_LISTED) -> list[dict]:
    """Describe the live processes. `handles` has each command's handle, by the id of its first process."""
    found: list[dict] = []
    ticks_per_second = os.sysconf("SC_CLK_TCK")
    page_bytes = os.sysconf("SC_PAGE_SIZE")
    for pid, fields in _stat_fields():
        if fields[STATE] == b"Z" or len(found) >= most:
            continue
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            found.append(
                {
                    "pid": pid,
                    "parent": int(fields[PARENT]),
                    "started": int(fields[STARTED]),
                    "handle": handles.get(int(fields[SESSION])),
                    "is_frozen": fields[STATE] == b"T",
                    "cpu_seconds": (int(fields[USER_TICKS]) + int(fields[SYSTEM_TICKS])) / ticks_per_second,
                    "memory_bytes": int(fields[RESIDENT_PAGES]) * page_bytes,
                    "command": file.read(MAX_COMMAND_BYTES).replace(b"\0", b" ").decode(errors="replace"),
                }
            )
    return found


def is_same(pid: int, started: int) -> bool:
    """Return whether the id still names that process. Ids are reused, but not with the same start time."""
    return any(other == pid and int(fields[STARTED]) == started for other, fields in _stat_fields())
