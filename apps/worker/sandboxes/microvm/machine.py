"""One virtual machine. QEMU runs in a bubblewrap with the run's usual mounts, and shares those with the guest.

So the worker's machine enforces protected paths, overlays, limits and the lease, even against a guest's root.
"""

import contextlib
import re
import shutil
import socket
from dataclasses import replace
from functools import partial
from pathlib import Path

from apps.core.text import decode
from apps.worker.sandboxes import bubblewrap_backend
from apps.worker.sandboxes.microvm.guest_image import INITRD, KERNEL, ROOT, Guest
from apps.worker.sandboxes.protocol import Command, LiveProcess, SandboxSpec
from apps.worker.sandboxes.stream_sandbox import StreamSandbox
from sandgate_sandbox import provided_files
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.guest import GUEST_BUNDLE, SHARES
from sandgate_sandbox.mux import PIECE_BYTES
from sandgate_sandbox.places import CA_BUNDLE, CODE

GUEST = "/opt/guest"  # where the built guest is mounted in the bubblewrap
KVM = "/dev/kvm"
QEMU = "qemu-system-x86_64"
SILENCE_SECONDS = 20 * 86400  # in effect no limit: the bubblewrap's supervisor holds the machine to the lease
LIFETIME_SECONDS = 366 * 86400
ISOLATION = {
    "kvm": "A virtual machine with its own kernel, on KVM",
    "tcg": "An emulated machine: slow, and not a security boundary. The bubblewrap around it is the boundary",
}


class Machine(StreamSandbox):
    """A machine is also the `CommandListener` of its own QEMU, whose standard error is the guest's console."""

    def __init__(self, spec: SandboxSpec, guest: Guest, accelerator: str, has_engine: bool, start_seconds: int) -> None:
        super().__init__(spec, SILENCE_SECONDS)
        self.isolation = ISOLATION[accelerator]
        self._has_engine = has_engine
        self._console = b""
        # While the whole machine stands still, its supervisor can't answer, so this is what it listed last.
        self._paused_processes: list[LiveProcess] | None = None
        qemu = Command(_qemu_command(spec, accelerator, has_engine), "/", {}, LIFETIME_SECONDS, full_rate_bytes=2**20)
        files = {f"{CODE}/{name}": content for name, content in provided_files.code_files("/usr/bin/python3").items()}
        files[GUEST_BUNDLE] = spec.files.get(CA_BUNDLE, b"")
        devices = [KVM] if accelerator == "kvm" else []
        self._bubblewrap = bubblewrap_backend.launch(replace(spec, files=files), {GUEST: guest.folder}, devices)
        self._bubblewrap.listener.close()
        self.protected = self._bubblewrap.protected
        self.limits_by = self._bubblewrap.limits_by
        _, self._socket = self._bubblewrap.start_with_socket(qemu, self)
        self._socket.settimeout(None)
        self._connect(partial(self._socket.recv, PIECE_BYTES), self._socket.sendall, start_seconds)

    def protects_its_paths(self) -> bool:
        return self._bubblewrap.protects_its_paths()

    def pause(self) -> int:
        """The supervisor doesn't see an engine's containers, so a machine with an engine is paused as a whole."""
        if self._paused_processes is not None:
            return len(self._paused_processes)
        count = super().pause()
        if self._has_engine:
            self._paused_processes = super().processes()
            self._bubblewrap.pause()
        return count

    def unpause(self) -> None:
        self._bubblewrap.unpause()
        self._paused_processes = None
        super().unpause()

    def processes(self) -> list[LiveProcess]:
        return super().processes() if self._paused_processes is None else self._paused_processes

    def kill(self, process: LiveProcess) -> bool:
        if self._paused_processes is None:
            return super().kill(process)
        self._bubblewrap.unpause()
        was_there = super().kill(process)
        self._paused_processes = super().processes()
        self._bubblewrap.pause()
        return was_there

    def on_output(self, data: bytes, skipped: int) -> None:
        self._console = (self._console + data)[:2000]

    def on_exit(self, code: int, timed_out: bool) -> None:
        """Do nothing: QEMU's socket closes too, and that ends the machine."""

    def on_closed(self) -> None:
        """Do nothing, as in `on_exit`."""

    def _destroy(self) -> None:
        self._bubblewrap.close()
        with contextlib.suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)

    def _start_failure(self) -> str:
        return f"the virtual machine did not start: {decode(self._console).strip()[:500] or 'it gave no reason'}"


def qemu_program() -> str:
    program = shutil.which(QEMU, path="/usr/local/bin:/usr/bin")
    if program is None:
        raise SandboxError(f"{QEMU} is not installed; on Debian it is in the package qemu-system-x86")
    return program


def _kernel_command_line(is_emulated: bool, has_engine: bool) -> str:
    kernel = ["console=ttyS0", "quiet", "loglevel=1", "panic=-1", "reboot=t", "pci=off", "cryptomgr.notests"]
    if is_emulated:  # the guest can't measure its clock there, and would hang
        megahertz = re.search(r"cpu MHz\s*: (\d+)", Path("/proc/cpuinfo").read_text())
        kernel += [f"tsc_early_khz={megahertz[1] if megahertz else 1000}000", "tsc=reliable", "mitigations=off"]
    kernel += ["--", str(SILENCE_SECONDS)]  # what follows "--" is for `sandgate_sandbox.guest`
    if has_engine:
        kernel.append("docker")
    return " ".join(kernel)


def _qemu_command(spec: SandboxSpec, accelerator: str, has_engine: bool) -> list[str]:
    is_emulated = accelerator == "tcg"
    memory_mib = spec.size.memory_bytes * 3 // 4 // 2**20  # the rest of the limit is for QEMU itself
    options = [
        ("-machine", "microvm,acpi=on,rtc=on"),
        ("-accel", "tcg,tb-size=128" if is_emulated else "kvm"),
        ("-cpu", "qemu64,+rdrand" if is_emulated else "host"),
        ("-smp", "1" if is_emulated else str(spec.size.cpus)),
        ("-m", str(memory_mib)),
        ("-display", "none"),
        ("-global", "virtio-mmio.force-legacy=false"),
        ("-kernel", f"{GUEST}/{KERNEL}"),
        ("-initrd", f"{GUEST}/{INITRD}"),
        ("-append", _kernel_command_line(is_emulated, has_engine)),
        ("-drive", f"id=root,file={GUEST}/{ROOT},format=raw,if=none,readonly=on"),
        ("-device", "virtio-blk-device,drive=root"),
        ("-serial", "file:/dev/stderr"),
        ("-chardev", "socket,id=link,fd=3"),
        ("-device", "virtio-serial-device,max_ports=2"),
        ("-device", "virtserialport,chardev=link"),
    ]
    for tag, path in {**SHARES, "code": CODE}.items():
        options += [("-fsdev", f"local,id={tag},path={path},security_model=none,multidevs=remap")]
        options += [("-device", f"virtio-9p-device,fsdev={tag},mount_tag={tag}")]
    qemu = [qemu_program(), "-nodefaults", "-no-user-config", "-no-reboot"]
    for option, value in options:
        qemu += [option, value]
    # The worker's socket moves from standard input to descriptor 3, where QEMU makes it the guest's serial port.
    return ["/bin/sh", "-c", 'exec "$@" 3<&0 0</dev/null 1>&2', "sh", *qemu]
