"""Starting a run or giving it more content, if its data may go where it would."""

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit.log import SYSTEM
from apps.backends.admission import admit, admit_again
from apps.backends.catalog import KINDS, Place
from apps.core.errors import BadRequest, Forbidden
from apps.core.programs import codex_folder
from apps.lifecycle.placement import host_of
from apps.llm import playbook
from apps.llm.endpoints import endpoint_for_model, has_own_endpoint, why_no_endpoint
from apps.llm.models import Api
from apps.llm.residency import require_residency
from apps.project_settings.residency import Residency, refuse_if
from apps.runs.creation import NewRun, create_run
from apps.runs.models import EventKind, Harness, Run
from apps.runs.writer import RunWriter


def start_run(*, access: Access, project_id: str, new: NewRun) -> Run:
    if not new.is_tour:
        access.require(project_id, Role.MEMBER)
    check_model(new.harness, project_id, new.agent.model, has_sandbox=new.environment is not None)
    # A program's run sends nothing to a model, so it is checked like the playbook, which doesn't either.
    model = playbook.NAME if new.harness == Harness.CLIENT else new.agent.model
    require_residency(project_id, model)
    new = admit(project_id, new)
    _require_region(project_id, new.backend, new.backend_options)
    return create_run(access=access, project_id=project_id, new=new)


def require_may_take_content(run: Run, *, is_for_model: bool = False) -> None:
    """Refuse new content for an older run, if the project's residency now forbids a place that would get it."""
    residency = Residency.of(run.project_id)
    if not residency.allowed and not residency.zero_retention:
        return
    require_residency(run.project_id, run.agent.model if is_for_model else playbook.NAME)
    if not run.has_sandbox:
        return
    _require_region(run.project_id, run.backend, run.backend_options)
    host = host_of(run)
    if host and host.answers:  # a run whose worker is gone moves to a permitted one
        refuse_if(residency.refusal_of(f"the worker {host.label}, which has this run's files,", host.region))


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
        region = options.get("declared_region", "")
        if why_not := Residency.of(project_id).refusal_of(f"the backend {backend}", region):
            raise Forbidden(why_not)


def check_model(harness: Harness, project_id: str, model: str, *, has_sandbox: bool) -> None:
    """Refuse a model that none of the project's endpoints has, or that the harness can't use."""
    if harness == Harness.CLIENT:
        return
    endpoint = endpoint_for_model(project_id, model)
    if endpoint is None and model != playbook.NAME and has_own_endpoint(project_id):
        raise BadRequest(why_no_endpoint(project_id, model), param="agent.model")
    if harness != Harness.CODEX:
        return
    if not codex_folder():
        need = "the optional extra: pip install 'sandgate[codex]'"
    elif not has_sandbox:
        need = "a sandbox, so the environment can't be 'none'"
    elif not endpoint or endpoint.api != Api.RESPONSES:
        need = "a model at an endpoint that speaks the Responses API"
    else:
        return
    raise BadRequest(f"The harness codex needs {need}.", param="sandgate.harness")
