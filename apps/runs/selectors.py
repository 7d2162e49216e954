"""Reading runs and their calls, and who may see or change a run."""

from django.db.models import Q, QuerySet

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.core.errors import Conflict, Forbidden, NotFound
from apps.policy.actions import ActionKind
from apps.policy.decide import Boundary
from apps.policy.document import ApprovalPolicy, SandboxMode, protected_paths
from apps.policy.versions import current_policy
from apps.runs.models import Artifact, CallStatus, ItemKind, Run, ToolCall
from apps.runs.step_queries import find_run

SKILLS_FOLDER = ".agents"
OVERSEERS = (Role.REVIEWER, Role.OPERATOR, Role.COMPLIANCE)


def visible_to(access: Access, path: str = "") -> Q:
    """Match the runs that `access` may see. `path` leads to the run from another model."""
    overseen_ids = access.project_ids(*OVERSEERS)
    other_ids = [each for each in access.roles if each not in overseen_ids]  # mostly none, which drops the OR
    overseen = Q(**{f"{path}project_id__in": overseen_ids})
    own = Q(**{f"{path}project_id__in": other_ids, f"{path}owner_id": access.user.id})
    return (overseen | own) & Q(**{f"{path}is_erased": False})


def visible_runs(access: Access) -> QuerySet[Run]:
    return Run.objects.filter(visible_to(access)).select_related("owner", "project")


def get_run(access: Access, run_id: str) -> Run:
    run = find_run(run_id)
    if run is None or not may_see(access, run):
        raise NotFound(f"There is no run '{run_id}'.")
    return run


def may_see(access: Access, run: Run) -> bool:
    """The same rule as `visible_to`, for a run that is loaded."""
    return access.has(run.project_id, *OVERSEERS) or (run.owner_id == access.user.id and run.project_id in access.roles)


def is_owner(access: Access, run: Run) -> bool:
    return run.owner_id == access.user.id and access.has(run.project_id, Role.MEMBER)


def require_owner(access: Access, run: Run) -> None:
    if not is_owner(access, run):
        raise Forbidden("Only the member who started a run can send it input or change it.")


def may_delete(access: Access, run: Run) -> bool:
    return is_owner(access, run) or access.has(run.project_id, Role.COMPLIANCE)


def require_may_delete(access: Access, run: Run) -> None:
    if not may_delete(access, run):
        raise Forbidden("Only a run's owner, compliance staff or an admin can delete its data.")


def require_not_held(run: Run) -> None:
    if run.is_held:
        raise Conflict(f"{run.id} is under a legal hold, so nothing of it can be deleted until that is released.")


def boundary_of(run: Run) -> Boundary:
    version, policy = current_policy(run.project_id)
    mode = SandboxMode(run.sandbox_mode)
    approvals = ApprovalPolicy(run.approval_policy)
    return Boundary.of(version, policy, mode, approvals, run.environment.network)


def calls_of(run_id: str) -> QuerySet[ToolCall]:
    return ToolCall.objects.filter(run_id=run_id).select_related("item")


def model_calls_of(run_id: str) -> QuerySet[ToolCall]:
    return calls_of(run_id).filter(item__kind=ItemKind.CALL)


def is_function_call(call: ToolCall) -> bool:
    return call.action is not None and call.action.kind is ActionKind.FUNCTION


def pending_function_calls(run_id: str) -> list[ToolCall]:
    handed_over = calls_of(run_id).filter(status=CallStatus.WAITING, started_at__isnull=False)
    return list(handed_over.order_by("item__position"))


def artifacts_of(run_id: str) -> QuerySet[Artifact]:
    return Artifact.objects.filter(run_id=run_id, is_deleted=False, is_patch=False)


def get_artifact(run: Run, artifact_id: str) -> Artifact:
    artifact = Artifact.objects.filter(run=run, id=artifact_id, is_deleted=False).first()
    if artifact is None:
        raise NotFound(f"There is no artifact '{artifact_id}'.")
    return artifact


def protected_names(run: Run, boundary: Boundary) -> list[str]:
    return boundary.policy.protected_names(is_own_workspace=run.has_own_workspace)


def protected_in(run: Run, boundary: Boundary) -> list[str]:
    paths = protected_paths(run.repositories, protected_names(run, boundary))
    # The Agents SDK writes a skill there when the agent wants it. Such a folder holds nothing that the run was given.
    if run.may_load_skills and run.has_own_workspace and SKILLS_FOLDER not in boundary.policy.protected_paths:
        paths.remove(SKILLS_FOLDER)
    return paths
