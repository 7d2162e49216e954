"""Starting a hardened bubblewrap with the supervisor as its first process."""

from __future__ import annotations

import contextlib
import functools
import json
import marshal
import os
import platform
import select
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandgate_sandbox import java_files, provided_files, seccomp
from sandgate_sandbox.command_lines import module_command
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.etc_copy import ETC, INDEXES
from sandgate_sandbox.places import CODE, HOME
from sandgate_sandbox.system_view import Bind, SystemView

# A sandbox gets only these modules of the package.
SUPERVISOR_MODULES = (
    "__init__",
    "command_lines",
    "first_process",
    "frames",
    "freezer",
    "places",
    "processes",
    "supervisor",
)
PATCH_MODULES = ("apply_patch", "change_file", "patch")
PYTHONS = ("/usr/bin/python3", "/usr/local/bin/python3")
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
ISOLATION = (
    "--unshare-all --unshare-user --disable-userns --cap-drop ALL --new-session --die-with-parent"
    " --as-pid-1 --uid 1000 --gid 1000 --hostname sandbox"
)
SETPRIV = "/usr/bin/setpriv"
# This takes pairs of a folder and its stage, then "--" and a command. It mounts from inside each folder, once it has
# seen that no link led there, because the folder's owner could swap one in to have root mount something else.
STAGE = """
while [ "$1" != -- ]; do
    cd -P "$1" && [ "$PWD" = "$1" ] && mount --no-mtab --no-canonicalize --rbind . "$2" || exit
    shift 2
done
shift
cd / && exec env -i "$@"
"""
OWN_MOUNTS = ("/usr/bin/unshare", "--mount", "--propagation", "slave")
# This script turns sources into .pyc files that Python uses without comparing them to their source.
COMPILE = """
import marshal, sys
from importlib.util import MAGIC_NUMBER, cache_from_source
unchecked = MAGIC_NUMBER + bytes([1]) + bytes(11)
sources = marshal.load(sys.stdin.buffer).items()
compiled = {cache_from_source(path): unchecked + marshal.dumps(compile(text, path, "exec")) for path, text in sources}
marshal.dump(compiled, sys.stdout.buffer, 4)
"""
SCRATCH_BYTES = 512 * 2**20
IN_MEMORY = ""  # as a mount's overlay


@dataclass(frozen=True)
class Mount:
    """The source is an open file, so a symlink swapped in later can't redirect the mount."""

    source_fd: int
    target: str
    writable: bool
    # With an overlay, the source is never written. Changes go to `upper` in this folder, or with IN_MEMORY to memory.
    overlay: str | None = None


@dataclass(frozen=True)
class User:
    uid: int
    gid: int
    run_gid: int  # only this group can enter the run's folder


@dataclass(frozen=True)
class Launched:
    process: subprocess.Popen[bytes]
    channel: socket.socket  # for the supervisor's frames
    handout: socket.socket  # the supervisor sends sockets here, starting with the proxy's listener before it is ready
    info_fd: int  # bubblewrap writes JSON here that names the first process


def system_python() -> str:
    for python in PYTHONS:
        if os.path.realpath(python).startswith("/usr/") and os.access(python, os.X_OK):
            return python
    raise SandboxError("the sandbox needs the system's Python 3 in /usr/bin; install the package python3")


def launch(
    *,
    program: str,
    system: SystemView,
    mounts: Sequence[Mount],
    files: Mapping[str, bytes],
    user: User | None,
    silence_limit: float,
    devices: Sequence[str] = (),
) -> Launched:
    """The sandbox dies with the calling thread, so call this from one that lives long enough."""
    if platform.machine() not in seccomp.MACHINES:
        raise SandboxError(f"there is no seccomp filter for {platform.machine()}")
    supervisor = [*module_command(system_python(), "first_process"), str(silence_limit)]
    with contextlib.ExitStack() as ours_until_started, contextlib.ExitStack() as theirs:
        # An overlay's source is named by its path, so bubblewrap would leave that descriptor open in the sandbox.
        passed = [mount.source_fd for mount in mounts if mount.overlay is None]

        def pass_fd(fd: int) -> str:
            theirs.callback(os.close, fd)
            passed.append(fd)
            return str(fd)

        def pass_content(content: bytes) -> str:
            with tempfile.TemporaryFile() as file:  # conda's and uv's Pythons may lack os.memfd_create
                os.pwrite(file.fileno(), content, 0)
                return pass_fd(os.dup(file.fileno()))

        info_fd, info_writer = _unbreakable_pipe()
        ours_until_started.callback(os.close, info_fd)
        arguments = [*ISOLATION.split(), "--info-fd", pass_fd(info_writer)]
        arguments += ["--seccomp", pass_content(seccomp.program(platform.machine()))]
        arguments += _system_mounts(system)
        for device in devices:
            arguments += ["--dev-bind", device, device]
        arguments += _file_arguments(system, java_files.added_to(files), pass_content)
        for mount in mounts:
            arguments += _mount_arguments(mount)
        arguments += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]

        def socket_pair() -> tuple[socket.socket, int]:
            near, far = socket.socketpair()
            ours_until_started.enter_context(near)
            theirs.enter_context(far)
            return near, far.fileno()

        channel, stdin = socket_pair()
        handout, stdout = socket_pair()
        prefix, user_options = _run_as(user, devices)
        process = subprocess.Popen(
            [*staging_prefix(system.binds), *prefix, program, *arguments, "--", *supervisor],
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            pass_fds=passed,
            cwd="/",
            env={},  # --clearenv would leave ours readable in /proc/1/environ
            **user_options,
        )
        ours_until_started.pop_all()
    return Launched(process, channel, handout, info_fd)


def _unbreakable_pipe() -> tuple[int, int]:
    """Return a pipe whose writing end is a reader too, so that a write succeeds even after we have died.

    bubblewrap reports its child's id before it tells the child to go on. A broken pipe would kill it there, and leave
    the child waiting for ever.
    """
    reader, writer = os.pipe()
    try:
        both = os.open(f"/proc/self/fd/{writer}", os.O_RDWR)
    except OSError:  # not every kernel reopens a pipe, and `mount_tables.kill_orphans` finds such a child
        return reader, writer
    os.close(writer)
    return reader, both


def _run_as(user: User | None, devices: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Return a prefix for the command and options for Popen, which together start bubblewrap as the user.

    When root starts bubblewrap, --uid only renames root, so the real uid has to change first. setpriv is preferred,
    because Popen can do that only in a full fork, which takes long in a large process and slows it afterwards.
    """
    if user is None:
        return [], {}
    groups = [user.run_gid]
    for device in devices:
        device_gid = os.stat(device).st_gid
        if device_gid != 0:
            groups.append(device_gid)
    if os.path.isfile(SETPRIV) and not os.path.islink(SETPRIV):  # a link is BusyBox's, which lacks these options
        ids = [f"--reuid={user.uid}", f"--regid={user.gid}", f"--groups={','.join(map(str, groups))}"]
        return [SETPRIV, *ids, "--"], {}
    return [], {"user": user.uid, "group": user.gid, "extra_groups": groups}


def _mount_arguments(mount: Mount) -> list[str]:
    if mount.overlay is None:
        option = "--bind-fd" if mount.writable else "--ro-bind-fd"
        return [option, str(mount.source_fd), mount.target]
    source = os.readlink(f"/proc/self/fd/{mount.source_fd}")
    if mount.overlay == IN_MEMORY:
        return ["--overlay-src", source, "--tmp-overlay", mount.target]
    return ["--overlay-src", source, "--overlay", f"{mount.overlay}/upper", f"{mount.overlay}/work", mount.target]


def staging_prefix(binds: Sequence[Bind]) -> list[str]:
    """Return a prefix for a command of root's, which then finds each bind on its stage. No other process does."""
    pairs = [path for bind in binds if bind.stage for path in (bind.path, bind.stage)]
    return [*OWN_MOUNTS, "/bin/sh", "-c", STAGE, "sh", *pairs, "--"] if pairs else []


def _file_arguments(system: SystemView, files: Mapping[str, bytes], pass_content: Callable[[bytes], str]) -> list[str]:
    arguments = []
    covers = {**system.covers, **{path: files[replacement] for path, replacement in system.java.items()}}
    for path, content in {**_generated_files(), **files}.items():
        if path.startswith(f"{ETC}/"):  # that is read-only already, and has an empty file to mount on
            covers[path] = content
        else:
            permissions = "0755" if content.startswith(b"#!") else "0644"
            arguments += ["--perms", permissions, "--file", pass_content(content), path]
    for path, content in covers.items():
        if path not in files and os.path.isdir(path):
            arguments += ["--tmpfs", path, "--remount-ro", path]
        else:
            arguments += ["--perms", "0644", "--ro-bind-data", pass_content(content), path]
    return arguments


def system_folder_mounts() -> list[str]:
    arguments = []
    for folder in map(Path, SYSTEM_FOLDERS):
        if folder.is_symlink():
            arguments += ["--symlink", str(folder.readlink()), str(folder)]
        elif folder.is_dir():
            arguments += ["--ro-bind", str(folder), str(folder)]
    return arguments


def _system_mounts(system: SystemView) -> list[str]:
    arguments = [*system_folder_mounts(), "--ro-bind", str(system.etc), ETC]
    for path in INDEXES:
        arguments += ["--ro-bind-try", path, path]
    arguments += ["--proc", "/proc", "--dev", "/dev"]
    for scratch in ("/tmp", "/dev/shm", HOME):
        arguments += ["--size", str(SCRATCH_BYTES), "--tmpfs", scratch]
    for bind in system.binds:
        arguments += ["--ro-bind", bind.stage or bind.path, bind.path]
    return arguments


@functools.cache
def _generated_files() -> dict[str, bytes]:
    code = provided_files.code_files(system_python(), (*SUPERVISOR_MODULES, *PATCH_MODULES))
    files = {f"{CODE}/{name}": content for name, content in code.items()}
    sources = {path: content for path, content in files.items() if Path(path).stem in SUPERVISOR_MODULES}
    return {**files, **_bytecode(sources)}


def _bytecode(sources: dict[str, bytes]) -> dict[str, bytes]:
    """Compile the sources with the sandbox's Python, which may not be ours, so that no supervisor has to."""
    command = [system_python(), "-I", "-S", "-c", COMPILE]
    result = subprocess.run(command, input=marshal.dumps(sources, 4), capture_output=True, env={}, check=False)
    return {} if result.returncode else marshal.loads(result.stdout)


def first_pid(info_fd: int, seconds: float) -> int:
    """Return the id of the sandbox's first process, or 0 if bubblewrap fails or stalls.

    bubblewrap reports it before the supervisor starts.
    """
    info = b""
    readable = select.poll()
    readable.register(info_fd, select.POLLIN)
    while readable.poll(seconds * 1000):
        piece = os.read(info_fd, 65536)
        if not piece:
            break
        info += piece
        with contextlib.suppress(ValueError):  # the JSON is not complete yet
            return int(json.loads(info)["child-pid"])
    return 0


def kill(process: subprocess.Popen[bytes], first_pid: int) -> None:
    """Killing the first process, if it is known, makes the kernel kill the rest, and lets bubblewrap reap it."""
    with contextlib.suppress(ProcessLookupError):
        if not first_pid:
            process.kill()
        elif process.poll() is None:  # once bubblewrap has exited, the id may be another process's
            os.kill(first_pid, signal.SIGKILL)
