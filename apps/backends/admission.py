"""Whether a run may use a backend.

The backend must enforce each control that the run needs, unless an admin has waived that control for the project.
"""

from dataclasses import dataclass, replace
from typing import Any

from apps.backends.catalog import DEFAULT_BACKEND, EXECUTOR, KINDS, Control, Kind, Place
from apps.backends.models import ProjectBackend, Waiver
from apps.backends.selectors import backends_of, default_among
from apps.budgets.limits import Limits, Persistence
from apps.core.errors import BadRequest, Forbidden
from apps.policy.document import Policy, SandboxMode
from apps.policy.versions import current_policy
from apps.runs.creation import NewRun
from apps.runs.models import Run
from sandgate_sandbox.places import WORKSPACE

PARAM = "sandgate.backend"


@dataclass(frozen=True)
class Needs:
    """The facts about a run that decide which controls it needs."""

    mode: SandboxMode
    policy: Policy
    has_credentials: bool = False
    is_resumable: bool = False

    @property
    def controls(self) -> dict[Control, str]:
        """Return each control that the run needs, with the reason."""
        needed = dict.fromkeys((Control.ISOLATION, Control.NETWORK, Control.DELETION), "every run needs it")
        if self.has_credentials:
            needed[Control.CREDENTIALS] = "the run has a vault"
        if self.mode is not SandboxMode.FULL_ACCESS:
            needed[Control.PROTECTED_PATHS] = f"the mode is {self.mode}"
        if self.is_resumable:
            needed[Control.PERSISTENCE] = "the workspace is resumable"
        if self.policy.rehearsal:
            needed[Control.REHEARSAL] = "the policy turns it on"
        return needed


def admit(project_id: str, new: NewRun) -> NewRun:
    """Return the new run with its backend, options and waivers filled in, or raise why it is refused."""
    if new.environment is None:
        return replace(new, backend=DEFAULT_BACKEND)
    backends = backends_of(project_id)
    _, policy = current_policy(project_id)
    name = _backend_name(new, backends)
    if name not in KINDS:
        raise BadRequest(f"There is no backend '{name}'. This project has: {_enabled_names(backends)}.", param=PARAM)
    kind = KINDS[name]
    _check_environment(kind, new)
    if new.is_tour:
        return new
    persistence = new.persistence or Limits.of(project_id).persistence
    needs = Needs(
        mode=new.sandbox_mode or policy.sandbox_mode,
        policy=policy,
        has_credentials=bool(new.vault_ids),
        is_resumable=persistence == Persistence.RESUMABLE,
    )
    if kind.place is not Place.WORKER:
        persistence = Persistence.RESUMABLE if kind.enforces(Control.PERSISTENCE) else Persistence.EPHEMERAL
    waivers = _required_waivers(backends, name, needs)
    options = _run_options(backends[name], new.image)
    directory = new.workspace_directory
    if kind.place is Place.EXECUTOR and not directory:
        directory = WORKSPACE
    return replace(
        new,
        backend=name,
        backend_options=options,
        waivers=waivers,
        persistence=persistence,
        workspace_directory=directory,
    )


def admit_again(run: Run, name: str, mode: SandboxMode, policy: Policy) -> list[dict[str, Any]]:
    """Check a run against the project's present settings, and return all the waivers that it has ever relied on."""
    needs = Needs(mode, policy, has_credentials=bool(run.vault_ids))
    required = _required_waivers(backends_of(run.project_id), name, needs)
    added = [waiver for waiver in required if waiver not in run.waivers]
    return [*run.waivers, *added]


def _backend_name(new: NewRun, backends: dict[str, ProjectBackend]) -> str:
    if new.backend:
        return new.backend
    if new.workspace_directory:
        return EXECUTOR
    return default_among(backends)


def _required_waivers(backends: dict[str, ProjectBackend], name: str, needs: Needs) -> list[dict[str, Any]]:
    """Return the waivers that let the run use the backend. Raise Forbidden if it is off or one is missing."""
    backend = backends[name]
    if not backend.is_on:
        raise Forbidden(
            f"This project doesn't have the backend {name}. "
            f"It has {_enabled_names(backends)}, and an admin can turn on more.",
            param=PARAM,
        )
    unmet = {control: why for control, why in needs.controls.items() if not backend.kind.enforces(control)}
    granted = Waiver.objects.filter(project_id=backend.project_id, backend=name, control__in=unmet)
    waivers = {waiver.control: waiver for waiver in granted.select_related("admin")}
    if unwaived := [control for control in unmet if control not in waivers]:
        reasons = " ".join(
            f"It can't enforce {control} ({unmet[control]}). {backend.kind.lacks[control]}" for control in unwaived
        )
        raise Forbidden(
            f"The backend {name} was refused. {reasons} Choose another, or have an admin waive each under Backends.",
            param=PARAM,
        )
    return [_waiver_record(waivers[control]) for control in unmet]


def _waiver_record(waiver: Waiver) -> dict[str, Any]:
    """Return the copy of a waiver that a run keeps, which outlives the waiver's withdrawal."""
    return {"id": waiver.id, "control": waiver.control, "admin": waiver.admin.username, "reason": waiver.reason}


def _enabled_names(backends: dict[str, ProjectBackend]) -> str:
    return ", ".join(name for name, each in backends.items() if each.is_on) or "none"


def _check_environment(kind: Kind, new: NewRun) -> None:
    assert new.environment is not None
    is_executor = kind.place is Place.EXECUTOR
    if new.workspace_directory and not is_executor:
        raise BadRequest(f"The backend {kind.name} can't serve a self_hosted environment.", param=PARAM)
    if is_executor and new.persistence == Persistence.EPHEMERAL:
        raise BadRequest(f"The backend {kind.name} keeps its files, so it can't be ephemeral.", param=PARAM)
    if kind.place is not Place.WORKER and new.environment.mounted_folders:
        raise BadRequest(
            f"The backend {kind.name} is on another machine, so it can't mount the server's folders; use clone mode.",
            param=PARAM,
        )
    if new.environment.packages.system and not kind.installs_system_packages:
        message = f"The backend {kind.name} can't install system packages; only docker can."
        raise BadRequest(message, param="environment.packages.system")


def _run_options(backend: ProjectBackend, image: str) -> dict[str, str]:
    """Return the backend's options as a run keeps them, with one image in place of the list of allowed ones."""
    images = backend.options.get("image", "").split() if backend.name == "docker" else []
    if image and image not in images:
        listed = ", ".join(images) or "none"
        raise Forbidden(f"The project's images for {backend.name} are: {listed}.", param="sandgate.image")
    options = {**backend.options, "declared_region": backend.region}
    if images:
        options["image"] = image or images[0]
    return options
