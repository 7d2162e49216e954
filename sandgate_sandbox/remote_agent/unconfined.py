"""No confinement at all: for trusted work, and inside a provider's sandbox, which is the boundary there.

Nothing is mounted here, so the paths of a Linux sandbox that a worker names are replaced with the real ones. Modules
that Windows can't load are imported only where they are used, because `CodexConfined` builds on this one.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import secrets
import shutil
import socket
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandgate_sandbox import command_lines, java_files, provided_files
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.folder_access import FolderAccess
from sandgate_sandbox.path_tree import PathTree
from sandgate_sandbox.places import (
    CA_BUNDLE,
    CODE,
    HOME,
    INSTALLED,
    JAVA_TRUST_STORE,
    PROXY_ADDRESS,
    ROOT_FLAG,
    SYSTEM_PATH,
    WORKSPACE,
)
from sandgate_sandbox.remote_agent import tagged_processes
from sandgate_sandbox.remote_agent.child_processes import ChildProcesses
from sandgate_sandbox.remote_agent.confinement import Confinement, OnReady
from sandgate_sandbox.supervisor import Supervisor
from sandgate_sandbox.tree import Tree

# Windows programs don't start without these.
INHERITED = ("SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC", "PATHEXT", "WINDIR")


class Unconfined(Confinement):
    name = "local-unix"
    _has_written_code = False

    def prepare(self) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        for folder in (self.workspace, self.folder / "home"):
            folder.mkdir(exist_ok=True)
        installed = self.folder / "env"
        if os.name == "posix" and not installed.exists():
            from sandgate_sandbox.layout import make_virtual_environment

            installed.mkdir()
            make_virtual_environment(PathTree(installed), self._python, str(installed))
        self._write_code()

    def _write_code(self) -> None:
        flags = [f"{ROOT_FLAG}{self.workspace}"]
        for name, content in provided_files.code_files(self._python, code=str(self._code), flags=flags).items():
            PathTree(self.folder).write(f"code/{name}", [content], is_executable=name.startswith("bin/"))
        self._has_written_code = True

    def tree(self, area: str) -> Tree:
        if os.name != "posix":
            return PathTree(self.path_of(area))
        from sandgate_sandbox.local_tree import LocalTree

        return LocalTree(self.path_of(area))

    def run(self, access: FolderAccess, files: Mapping[str, bytes], silence_limit: float, on_ready: OnReady) -> None:
        if access.is_rehearsal:
            raise SandboxError("this backend can't rehearse")
        if not self._has_written_code:  # an older version of the executor may have prepared the folder
            self._write_code()
        name = secrets.token_hex(4)
        protected = self._protected(access)
        scratch = self.folder / "tmp" / name
        scratch.mkdir(parents=True)
        PathTree(self.folder).write("code/bundle.pem", [files.get(CA_BUNDLE, b"")])
        trust_store = java_files.added_to(files)[JAVA_TRUST_STORE]
        PathTree(self.folder).write(JAVA_TRUST_STORE.replace(CODE, "code"), [trust_store])
        tagged_processes.adopt_orphans()
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        places = self._real_places(access, scratch, listener)
        translate = functools.partial(self._translate, replace(access, protected=protected), scratch, places)
        control = ChildProcesses(f"{self.folder.name}/{name}/", translate)
        try:
            forwarder = on_ready(protected, lambda: self._protected(access) == protected)
            forwarder.serve_proxy(listener)
            with forwarder.open_channel() as channel, contextlib.suppress(OSError):
                Supervisor(channel, control, forwarder.hand_out, silence_limit=silence_limit).serve()
        finally:
            control.close()
            listener.close()
            self.remove(scratch)

    def kill_all(self) -> int:
        return tagged_processes.kill_all(f"{self.folder.name}/", with_orphans=True)

    def remove(self, folder: Path) -> None:
        if os.name != "posix":
            shutil.rmtree(folder, ignore_errors=True)
            return
        from sandgate_sandbox.untrusted_files import remove_tree

        remove_tree(folder)

    @property
    def _code(self) -> Path:
        return self.folder / "code"

    @property
    def _python(self) -> str:
        """The real interpreter, and not a virtual environment's, which a confined command may be unable to read."""
        return os.path.realpath(getattr(sys, "_base_executable", sys.executable))

    def _protected(self, access: FolderAccess) -> list[str]:
        """Return the paths that a sandbox with this access would really protect."""
        return []

    def _confined(self, access: FolderAccess, scratch: Path, options: dict[str, Any]) -> dict[str, Any]:
        """Return Popen's options for running the command confined."""
        return options

    def _real_places(self, access: FolderAccess, scratch: Path, proxy: socket.socket) -> dict[str, str]:
        """Return what stands here for each path and address that a Linux sandbox has."""
        home = scratch if access.is_sibling else self.folder / "home"
        ports = [f"-D{scheme}.proxyPort=" for scheme in ("http", "https")]
        return {
            **{f"{port}{PROXY_ADDRESS[1]}": f"{port}{proxy.getsockname()[1]}" for port in ports},
            WORKSPACE: str(self.workspace),
            HOME: str(home),
            INSTALLED: str(self.folder / "env"),
            CODE: str(self._code),
            CA_BUNDLE: str(self._code / "bundle.pem"),
            "{}:{}".format(*PROXY_ADDRESS): "{}:{}".format(*proxy.getsockname()),
        }

    def _translate(self, access: FolderAccess, scratch: Path, places: dict[str, str], request: dict) -> dict[str, Any]:
        """Turn a worker's request to start a command into Popen's options."""
        pattern = _pattern_for(places)

        def with_real_places(text: str) -> str:
            return pattern.sub(lambda match: places[match[1]], text)

        variables = {name: with_real_places(value) for name, value in request["env"].items()}
        # The run's own folders stay on the PATH. This machine's PATH replaces the system's.
        asked_folders = request["env"].get("PATH", "").split(":")
        system_folders = ["", *SYSTEM_PATH.split(":")]
        own_folders = [with_real_places(folder) for folder in asked_folders if folder not in system_folders]
        variables["PATH"] = os.pathsep.join([*own_folders, os.environ.get("PATH", os.defpath)])
        for name in ("TMPDIR", "TEMP", "TMP"):
            variables[name] = str(scratch)
        for name in INHERITED:
            if name in os.environ:
                variables[name] = os.environ[name]

        argv = request["argv"]
        if argv[0] == command_lines.MODULE:
            module = command_lines.module_command(self._python, argv[1], str(self._code))
            argv = [*module, *argv[2:], f"{ROOT_FLAG}{self.workspace}"]
        options = {"args": command_lines.resolve(argv), "cwd": with_real_places(request["cwd"]), "env": variables}
        return self._confined(access, scratch, options)


def _pattern_for(places: Iterable[str]) -> re.Pattern[str]:
    """Match any of the places where it begins a path or an address, and isn't just the start of a longer name."""
    before = r"(?:^|(?<=[\s:=])|(?<=//))"
    after = r"(?![^/:\s])"
    alternatives = "|".join(re.escape(place) for place in places)
    return re.compile(f"{before}({alternatives}){after}")
