"""The catalog of backends: what each is, and which controls it enforces.

A control is a protection or a feature that a run may need from its backend.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from django.db.models import TextChoices

from apps.backends.provider_options import CONFIRMS_DELETION, NETWORK_OFF, OPTIONS, Option

DEFAULT_BACKEND = "bubblewrap"
EXECUTOR = "executor"


class Control(TextChoices):
    ISOLATION = "isolation", "Isolation"
    NETWORK = "network_control", "Network control"
    CREDENTIALS = "credential_proxy", "Credential proxy"
    PROTECTED_PATHS = "protected_paths", "Protected paths"
    PERSISTENCE = "persistence", "Persistence"
    REHEARSAL = "rehearsal", "Rehearsal"
    PORTS = "ports", "Ports"
    DELETION = "proof_of_deletion", "Proof of deletion"


class Place(StrEnum):
    """Where a backend's sandboxes run."""

    WORKER = "worker"
    EXECUTOR = "executor"
    PROVIDER = "provider"


@dataclass(frozen=True)
class Kind:
    """One backend's entry in the catalog."""

    name: str
    label: str
    place: Place
    isolation: str
    summary: str
    lacks: dict[Control, str] = field(default_factory=dict)  # the controls it can't enforce, and what happens instead
    caveats: dict[Control, str] = field(default_factory=dict)  # the limits of controls that it does enforce
    options: tuple[Option, ...] = ()
    is_on_by_default: bool = False
    installs_system_packages: bool = False

    @property
    def is_experimental(self) -> bool:
        return self.place is Place.PROVIDER

    def enforces(self, control: Control) -> bool:
        return control not in self.lacks

    def note_on(self, control: Control) -> str:
        return self.lacks.get(control) or self.caveats.get(control, "")


NO_REHEARSAL = "A reviewer sees no rehearsal."
EXECUTOR_CAVEATS = {
    Control.PERSISTENCE: "The files stay on its machine. There are no snapshots or forks.",
    Control.DELETION: "The executor deletes its own folders and looks again. It never deletes a project folder.",
}
MICROVM_CAVEATS = {
    Control.ISOLATION: "Without KVM it is emulated, which is slow, and then only bubblewrap is the boundary."
}
PROVIDER_LABELS = {"e2b": "E2B"}
LIFETIME = Option("lifetime_minutes", "Lifetime, in minutes", hint="The provider then ends a sandbox. By default, 60.")


def _provider_kind(name: str) -> Kind:
    label = PROVIDER_LABELS.get(name, name.capitalize())
    lacks = {
        Control.NETWORK: "Commands can reach the internet without the proxy, unasked and unrecorded.",
        Control.PROTECTED_PATHS: "Any command can write anywhere in the sandbox, in every mode.",
        Control.PERSISTENCE: "The workspace is ephemeral, and ends with the provider's sandbox.",
        Control.REHEARSAL: NO_REHEARSAL,
        Control.DELETION: "It can't say whether a sandbox is gone, so each deletion is reported as unconfirmed.",
    }
    caveats = {Control.ISOLATION: "It is the provider's, and Sandgate can't see how it is made."}
    if name in NETWORK_OFF:
        del lacks[Control.NETWORK]
        caveats[Control.NETWORK] = "Sandgate asks the provider to turn the network off, and carries the proxy in."
    if name in CONFIRMS_DELETION:
        del lacks[Control.DELETION]
        caveats[Control.DELETION] = "Sandgate asks the provider again, and takes its word."
    return Kind(
        name=name,
        label=label,
        place=Place.PROVIDER,
        isolation=f"A sandbox at {label}",
        summary=f"A sandbox at {label}. It has never been run against the live service.",
        lacks=lacks,
        caveats=caveats,
        options=(*OPTIONS[name], LIFETIME),
    )


_KINDS = (
    Kind(
        DEFAULT_BACKEND,
        "Bubblewrap",
        Place.WORKER,
        "bubblewrap, seccomp",
        "Namespaces and seccomp on the worker, with the worker's own programs. It starts fastest.",
        is_on_by_default=True,
    ),
    Kind(
        "docker",
        "Docker",
        Place.WORKER,
        "A container, seccomp",
        "A container from your own image, on the worker's Docker or Podman. Setup can install system packages.",
        options=(
            Option("image", "Images", is_required=True, hint="Put spaces between them. The first is the default."),
            Option("runtime", "Runtime", hint="Such as runsc, for gVisor."),
        ),
        installs_system_packages=True,
    ),
    Kind(
        "microvm",
        "MicroVM",
        Place.WORKER,
        "A virtual machine",
        "A QEMU virtual machine with its own kernel, inside a bubblewrap on the worker.",
        caveats=MICROVM_CAVEATS,
    ),
    Kind(
        "microvm-docker",
        "MicroVM with Docker",
        Place.WORKER,
        "A virtual machine",
        "A microVM with a Docker engine of its own, in which the agent builds and runs containers.",
        caveats={
            **MICROVM_CAVEATS,
            Control.PERSISTENCE: "Its images and containers are in memory, and end with the machine.",
            Control.PROTECTED_PATHS: "Its containers aren't frozen while an approved command runs.",
        },
    ),
    Kind(
        EXECUTOR,
        "Executor",
        Place.EXECUTOR,
        "bubblewrap and seccomp, on an executor",
        "Bubblewrap on a Linux machine of the run's owner, which dials in.",
        caveats={Control.ISOLATION: "Sandgate takes the executor's word for it.", **EXECUTOR_CAVEATS},
        is_on_by_default=True,
    ),
    Kind(
        "executor-codex",
        "Executor with Codex's sandbox",
        Place.EXECUTOR,
        "Codex's sandbox, on an executor",
        "An executor on macOS or Windows, which starts each command through Codex's sandbox. Tested only on Linux.",
        lacks={
            Control.CREDENTIALS: "Commands have no network at all, so a credential is of no use.",
            Control.REHEARSAL: NO_REHEARSAL,
            Control.PORTS: "Nothing can listen.",
        },
        caveats={
            Control.ISOLATION: "On macOS and Windows, a stop can miss a process that hides by clearing its variables.",
            Control.NETWORK: "The network is off, even to allowed hosts.",
            **EXECUTOR_CAVEATS,
        },
    ),
    Kind(
        "local-unix",
        "Local Unix, unconfined",
        Place.EXECUTOR,
        "None: commands run as the executor's user",
        "An executor that confines nothing. It is only for work that you would run by hand.",
        lacks={
            Control.ISOLATION: "Commands can do all that the executor's user can.",
            Control.NETWORK: "Commands can reach the network without the proxy, unasked and unrecorded.",
            Control.CREDENTIALS: "Anyone on that machine can use the run's proxy.",
            Control.PROTECTED_PATHS: "Any command can write anywhere, in every mode.",
            Control.REHEARSAL: NO_REHEARSAL,
            Control.DELETION: "What a command wrote outside the run's folders stays there.",
        },
        caveats={Control.PERSISTENCE: EXECUTOR_CAVEATS[Control.PERSISTENCE]},
    ),
    *map(_provider_kind, sorted(OPTIONS)),
)
KINDS = {kind.name: kind for kind in _KINDS}
