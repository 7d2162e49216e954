"""Starting a run, if its data may go where it would."""

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit.log import SYSTEM
from apps.backends.admission import admit, admit_again
from apps.backends.catalog import KINDS, Place
from apps.core.errors import BadRequest, Forbidden
from apps.core.programs import codex_folder
from apps.llm import playbook
from apps.llm.models import Api
from apps.llm.residency import Residency, endpoint_for_model, require_residency
from apps.runs.creation import NewRun, create_run
from apps.runs.models import EventKind, Harness, Run
from apps.runs.writer import RunWriter


def start_run(*, access: Access, project_id: str, new: NewRun) -> Run:
    if not new.is_tour:
        access.require(project_id, Role.MEMBER)
    check_harness(new.harness, project_id, new.agent.model, has_sandbox=new.environment is not None)
    # A program's run sends nothing to a model, so it is checked like the playbook, which doesn't either.
    model = playbook.NAME if new.harness == Harness.CLIENT else new.agent.model
    require_residency(project_id, model)
    new = admit(project_id, new)
    _require_region(project_id, new.backend, new.backend_options)
    return create_run(access=access, project_id=project_id, new=new)


def check_backend_again(writer: RunWriter, backend: str) -> None:
    """Check that the run may still use the backend, and record the waivers that it now relies on."""
    run = writer.run
    boundary = writer.boundary
    waivers = admit_again(run, backend, boundary.mode, boundary.policy)
    _require_region(run.project_id, backend, run.backend_options)
    if (backend, waivers) != (run.backend, run.waivers):
        run.backend = backend
        run.waivers = waivers
        writer.audit("run.admitted", actor=SYSTEM, backend=backend, waivers=[each["id"] for each in waivers])
        writer.emit(EventKind.RUN_CHANGED)


def _require_region(project_id: str, backend: str, options: dict[str, str]) -> None:
    if KINDS[backend].place is not Place.WORKER:
        residency = Residency.of(project_id)
        region = options.get("declared_region", "")
        if not residency.allows(region):
            where = f"is in '{region}'" if region else "declares no region"
            allowed = " or ".join(residency.allowed)
            raise Forbidden(f"This project's data must stay in {allowed}, and the backend {backend} {where}.")


def check_harness(harness: Harness, project_id: str, model: str, *, has_sandbox: bool) -> None:
    if harness != Harness.CODEX:
        return
    endpoint = endpoint_for_model(project_id, model)
    if not codex_folder():
        need = "the optional extra: pip install 'sandgate[codex]'"
    elif not has_sandbox:
        need = "a sandbox, so the environment can't be 'none'"
    elif not endpoint or endpoint.api != Api.RESPONSES:
        need = "a model at an endpoint that speaks the Responses API"
    else:
        return
    raise BadRequest(f"The harness codex needs {need}.", param="sandgate.harness")
