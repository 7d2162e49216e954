"""What the parts of a run's page around its transcript show: the header, the banner and the facts."""

from typing import Any

from django.conf import settings
from django.utils.functional import SimpleLazyObject

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals import ports
from apps.approvals.models import ApprovalStatus
from apps.backends.catalog import KINDS, Control
from apps.budgets.limits import Limits
from apps.exports.artifacts import review_states
from apps.insights.costs import cost_of_run
from apps.lifecycle.executors.credentials import has_credential
from apps.lifecycle.expiry import deadlines_of
from apps.lifecycle.placement import host_of
from apps.llm.errors import BLOCKED_CODES
from apps.operations.alerts import stuck_reason
from apps.policy.actions import Action
from apps.previews.links import link_for
from apps.pull_requests.models import Stage
from apps.pull_requests.selectors import targets_of, worth_showing
from apps.pull_requests.stages import is_able_to_send
from apps.runs.models import Run, RunState, ToolCall
from apps.runs.selectors import artifacts_of, boundary_of, is_owner, may_delete, protected_names
from apps.vault.models import Vault

SHOWN_PREVIEWS = ("pending", "open")


def run_context(access: Access, run: Run) -> dict[str, Any]:
    artifacts = list(artifacts_of(run.id).order_by("id"))
    latest_by_path = {artifact.path: artifact for artifact in artifacts}
    reviews = review_states(run, artifacts)
    boundary = boundary_of(run)
    backend = KINDS[run.backend]
    pending_approvals = run.approval_set.filter(status=ApprovalStatus.PENDING)
    is_operator = access.has(run.project_id, Role.OPERATOR)
    pull_requests = worth_showing(run)
    has_forge = bool(targets_of(run))
    return {
        "run": run,
        "boundary": boundary,
        "backend": backend,
        "waivers": [(each, Control(each["control"]).label, backend.note_on(each["control"])) for each in run.waivers],
        "has_executor_credential": run.is_self_hosted and has_credential(run.id),
        "protected_names": protected_names(run, boundary),
        "vaults": Vault.objects.filter(id__in=run.vault_ids).order_by("id"),
        "limits": {
            "processes": settings.SANDBOX_PROCESSES,
            "seconds": settings.COMMAND_SECONDS,
            "remote_seconds": settings.REMOTE_SECONDS,
        },
        "artifacts": [(each, latest_by_path[each.path] is each, reviews[each.id]) for each in artifacts],
        "previews": [(each, link_for(access, each)) for each in ports.previews_of(run) if each.state in SHOWN_PREVIEWS],
        "may_close_ports": ports.may_close(access, run),
        "pull_requests": pull_requests,
        "has_opened_pull_request": any(each.stage == Stage.OPEN for each, _ in pull_requests),
        "has_forge": has_forge,
        "can_open_pull_request": is_owner(access, run) and has_forge and is_able_to_send(run),
        "pending_item_id": pending_approvals.values_list("item_id", flat=True).first(),
        "stuck_reason": stuck_reason(run),
        "at_once": _reached_limit_on_runs(run),
        "plan": SimpleLazyObject(lambda: _latest_plan(run)),  # most of a run's tabs don't show it
        "may_retry": run.trouble not in BLOCKED_CODES,
        "deadlines": deadlines_of(run),
        "cost": cost_of_run(run),
        "spend_limit_usd": None if run.spend_limit_cents is None else run.spend_limit_cents / 100,
        "host": host_of(run) if run.host_id and is_operator else None,
        "is_owner": is_owner(access, run),
        "is_operator": is_operator,
        "may_delete": may_delete(access, run),
        "reads_audit": access.has(run.project_id, Role.COMPLIANCE),
    }


def _latest_plan(run: Run) -> Action | None:
    call = ToolCall.objects.filter(run=run, id=run.plan_call_id).first() if run.plan_call_id else None
    return call.action if call else None


def _reached_limit_on_runs(run: Run) -> int | None:
    """Return the project's limit on runs at once, if that is what keeps this run in the queue."""
    if run.state != RunState.QUEUED:
        return None
    limit = Limits.of(run.project_id).concurrent_runs
    if not limit:
        return None
    running = Run.objects.filter(project_id=run.project_id, state=RunState.RUNNING).count()
    return limit if running >= limit else None
