"""A QEMU microVM for each sandbox, over the run's folder on the worker."""

import os
import threading

from django.conf import settings

from apps.core.ids import new_id
from apps.policy.document import SandboxMode
from apps.worker.sandboxes.bubblewrap import BubblewrapBackend
from apps.worker.sandboxes.microvm.guest_image import Guest, built_guest
from apps.worker.sandboxes.microvm.machine import ISOLATION, KVM, Machine, qemu_program
from apps.worker.sandboxes.protocol import Sandbox, SandboxError, SandboxSpec

TRIAL_SECONDS, START_SECONDS = 15, 180
_trying = threading.Lock()
_found: list[str] = []


class MicroVmBackend(BubblewrapBackend):
    @property
    def _has_engine(self) -> bool:
        return self.name == "microvm-docker"

    def offer(self) -> str:
        qemu_program()
        return ISOLATION[self._accelerator(self._guest())]

    def start(self, spec: SandboxSpec) -> Sandbox:
        guest = self._guest()
        return Machine(spec, guest, self._accelerator(guest), self._has_engine, START_SECONDS)

    def _guest(self) -> Guest:
        if not (guest := built_guest()).has_docker and self._has_engine:
            raise SandboxError("this worker's guest has no Docker engine; run `sandgate build_guest --docker` on it")
        return guest

    def _accelerator(self, guest: Guest) -> str:
        """Under some hypervisors KVM opens and then boots nothing, so only a boot can tell."""
        if settings.MICROVM_ACCELERATOR != "auto":
            return settings.MICROVM_ACCELERATOR
        with _trying:
            if not _found:
                _found.append("kvm" if os.access(KVM, os.R_OK | os.W_OK) and self._boots_on_kvm(guest) else "tcg")
        return _found[0]

    def _boots_on_kvm(self, guest: Guest) -> bool:
        self.create_workspace(trial := new_id("trial"), ())
        try:
            machine = Machine(SandboxSpec(trial, SandboxMode.READ_ONLY), guest, "kvm", False, TRIAL_SECONDS)
            machine.close()
            machine.listener.close()
        except SandboxError:
            return False
        finally:
            self.kill_all(trial)
            self.remove_workspace(trial)
        return True

    def _python(self) -> str:
        return "/usr/bin/python3"
