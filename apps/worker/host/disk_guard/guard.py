"""Keeping runs out of the disk's reserve. Nothing here needs Postgres, which may already be unable to write.

Once the free space falls into the reserve, the guard inspects the runs: it freezes them all, measures which have
grown, leaves those frozen, and thaws the others. `pauses.py` then records the pauses in Postgres.
"""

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
from apps.worker.host.disk_guard.usage import Usage, UsageMeter
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.protocol import Sandbox
from apps.worker.sandboxes.run_folder import worker_tag
from apps.worker.sandboxes.run_sandboxes import RunSandboxes
from sandgate_sandbox import mount_tables

logger = logging.getLogger(__name__)
SAMPLE_SECONDS = 30
LOOK_BACK_NS = 10**9  # a write counts as recent from this long before the disk last had room
FREEZES_AT_ONCE = 16
REHEARSAL_ENDED = "It was filling the server's disk, and was ended."


@dataclass
class _SizeHistory:
    weights: list[int] = field(default_factory=list)  # the two latest samples, from before the disk was low
    sampled_at: float = -math.inf
    frozen_at_ns: int = 0  # what the run wrote before it was last caught doesn't count against it again


@dataclass(frozen=True)
class _Measurement:
    """What a run, or its rehearsal, takes of the disk."""

    sandboxes: RunSandboxes
    usage: Usage
    growth: int
    is_rehearsal: bool = False


class DiskGuard:
    def __init__(self, host: LocalHost) -> None:
        self.pauses = DiskPauses(host)
        self._host = host
        self._byte_ballast = ByteBallast()
        self._inode_ballast = InodeBallast()
        self._histories: WeakKeyDictionary[RunSandboxes, _SizeHistory] = WeakKeyDictionary()
        self._had_room_at_ns = time.time_ns()
        self._most_free_since_inspection = math.inf

    def guard_disk(self) -> None:
        in_bytes, in_inodes = disk.rooms()
        has_bytes = self._byte_ballast.grow(in_bytes)
        # Empty files take bytes too, and XFS and ZFS report few inodes just when bytes are short.
        self.pauses.has_room = has_bytes and self._inode_ballast.grow(in_inodes)
        room = disk.scarcer(in_bytes, in_inodes)
        self._most_free_since_inspection = max(self._most_free_since_inspection, room.free)
        if not room.is_low:
            self._had_room_at_ns = time.time_ns()
        elif self._is_worse_since_inspection(room):
            self._inspect_runs()

    def sample_sizes(self) -> None:
        """Note the size of each run that is in use, so that one that only touches a large file isn't taken to grow."""
        for sandboxes in self._local_runs():
            history = self._history_of(sandboxes)
            room = disk.room()
            is_sample_old = time.monotonic() - history.sampled_at > SAMPLE_SECONDS
            was_used_since = sandboxes.used_at > history.sampled_at
            if is_sample_old and was_used_since and not room.is_low:
                history.sampled_at = time.monotonic()
                usage = UsageMeter(since_ns=0, inode_bytes=room.inode_bytes).measure_run(sandboxes)
                history.weights = [*history.weights[-1:], usage.weight]

    def _history_of(self, sandboxes: RunSandboxes) -> _SizeHistory:
        return self._histories.setdefault(sandboxes, _SizeHistory())

    def _is_worse_since_inspection(self, room: Room) -> bool:
        has_fallen = room.free < self._most_free_since_inspection - _notable_bytes(room)
        is_newly_full = room.is_full and self._most_free_since_inspection >= room.reserve // 4
        return has_fallen or is_newly_full

    def _local_runs(self) -> list[RunSandboxes]:
        """Return the runs that can write to this disk, with the most recently used first."""
        runs = [sandboxes for sandboxes in self._host.runs if _can_write_to_this_disk(sandboxes)]
        return sorted(runs, key=lambda sandboxes: sandboxes.used_at, reverse=True)

    def _inspect_runs(self) -> None:
        frozen = {sandboxes: _live_sandboxes(sandboxes) for sandboxes in self._local_runs()}
        try:
            with ThreadPoolExecutor(FREEZES_AT_ONCE) as threads:
                for of_one_run in frozen.values():
                    for sandbox in of_one_run:
                        threads.submit(sandbox.pause)
            in_bytes, in_inodes = disk.rooms()
            is_urgent = disk.scarcer(in_bytes, in_inodes).is_nearly_full
            self._byte_ballast.release_if_short(in_bytes)
            self._inode_ballast.release_if_short(in_inodes)
            room = disk.room()
            self._most_free_since_inspection = room.free
            measurements = self._measure(frozen, room)
            for measurement in _those_filling_the_disk(measurements, _notable_bytes(room), is_urgent):
                self._halt(measurement)
        finally:
            for sandboxes, of_one_run in frozen.items():
                if not self.pauses.is_paused_for_disk(sandboxes):
                    _thaw(sandboxes, of_one_run)

    def _measure(self, runs: Iterable[RunSandboxes], room: Room) -> list[_Measurement]:
        pids: dict[str, list[int]] = {}
        with contextlib.suppress(OSError):  # the runs' folders can still be measured
            pids = mount_tables.processes_by_run(worker_tag())
        measurements = []
        for sandboxes in runs:
            history = self._history_of(sandboxes)
            since_ns = max(self._had_room_at_ns - LOOK_BACK_NS, history.frozen_at_ns)
            meter = UsageMeter(since_ns, room.inode_bytes)
            usage = meter.measure_run(sandboxes, pids.get(sandboxes.run_id, ()))
            growth_since_samples = usage.weight - min(history.weights, default=0)
            measurements.append(_Measurement(sandboxes, usage, growth=min(usage.recent_weight, growth_since_samples)))
            if sandboxes.rehearsal.sandbox:
                usage = meter.measure_rehearsal(sandboxes)
                measurements.append(_Measurement(sandboxes, usage, growth=usage.weight, is_rehearsal=True))
        return measurements

    def _halt(self, measurement: _Measurement) -> None:
        sandboxes = measurement.sandboxes
        if measurement.is_rehearsal:
            logger.warning("A rehearsal of %s was filling the disk, and is ended", sandboxes.run_id)
            sandboxes.rehearsal.abort(REHEARSAL_ENDED)
        else:
            logger.warning("%s was filling the disk, and is frozen", sandboxes.run_id)
            self._histories[sandboxes] = _SizeHistory(frozen_at_ns=time.time_ns())
            self.pauses.add(sandboxes, measurement.usage)


def _notable_bytes(room: Room) -> int:
    """Return how much a run may write before it counts as filling the disk. That shrinks with what is left."""
    return max(room.free // 16, MIB)


def _those_filling_the_disk(measurements: list[_Measurement], notable: int, is_urgent: bool) -> list[_Measurement]:
    """Choose the one that grew most, and any that grew at least half as much."""
    most = max((each.growth for each in measurements), default=0)
    if most >= notable:
        threshold = max(notable, most // 2)
        return [each for each in measurements if each.growth >= threshold]
    if not is_urgent:
        return []
    # None is seen to grow, and yet the reserve is running out. So weaker signs have to do.
    return [each for each in measurements if _may_be_filling(each, notable)]


def _may_be_filling(measurement: _Measurement, notable: int) -> bool:
    usage = measurement.usage
    return measurement.is_rehearsal or usage.is_partial or usage.recent_weight >= notable


def _can_write_to_this_disk(sandboxes: RunSandboxes) -> bool:
    if KINDS[sandboxes.backend.name].place is not Place.WORKER:
        return False
    has_started = bool(sandboxes.processes.all() or _live_sandboxes(sandboxes))
    return has_started and not sandboxes.is_paused


def _live_sandboxes(sandboxes: RunSandboxes) -> list[Sandbox]:
    """Return the run's live sandboxes, with that of its rehearsal."""
    rehearsal = sandboxes.rehearsal.sandbox
    if rehearsal and rehearsal.is_alive:
        return [*sandboxes.live, rehearsal]
    return sandboxes.live


def _thaw(sandboxes: RunSandboxes, frozen: list[Sandbox]) -> None:
    for sandbox in frozen:
        if not sandboxes.is_paused:
            sandbox.unpause()
            if sandboxes.is_paused:  # an operator's pause came between the two lines above
                sandbox.pause()
