"""A station on Linux, with the same sandboxes as a worker's."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Mapping
from pathlib import Path

from sandgate_sandbox import bubblewrap, mount_tables, mounts
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.layout import Layout
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.plan import Plan
from sandgate_sandbox.station.confinement import Announce, Confinement
from sandgate_sandbox.tree import Tree
from sandgate_sandbox.untrusted_files import remove_tree

OWNER = "executor"


class Bubblewrapped(Confinement):
    name = "executor"

    def __init__(self, folder: Path, project: Path | None, program: str) -> None:
        super().__init__(folder, project)
        self._layout, self._program = Layout(folder, {}, project), program
        self._lock, self._running = threading.Lock(), 0

    def prepare(self) -> None:
        if not self._layout.installed.exists():
            try:
                self._layout.make(bubblewrap.system_python())
            except BaseException:
                remove_tree(self.folder)
                raise

    def tree(self, area: str) -> Tree:
        return LocalTree(self.path_of(area), self._layout.user)

    def run(self, plan: Plan, files: Mapping[str, bytes], silence_limit: float, announce: Announce) -> None:
        with self._lock:
            self._running += 1
        try:
            self._run(plan, files, silence_limit, announce)
        finally:
            with self._lock:
                self._running -= 1
                if not self._running:
                    self._layout.placeholders.remove()

    def kill_all(self) -> int:
        left = mount_tables.kill_all(OWNER, self.folder.name)
        with self._lock:
            self._layout.placeholders.remove()
        return left

    def remove(self, folder: Path) -> None:
        remove_tree(folder)

    def _run(self, plan: Plan, files: Mapping[str, bytes], silence_limit: float, announce: Announce) -> None:
        layout = self._layout
        with contextlib.ExitStack() as handles:
            mounted = mounts.mounts_for(layout, plan, OWNER, handles)
            launched = bubblewrap.launch(
                program=self._program, mounts=mounted, files=files, user=layout.user, silence_limit=silence_limit
            )
        with launched.process as process, launched.handout as handout, open(launched.info_fd, "rb") as info:
            try:
                if (listener := _take(handout)) is None:
                    complaint = process.communicate()[1].decode(errors="replace").strip()[-500:]
                    raise SandboxError(f"bubblewrap could not start: {complaint}")
                pid = bubblewrap.first_pid(info.fileno(), seconds=1)
                porter = announce(mounts.protected_among(mounted), lambda: mounts.are_in_place(layout, plan, pid))
            except BaseException:
                launched.channel.close()
                raise
            porter.carry_channel(launched.channel)  # the supervisor ends when this closes
            porter.serve_proxy(listener)
            while handed := _take(handout):
                porter.hand_out(handed)


def _take(handout: socket.socket) -> socket.socket | None:
    fds = socket.recv_fds(handout, 1, 1)[1]
    return socket.socket(fileno=fds[0]) if fds else None
