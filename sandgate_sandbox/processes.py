"""A sandbox's processes, as its own /proc shows them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

MAX_LISTED = 500
MAX_COMMAND_BYTES = 2000


def _statuses() -> Iterator[tuple[int, list[bytes]]]:
    """The fields of each process's `stat`, from its state on."""
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdecimal() and name != "1"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            if len(fields := file.read().rpartition(b")")[2].split()) > 21:
                yield pid, fields


def family_of(leader: int) -> set[int]:
    """The process, those in the session that it leads, and their descendants."""
    parents, family = {}, set()
    for pid, fields in _statuses():
        parents[pid] = int(fields[1])
        if leader in (pid, int(fields[3])):
            family.add(pid)
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return family


def listing(handles: dict[int, int], most: int = MAX_LISTED) -> list[dict]:
    """`handles` has the commands' ids by their first process."""
    found: list[dict] = []
    ticks, page = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
    for pid, fields in _statuses():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            if fields[0] != b"Z" and len(found) < most:
                found.append(
                    {
                        "pid": pid,
                        "parent": int(fields[1]),
                        "started": int(fields[19]),
                        "handle": handles.get(int(fields[3])),
                        "is_frozen": fields[0] == b"T",
                        "cpu_seconds": (int(fields[11]) + int(fields[12])) / ticks,
                        "memory_bytes": int(fields[21]) * page,
                        "command": file.read(MAX_COMMAND_BYTES).replace(b"\0", b" ").decode(errors="replace"),
                    }
                )
    return found


def is_same(pid: int, started: int) -> bool:
    """Ids are reused, but not with the same start."""
    return any(other == pid and int(fields[19]) == started for other, fields in _statuses())
