"""Whether a run may use a backend: it must enforce what the run needs, or an admin must have waived that."""

from dataclasses import dataclass, replace
from typing import Any

from apps.backends.catalog import DEFAULT, EXECUTOR, KINDS, Control, Kind, Place
from apps.backends.models import ProjectBackend, Waiver
from apps.backends.selectors import backends_of, default_among
from apps.budgets.limits import Limits, Persistence
from apps.core.errors import BadRequest, Forbidden
from apps.core.paths import WORKSPACE
from apps.policy.document import Policy, SandboxMode
from apps.policy.versions import current_policy
from apps.runs.creation import NewRun
from apps.runs.models import Run

PARAM = "sandgate.backend"


@dataclass(frozen=True)
class Needs:
    mode: SandboxMode
    policy: Policy
    has_credentials: bool = False
    is_resumable: bool = False

    @property
    def controls(self) -> dict[Control, str]:
        """Each with why it is needed."""
        always = dict.fromkeys((Control.ISOLATION, Control.NETWORK, Control.DELETION), "every run needs it")
        for control, is_needed, why in (
            (Control.CREDENTIALS, self.has_credentials, "the run has a vault"),
            (Control.PROTECTED_PATHS, self.mode is not SandboxMode.FULL_ACCESS, f"the mode is {self.mode}"),
            (Control.PERSISTENCE, self.is_resumable, "the workspace is resumable"),
            (Control.REHEARSAL, self.policy.rehearsal, "the policy turns it on"),
        ):
            always |= {control: why} if is_needed else {}
        return always


def admit(project_id: str, new: NewRun) -> NewRun:
    """With its backend, options and waivers filled in."""
    if new.environment is None:
        return replace(new, backend=DEFAULT)
    backends, policy = backends_of(project_id), current_policy(project_id)[1]
    name = new.backend or (EXECUTOR if new.workspace_directory else default_among(backends))
    if name not in KINDS:
        raise BadRequest(f"There is no backend '{name}'. This project has: {_on(backends)}.", param=PARAM)
    kind = KINDS[name]
    _check_environment(kind, new)
    if new.is_tour:
        return new
    persistence = new.persistence or Limits.of(project_id).persistence
    needs = Needs(
        new.sandbox_mode or policy.sandbox_mode, policy, bool(new.vault_ids), persistence == Persistence.RESUMABLE
    )
    if kind.place is not Place.WORKER:
        persistence = Persistence.RESUMABLE if kind.enforces(Control.PERSISTENCE) else Persistence.EPHEMERAL
    waivers, options = waivers_for(backends, name, needs), _options(backends[name], new.image)
    directory = new.workspace_directory or WORKSPACE * (kind.place is Place.EXECUTOR)
    new = replace(new, workspace_directory=directory)
    return replace(new, backend=name, backend_options=options, waivers=waivers, persistence=persistence)


def admit_again(run: Run, name: str, mode: SandboxMode, policy: Policy) -> list[dict[str, Any]]:
    """The project's settings may have changed since. Returns all the waivers that the run has relied on."""
    now = waivers_for(backends_of(run.project_id), name, Needs(mode, policy, bool(run.vault_ids)))
    return [*run.waivers, *(each for each in now if each not in run.waivers)]


def waivers_for(backends: dict[str, ProjectBackend], name: str, needs: Needs) -> list[dict[str, Any]]:
    backend = backends[name]
    if not backend.is_on:
        raise Forbidden(
            f"This project doesn't have the backend {name}. It has {_on(backends)}, and an admin can turn on more.",
            param=PARAM,
        )
    unmet = {control: why for control, why in needs.controls.items() if not backend.kind.enforces(control)}
    granted = Waiver.objects.filter(project_id=backend.project_id, backend=name, control__in=unmet)
    waivers = {each.control: each for each in granted.select_related("admin")}
    if refused := [f"{each} ({unmet[each]}). {backend.kind.lacks[each]}" for each in unmet if each not in waivers]:
        reasons = " ".join(f"It can't enforce {each}" for each in refused)
        raise Forbidden(
            f"The backend {name} was refused. {reasons} Choose another, or have an admin waive each under Backends.",
            param=PARAM,
        )
    return [
        {"id": each.id, "control": each.control, "admin": each.admin.username, "reason": each.reason}
        for each in (waivers[control] for control in unmet)
    ]


def _on(backends: dict[str, ProjectBackend]) -> str:
    return ", ".join(name for name, each in backends.items() if each.is_on) or "none"


def _check_environment(kind: Kind, new: NewRun) -> None:
    assert new.environment is not None
    is_executor, folders = kind.place is Place.EXECUTOR, new.environment.folders
    for is_wrong, problem in (
        (new.workspace_directory and not is_executor, "can't serve a self_hosted environment"),
        (is_executor and new.persistence == Persistence.EPHEMERAL, "keeps its files, so it can't be ephemeral"),
        (
            kind.place is not Place.WORKER and any(each.mode != "clone" for each in folders),
            "is on another machine, so it can't mount the server's folders; use clone mode",
        ),
    ):
        if is_wrong:
            raise BadRequest(f"The backend {kind.name} {problem}.", param=PARAM)
    if new.environment.packages.system and not kind.installs_system_packages:
        message = f"The backend {kind.name} can't install system packages; only docker can."
        raise BadRequest(message, param="environment.packages.system")


def _options(backend: ProjectBackend, image: str) -> dict[str, str]:
    images = backend.options.get("image", "").split() if backend.name == "docker" else []
    if image and image not in images:
        listed = ", ".join(images) or "none"
        raise Forbidden(f"The project's images for {backend.name} are: {listed}.", param="sandgate.image")
    return {**backend.options, "declared_region": backend.region} | ({"image": image or images[0]} if images else {})
