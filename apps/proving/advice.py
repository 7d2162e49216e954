"""Advice on a backend: from a person's answers to four questions, the smallest environment that fits."""

from dataclasses import dataclass
from typing import Literal

from apps.backends.catalog import Control, Kind, Place
from apps.backends.models import ProjectBackend

Shell = Literal["no", "yes", "packages", "kernel", "containers"]
Operator = Literal["us", "developer", "provider"]
Reach = Literal["ours", "anywhere"]
PLACE_FOR_OPERATOR = {"us": Place.WORKER, "developer": Place.EXECUTOR, "provider": Place.PROVIDER}
# The answers about the shell that only some backends can satisfy
BACKENDS_FOR_SHELL = {
    "packages": ("docker",),
    "kernel": ("microvm", "microvm-docker"),
    "containers": ("microvm-docker",),
}


@dataclass(frozen=True)
class Advice:
    environment: str  # a backend's name, or "none"
    reason: str
    kind: Kind | None = None
    is_on: bool = True


def advise(
    backends: dict[str, ProjectBackend], *, shell: Shell, must_persist: bool, operator: Operator, reach: Reach
) -> Advice:
    if shell == "no":
        return Advice("none", "The agent needs only functions and MCP tools, so it needs no sandbox at all.")
    fitting = [backend for backend in backends.values() if backend.name != "local-unix"]
    if shell in BACKENDS_FOR_SHELL:
        fitting = [backend for backend in fitting if backend.name in BACKENDS_FOR_SHELL[shell]]
    if must_persist:
        fitting = [backend for backend in fitting if backend.kind.enforces(Control.PERSISTENCE)]
    if reach == "ours":
        fitting = [backend for backend in fitting if backend.kind.place is not Place.PROVIDER]
    # The catalog lists each place's backends from the smallest up.
    preferred = [backend for backend in fitting if backend.kind.place is PLACE_FOR_OPERATOR[operator]]
    if operator == "provider":
        preferred.sort(key=lambda backend: (not backend.is_on, len(backend.kind.lacks)))
    best = (preferred or fitting)[0]
    reason = "It is the smallest that does all of that."
    if not preferred:
        where = "at a provider" if operator == "provider" else "on a developer's machine"
        reason = f"Nothing {where} fits your other answers, and this is the smallest that does."
    return Advice(best.name, reason, best.kind, best.is_on)
