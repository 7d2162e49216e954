"""A QEMU microVM for each sandbox, over the run's folder on the worker."""

import os
import threading

from django.conf import settings

from apps.core.ids import new_id
from apps.policy.document import SandboxMode
from apps.worker.sandboxes.bubblewrap_backend import BubblewrapBackend
from apps.worker.sandboxes.microvm.guest_image import Guest, built_guest
from apps.worker.sandboxes.microvm.machine import ISOLATION, KVM, Machine, qemu_program
from apps.worker.sandboxes.protocol import Sandbox, SandboxSpec
from sandgate_sandbox.errors import SandboxError

TRIAL_BOOT_SECONDS = 15
START_SECONDS = 180

_detection_lock = threading.Lock()
_detected_accelerator = ""


class MicroVmBackend(BubblewrapBackend):
    @property
    def _has_engine(self) -> bool:
        return self.name == "microvm-docker"

    def check_available(self) -> str:
        qemu_program()  # it raises if QEMU is missing
        return ISOLATION[self._accelerator(self._guest())]

    def start(self, spec: SandboxSpec) -> Sandbox:
        guest = self._guest()
        return Machine(spec, guest, self._accelerator(guest), self._has_engine, START_SECONDS)

    def _guest(self) -> Guest:
        guest = built_guest()
        if self._has_engine and not guest.has_docker:
            raise SandboxError("this worker's guest has no Docker engine; run `sandgate build_guest --docker` on it")
        return guest

    def _accelerator(self, guest: Guest) -> str:
        """Return "kvm" or "tcg". Under some hypervisors KVM opens and then boots nothing, so only a boot can tell."""
        global _detected_accelerator
        if settings.MICROVM_ACCELERATOR != "auto":
            return settings.MICROVM_ACCELERATOR
        with _detection_lock:
            if not _detected_accelerator:
                has_kvm = os.access(KVM, os.R_OK | os.W_OK) and self._boots_on_kvm(guest)
                _detected_accelerator = "kvm" if has_kvm else "tcg"
        return _detected_accelerator

    def _boots_on_kvm(self, guest: Guest) -> bool:
        run_id = new_id("trial")
        self.create_workspace(run_id, ())
        try:
            spec = SandboxSpec(run_id, SandboxMode.READ_ONLY)
            machine = Machine(spec, guest, "kvm", has_engine=False, start_seconds=TRIAL_BOOT_SECONDS)
            machine.close()
            machine.listener.close()
        except SandboxError:
            return False
        finally:
            self.kill_all(run_id)
            self.remove_workspace(run_id)
        return True

    def _python(self) -> str:
        return "/usr/bin/python3"
