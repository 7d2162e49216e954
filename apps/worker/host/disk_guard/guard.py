"""Keeping runs out of the disk's reserve. Nothing here needs Postgres, which may already be unable to write."""

import contextlib
import logging
import math
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from apps.backends.catalog import KINDS, Place
from apps.core import disk
from apps.core.disk import MIB, Room
from apps.worker.host.disk_guard.ballast import ByteBallast, InodeBallast
from apps.worker.host.disk_guard.pauses import DiskPauses
from apps.worker.host.disk_guard.usage import Meter, Usage
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.protocol import Sandbox
from apps.worker.sandboxes.run_folder import worker_tag
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from sandgate_sandbox import mount_tables

logger = logging.getLogger(__name__)
SAMPLE_SECONDS = 30
LOOK_BACK_NS = 10**9
HOLDS_AT_ONCE = 16
REHEARSAL_ENDED = "It was filling the server's disk, and was ended."


@dataclass
class _History:
    weights: list[int] = field(default_factory=list)  # the two latest, from before the disk was low
    sampled_at: float = -math.inf
    frozen_at_ns: int = 0


@dataclass(frozen=True)
class _Suspect:
    sandboxes: RunSandboxes
    usage: Usage
    growth: int
    is_rehearsal: bool = False


class DiskGuard:
    """Once the free space falls into the reserve, this holds every run still, measures them, and lets the others go."""

    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self.pauses = DiskPauses(host)
        self._byte_ballast = ByteBallast()
        self._inode_ballast = InodeBallast()
        self._histories: WeakKeyDictionary[RunSandboxes, _History] = WeakKeyDictionary()
        self._had_room_at_ns = time.time_ns()
        self._free_when_searched = math.inf

    def guard_disk(self) -> None:
        in_bytes, in_inodes = disk.rooms()
        has_bytes = self._byte_ballast.grow(in_bytes)
        # Empty files take bytes too, and XFS and ZFS report few inodes just when bytes are short.
        self.pauses.has_room = has_bytes and self._inode_ballast.grow(in_inodes)
        room = disk.scarcer(in_bytes, in_inodes)
        self._free_when_searched = max(self._free_when_searched, room.free)
        if not room.is_low:
            self._had_room_at_ns = time.time_ns()
        elif room.free < self._free_when_searched - _notable_bytes(room) or self._is_newly_full(room):
            self._search()

    def sample_sizes(self) -> None:
        """Note the size of each run that is in use, so that one that only touches a large file isn't taken to grow."""
        for sandboxes in self._local_runs():
            history = self._histories.setdefault(sandboxes, _History())
            room = disk.room()
            is_due = time.monotonic() - history.sampled_at > SAMPLE_SECONDS and sandboxes.used_at > history.sampled_at
            if is_due and not room.is_low:
                history.sampled_at = time.monotonic()
                weight = Meter(0, room.inode_bytes).of_run(sandboxes).weight
                history.weights = [*history.weights[-1:], weight]

    def _is_newly_full(self, room: Room) -> bool:
        return room.is_full and self._free_when_searched >= room.reserve // 4

    def _local_runs(self) -> list[RunSandboxes]:
        """Return those that can write to this disk, with the most recently used first."""
        local = (each for each in self._host.runs if KINDS[each.backend.name].place is Place.WORKER)
        started = (each for each in local if (each.processes.all() or _sandboxes_of(each)) and not each.is_paused)
        return sorted(started, key=lambda each: each.used_at, reverse=True)

    def _search(self) -> None:
        held = {each: _sandboxes_of(each) for each in self._local_runs()}
        try:
            with ThreadPoolExecutor(HOLDS_AT_ONCE) as threads:
                for sandbox in (sandbox for each in held.values() for sandbox in each):
                    threads.submit(sandbox.pause)
            in_bytes, in_inodes = disk.rooms()
            is_urgent = disk.scarcer(in_bytes, in_inodes).is_nearly_full
            self._byte_ballast.release_if_short(in_bytes)
            self._inode_ballast.release_if_short(in_inodes)
            room = disk.room()
            self._free_when_searched = room.free
            suspects = list(self._measure(held, room))
            for suspect in _choose(suspects, _notable_bytes(room), is_urgent):
                self._halt(suspect)
        finally:
            for sandboxes, each in held.items():
                if sandboxes not in self.pauses:
                    _let_go(sandboxes, each)

    def _measure(self, runs: Iterable[RunSandboxes], room: Room) -> Iterable[_Suspect]:
        pids: dict[str, list[int]] = {}
        with contextlib.suppress(OSError):  # their folders can still be measured
            pids = mount_tables.processes_by_run(worker_tag())
        for sandboxes in runs:
            history = self._histories.setdefault(sandboxes, _History())
            meter = Meter(max(self._had_room_at_ns - LOOK_BACK_NS, history.frozen_at_ns), room.inode_bytes)
            usage = meter.of_run(sandboxes, pids.get(sandboxes.run_id, ()))
            yield _Suspect(sandboxes, usage, min(usage.changed, usage.weight - min(history.weights, default=0)))
            if sandboxes.rehearsal.sandbox:
                usage = meter.of_rehearsal(sandboxes)
                yield _Suspect(sandboxes, usage, usage.weight, is_rehearsal=True)

    def _halt(self, suspect: _Suspect) -> None:
        sandboxes = suspect.sandboxes
        if suspect.is_rehearsal:
            logger.warning("A rehearsal of %s was filling the disk, and is ended", sandboxes.run_id)
            sandboxes.rehearsal.abort(REHEARSAL_ENDED)
        else:
            logger.warning("%s was filling the disk, and is frozen", sandboxes.run_id)
            self._histories[sandboxes] = _History(frozen_at_ns=time.time_ns())
            self.pauses.add(sandboxes, suspect.usage)


def _notable_bytes(room: Room) -> int:
    """Return how much a run may write before it counts as filling the disk. That shrinks with what is left."""
    return max(room.free // 16, MIB)


def _choose(suspects: list[_Suspect], notable: int, is_urgent: bool) -> list[_Suspect]:
    """Choose the one that grew most, and any that grew at least half as much."""
    most = max((each.growth for each in suspects), default=0)
    if most >= notable:
        return [each for each in suspects if each.growth >= max(notable, most // 2)]
    if not is_urgent:
        return []
    # None is seen to grow, and yet the reserve is running out. So weaker signs have to do.
    return [each for each in suspects if each.is_rehearsal or each.usage.is_partial or each.usage.changed >= notable]


def _sandboxes_of(sandboxes: RunSandboxes) -> list[Sandbox]:
    rehearsal = sandboxes.rehearsal.sandbox
    return [*sandboxes.live, rehearsal] if rehearsal and rehearsal.is_alive else sandboxes.live


def _let_go(sandboxes: RunSandboxes, held: list[Sandbox]) -> None:
    for sandbox in held:
        if not sandboxes.is_paused:
            sandbox.unpause()
            if sandboxes.is_paused:  # an operator's pause came between the two lines above
                sandbox.pause()
