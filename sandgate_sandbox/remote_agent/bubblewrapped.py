"""An executor's confinement on Linux: the same bubblewraps as a worker's."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Mapping
from pathlib import Path

from sandgate_sandbox import bubblewrap, mount_tables, mounts
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.folder_access import FolderAccess
from sandgate_sandbox.layout import Layout
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.remote_agent.confinement import AREA_FOLDERS, Confinement, OnReady
from sandgate_sandbox.system_view import system_view
from sandgate_sandbox.tree import Tree
from sandgate_sandbox.untrusted_files import remove_tree

OWNER = "executor"


class Bubblewrapped(Confinement):
    name = "executor"

    def __init__(self, folder: Path, project: Path | None, program: str) -> None:
        super().__init__(folder, project)
        self._layout = Layout(folder, {}, project)
        self._program = program
        self._lock = threading.Lock()
        self._running = 0  # the stub folders stay for as long as any sandbox runs

    def prepare(self) -> None:
        if not self._layout.installed.exists():
            try:
                self._layout.make(bubblewrap.system_python())
            except BaseException:
                remove_tree(self.folder)
                raise

    def tree(self, area: str) -> Tree:
        if area not in AREA_FOLDERS:
            return self._layout.tree
        return LocalTree(self.path_of(area), self._layout.user)

    def run(self, access: FolderAccess, files: Mapping[str, bytes], silence_limit: float, on_ready: OnReady) -> None:
        with self._lock:
            self._running += 1
        try:
            self._run(access, files, silence_limit, on_ready)
        finally:
            with self._lock:
                self._running -= 1
                if not self._running:
                    self._layout.stubs.remove()

    def kill_all(self) -> int:
        left = mount_tables.kill_all(OWNER, self.folder.name)
        with self._lock:
            self._layout.stubs.remove()
        return left

    def remove(self, folder: Path) -> None:
        remove_tree(folder)

    def _run(self, access: FolderAccess, files: Mapping[str, bytes], silence_limit: float, on_ready: OnReady) -> None:
        layout = self._layout
        with contextlib.ExitStack() as handles:
            mounted = mounts.mounts_for(layout, access, OWNER, handles)
            launched = bubblewrap.launch(
                program=self._program,
                system=system_view(self.folder),
                mounts=mounted,
                files=files,
                user=layout.user,
                silence_limit=silence_limit,
            )
        with launched.process as process, launched.handout as handout, open(launched.info_fd, "rb") as info:
            try:
                listener = _receive_socket(handout)
                if listener is None:
                    _, stderr = process.communicate()
                    errors = stderr.decode(errors="replace").strip()[-500:]
                    raise SandboxError(f"bubblewrap could not start: {errors}")
                pid = bubblewrap.first_pid(info.fileno(), seconds=1)
                forwarder = on_ready(mounts.protected_among(mounted), lambda: mounts.are_in_place(layout, access, pid))
            except BaseException:
                launched.channel.close()
                raise
            forwarder.forward_channel(launched.channel)  # the supervisor ends when this closes
            forwarder.serve_proxy(listener)
            while handed := _receive_socket(handout):
                forwarder.hand_out(handed)


def _receive_socket(handout: socket.socket) -> socket.socket | None:
    """Wait for the next socket that the supervisor hands out. Return None once it has ended."""
    _, fds, _, _ = socket.recv_fds(handout, 1, 1)
    return socket.socket(fileno=fds[0]) if fds else None
