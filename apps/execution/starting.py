"""Starting a run, if its data may go where it would."""

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.core.errors import BadRequest
from apps.execution import codex
from apps.llm import playbook
from apps.llm.models import Api
from apps.llm.residency import endpoint_of, require_residency
from apps.runs.creation import NewRun, create_run
from apps.runs.models import Harness, Run


def start_run(*, access: Access, project_id: str, new: NewRun) -> Run:
    if not new.is_tour:
        access.require(project_id, Role.MEMBER)
    check_harness(new.harness, project_id, new.agent.model, has_sandbox=new.environment is not None)
    require_residency(
        project_id, playbook.NAME if new.harness == Harness.CLIENT else new.agent.model
    )  # neither sends any
    return create_run(access=access, project_id=project_id, new=new)


def check_harness(harness: Harness, project_id: str, model: str, *, has_sandbox: bool) -> None:
    if harness != Harness.CODEX:
        return
    endpoint = endpoint_of(project_id, model)
    for is_met, need in (
        (codex.folder(), "the optional extra: pip install 'sandgate[codex]'"),
        (has_sandbox, "a sandbox, so the environment can't be 'none'"),
        (endpoint and endpoint.api == Api.RESPONSES, "a model at an endpoint that speaks the Responses API"),
    ):
        if not is_met:
            raise BadRequest(f"The harness codex needs {need}.", param="sandgate.harness")
