"""One virtual machine. QEMU runs in a bubblewrap with the run's usual mounts, and shares those with the guest.

So the host enforces protected paths, overlays, limits and the lease, even against a guest's root.
"""

import contextlib
import re
import shutil
import socket
from dataclasses import replace
from functools import partial
from pathlib import Path

from apps.core.text import decode
from apps.worker.sandboxes import bubblewrap
from apps.worker.sandboxes.carried_sandbox import CarriedSandbox
from apps.worker.sandboxes.microvm.guest_image import INITRD, KERNEL, ROOT, Guest
from apps.worker.sandboxes.protocol import Command, LiveProcess, SandboxError, SandboxSpec
from sandgate_sandbox import shipped
from sandgate_sandbox.guest import GUEST_BUNDLE, SHARES
from sandgate_sandbox.mux import PIECE_BYTES
from sandgate_sandbox.places import BUNDLE, CODE

GUEST, KVM = "/opt/guest", "/dev/kvm"
QEMU = "qemu-system-x86_64"
SILENCE_SECONDS = 20 * 86400  # the bubblewrap's supervisor is the one that holds it to the lease
LIFETIME_SECONDS = 366 * 86400
ISOLATION = {
    "kvm": "A virtual machine with its own kernel, on KVM",
    "tcg": "An emulated machine: slow, and not a security boundary. The bubblewrap around it is the boundary",
}


class Machine(CarriedSandbox):
    def __init__(self, spec: SandboxSpec, guest: Guest, accelerator: str, has_engine: bool, start_seconds: int) -> None:
        super().__init__(spec, SILENCE_SECONDS)
        self.isolation, self._console, self._has_engine = ISOLATION[accelerator], b"", has_engine
        self._when_paused: list[LiveProcess] | None = None
        arguments = _arguments(spec, accelerator, has_engine)
        code = {f"{CODE}/{name}": content for name, content in shipped.code_files("/usr/bin/python3").items()}
        around = replace(spec, files={**code, GUEST_BUNDLE: spec.files.get(BUNDLE, b"")})
        self._around = bubblewrap.launch(around, {GUEST: guest.folder}, [KVM] * (accelerator == "kvm"))
        self._around.listener.close()
        self.protected, self.limits_by = self._around.protected, self._around.limits_by
        self._socket = self._around.start_linked(Command(arguments, "/", {}, LIFETIME_SECONDS, 2**20), self)[1]
        self._socket.settimeout(None)
        self._carry(partial(self._socket.recv, PIECE_BYTES), self._socket.sendall, start_seconds)

    def protects_its_paths(self) -> bool:
        return self._around.protects_its_paths()

    def pause(self) -> int:
        """The supervisor doesn't see an engine's containers, so then the whole machine stands still."""
        if self._when_paused is not None:
            return len(self._when_paused)
        count = super().pause()
        if self._has_engine:
            self._when_paused = super().processes()
            self._around.pause()
        return count

    def unpause(self) -> None:
        self._around.unpause()
        self._when_paused = None
        super().unpause()

    def processes(self) -> list[LiveProcess]:
        return super().processes() if self._when_paused is None else self._when_paused

    def kill(self, process: LiveProcess) -> bool:
        if self._when_paused is None:
            return super().kill(process)
        self._around.unpause()
        was_there, self._when_paused = super().kill(process), super().processes()
        self._around.pause()
        return was_there

    def on_output(self, data: bytes, skipped: int) -> None:
        self._console = (self._console + data)[:2000]

    def on_exit(self, code: int, timed_out: bool) -> None:
        """Its socket's end tells us."""

    def on_closed(self) -> None:
        """Likewise."""

    def _destroy(self) -> None:
        self._around.close()
        with contextlib.suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)

    def _complaint(self) -> str:
        return f"the virtual machine did not start: {decode(self._console).strip()[:500] or 'it gave no reason'}"


def qemu_program() -> str:
    if (program := shutil.which(QEMU, path="/usr/local/bin:/usr/bin")) is None:
        raise SandboxError(f"{QEMU} is not installed; on Debian it is in the package qemu-system-x86")
    return program


def _arguments(spec: SandboxSpec, accelerator: str, has_engine: bool) -> list[str]:
    is_emulated = accelerator == "tcg"
    kernel = ["console=ttyS0", "quiet", "loglevel=1", "panic=-1", "reboot=t", "pci=off", "cryptomgr.notests"]
    if is_emulated:  # the guest can't measure its clock there, and would hang
        megahertz = re.search(r"cpu MHz\s*: (\d+)", Path("/proc/cpuinfo").read_text())
        kernel += [f"tsc_early_khz={megahertz[1] if megahertz else 1000}000", "tsc=reliable", "mitigations=off"]
    kernel += ["--", str(SILENCE_SECONDS), *["docker"] * has_engine]
    options = [
        ("-machine", "microvm,acpi=on,rtc=on"),
        ("-accel", "tcg,tb-size=128" if is_emulated else "kvm"),
        ("-cpu", "qemu64,+rdrand" if is_emulated else "host"),
        ("-smp", "1" if is_emulated else str(spec.size.cpus)),
        ("-m", str(spec.size.memory_bytes * 3 // 4 >> 20)),  # the rest of the limit is for QEMU itself
        ("-display", "none"),
        ("-global", "virtio-mmio.force-legacy=false"),
        ("-kernel", f"{GUEST}/{KERNEL}"),
        ("-initrd", f"{GUEST}/{INITRD}"),
        ("-append", " ".join(kernel)),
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
    qemu = [
        qemu_program(),
        "-nodefaults",
        "-no-user-config",
        "-no-reboot",
        *(word for each in options for word in each),
    ]
    return ["/bin/sh", "-c", 'exec "$@" 3<&0 0</dev/null 1>&2', "sh", *qemu]
