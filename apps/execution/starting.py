"""Starting a run, if its data may go where it would."""

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.llm.residency import require_residency
from apps.runs.creation import NewRun, create_run
from apps.runs.models import Run


def start_run(*, access: Access, project_id: str, new: NewRun) -> Run:
    if not new.is_tour:
        access.require(project_id, Role.MEMBER)
    require_residency(project_id, new.agent.model)
    return create_run(access=access, project_id=project_id, new=new)
