"""The first process of a virtual machine: it mounts the run's folders, and starts the supervisor below itself.

The name of this module and of its `main` are written into each guest when it is built.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import select
import socket
import struct
import sys
import time

from sandgate_sandbox import provided_files, stream_supervisor
from sandgate_sandbox.places import CA_BUNDLE, CODE, HOME, INSTALLED, PROXY_ADDRESS, WORKSPACE

SHARES = {"workspace": WORKSPACE, "installed": INSTALLED, "home": HOME}
SHARE_OPTIONS = "trans=virtio,version=9p2000.L,msize=524288,cache=mmap,access=any"
GUEST_BUNDLE = f"{CODE}/bundle.pem"
AGENT_ID = 1000  # its uid and its gid

# The kernel's constants
CLONE_NEWNS = 0x20000
CLONE_NEWPID = 0x20000000
NO_SUID_OR_DEVICES = 0x6
SIOCSIFFLAGS = 0x8914
IFF_UP = 1

ENGINE_SOCKET = "/run/docker.sock"
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
NO_NETWORK = ("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false")
ENGINE = ["dockerd", "--host=fd://", f"--containerd={CONTAINERD_SOCKET}", *NO_NETWORK]
_libc = ctypes.CDLL(None, use_errno=True)


def main() -> None:
    """The arguments are the seconds that the supervisor may go without a heartbeat, and optionally "docker"."""
    _mount_file_systems()
    _write_etc()
    _set_up_network()
    if "docker" in sys.argv:
        _listen_for_engine()
    serial_port = os.open(_wait_for_serial_port(), os.O_RDWR)
    _check(_libc.unshare(CLONE_NEWPID), "a namespace")
    if supervisor_pid := os.fork():
        while os.wait()[0] != supervisor_pid:
            continue
        return  # the kernel then ends the machine
    _check(_libc.unshare(CLONE_NEWNS), "a namespace")
    _mount("proc", "/proc")
    os.setgroups([])
    os.setgid(AGENT_ID)
    os.setuid(AGENT_ID)
    stream_supervisor.supervise(serial_port, serial_port, silence_limit=float(sys.argv[1]))


def _mount_file_systems() -> None:
    for kind, target in (("proc", "/proc"), ("sysfs", "/sys"), ("tmpfs", "/tmp"), ("tmpfs", "/dev/shm")):
        _mount(kind, target)
    _mount("devpts", "/dev/pts", "ptmxmode=0666", flags=0)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{number}", f"/dev/{name}")
    os.symlink("/proc/self/fd", "/dev/fd")
    for tag, target in SHARES.items():
        _mount("9p", target, SHARE_OPTIONS, source=tag)


def _write_etc() -> None:
    with open(GUEST_BUNDLE, "rb") as bundle:
        files = {**provided_files.etc_files(), CA_BUNDLE: bundle.read()}
    for path, content in files.items():
        mode = "ab" if path in ("/etc/passwd", "/etc/group") else "wb"
        with open(path, mode) as file:
            file.write(content)


def _set_up_network() -> None:
    socket.sethostname("sandbox")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def _listen_for_engine() -> None:
    """Start the Docker engine at the first connection to its socket, so that a machine pays only if it uses it."""
    _mount("cgroup2", "/sys/fs/cgroup")
    _mount("tmpfs", "/var/lib/docker", "size=75%", flags=0)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(ENGINE_SOCKET)
        os.chown(ENGINE_SOCKET, AGENT_ID, AGENT_ID)
        listener.listen(64)
        if os.fork() == 0:
            try:
                select.select([listener], [], [])
                _become_engine(listener)
            finally:
                os._exit(1)


def _become_engine(listener: socket.socket) -> None:
    log = os.open("/tmp/dockerd.log", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    for fd in (1, 2):
        os.dup2(log, fd)
    proxy = "http://{}:{}".format(*PROXY_ADDRESS)
    variables = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
    os.posix_spawn("/usr/bin/containerd", ["containerd"], variables)
    while not os.path.exists(CONTAINERD_SOCKET):  # dockerd would give an emulated one too little time
        time.sleep(0.1)
    os.dup2(listener.fileno(), 3)  # dockerd takes it there, as it would from systemd
    os.set_inheritable(3, True)
    os.execve("/usr/sbin/dockerd", ENGINE, {**variables, "LISTEN_FDS": "1", "LISTEN_PID": str(os.getpid())})


def _wait_for_serial_port() -> str:
    while True:
        for name in os.listdir("/dev"):
            if name.startswith("vport"):
                return f"/dev/{name}"
        time.sleep(0.01)


def _mount(kind: str, target: str, options: str = "", source: str = "", flags: int = NO_SUID_OR_DEVICES) -> None:
    os.makedirs(target, exist_ok=True)
    arguments = [(source or kind).encode(), target.encode(), kind.encode(), ctypes.c_ulong(flags), options.encode()]
    _check(_libc.mount(*arguments), target)


def _check(result: int, what: str) -> None:
    if result:
        sys.exit(f"the guest could not set up {what}: {os.strerror(ctypes.get_errno())}")
