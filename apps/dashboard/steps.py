"""A run's items, loaded with everything that the transcript shows of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils.safestring import SafeString

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals import ports
from apps.approvals.models import ApprovalStatus
from apps.approvals.selectors import with_decisions
from apps.backends.catalog import KINDS, Control
from apps.budgets.limits import Limits
from apps.core.text import decode
from apps.dashboard.ansi import html_lines, split_lines
from apps.dashboard.requests import Request, requests_for
from apps.exports.artifacts import review_states
from apps.insights.costs import cost_of_run
from apps.lifecycle.executors.credentials import has_credential
from apps.lifecycle.expiry import deadlines_of
from apps.lifecycle.placement import host_of
from apps.operations.alerts import stuck_reason
from apps.policy.document import PROTECTED_NAMES
from apps.previews.links import link_for
from apps.runs.models import Harness, Item, ItemKind, Run, RunState, ToolCall
from apps.runs.output import excerpts
from apps.runs.selectors import artifacts_of, boundary_of, is_owner, may_delete
from apps.vault.models import Vault

CALL_KINDS = (ItemKind.CALL, ItemKind.SETUP)
# Their content is shown on the call that they belong to.
UNSHOWN_KINDS = (ItemKind.APPROVAL_NOTICE, ItemKind.FUNCTION_RESULT)
UNFOLDED_LINES = 12
FOLDED_LINES = 300


@dataclass
class Step:
    summary_length: ClassVar[int] = 400

    item: Item
    call: ToolCall | None = None
    request: Request | None = None
    is_abridged: bool = False
    may_fork: bool = False
    folded: list[SafeString] = field(default_factory=list)
    lines: list[SafeString] = field(default_factory=list)

    @property
    def is_denied_by_review(self) -> bool:
        """The approval's outcome then says all that the call's note does."""
        return bool(self.request and self.request.approval.status != ApprovalStatus.APPROVED)


def shown_items(run: Run) -> QuerySet[Item]:
    return Item.objects.filter(run=run).exclude(kind__in=UNSHOWN_KINDS).select_related("call", "turn")


def steps_for(access: Access, run: Run, items: Sequence[Item]) -> list[Step]:
    steps = [Step(item, item.call if item.kind in CALL_KINDS else None) for item in items]
    calls = [step.call for step in steps if step.call]
    of_calls = Q(id__in=[call.approval_id for call in calls])
    standalone = Q(item_id__in=[item.id for item in items if item.kind == ItemKind.REQUEST])
    approvals = list(with_decisions(run.approval_set.filter(of_calls | standalone)))
    requests = {
        request.approval.item_id: request
        for request in requests_for(access, approvals, with_evidence=[each for each in approvals if each.is_pending])
    }
    outputs, has_snapshots = excerpts(calls), run.is_resumable and not (run.has_direct_folder or run.is_expired)
    may_fork = (
        is_owner(access, run)
        and not run.is_tour
        and run.harness != Harness.CLIENT
        and (has_snapshots or not run.has_sandbox)
    )
    for step in steps:
        step.may_fork = may_fork
        step.request = requests.get(step.item.id)
        if step.call:
            lines = split_lines(decode(outputs[step.call.id]))
            rendered = html_lines(lines[-FOLDED_LINES:])
            step.is_abridged = len(lines) > FOLDED_LINES or len(outputs[step.call.id]) < step.call.output_bytes
            fold = len(rendered) - UNFOLDED_LINES if len(rendered) > UNFOLDED_LINES + 4 else 0
            step.folded, step.lines = rendered[:fold], rendered[fold:]
    return steps


def run_context(access: Access, run: Run) -> dict[str, Any]:
    """For the parts of a run's page around the transcript."""
    artifacts = list(artifacts_of(run.id).order_by("id"))
    latest = {artifact.path: artifact for artifact in artifacts}
    reviews, boundary = review_states(run, artifacts), boundary_of(run)
    return {
        "run": run,
        "boundary": boundary,
        "backend": (kind := KINDS[run.backend]),
        "waivers": [(each, Control(each["control"]).label, kind.note_on(each["control"])) for each in run.waivers],
        "has_executor_credential": run.is_self_hosted and has_credential(run.id),
        "protected_names": [*PROTECTED_NAMES, *boundary.policy.protected_paths],
        "vaults": Vault.objects.filter(id__in=run.vault_ids).order_by("id"),
        "limits": {
            "processes": settings.SANDBOX_PROCESSES,
            "seconds": settings.COMMAND_SECONDS,
            "remote_seconds": settings.REMOTE_SECONDS,
        },
        "artifacts": [(artifact, latest[artifact.path] is artifact, reviews[artifact.id]) for artifact in artifacts],
        "previews": [
            (each, link_for(access, each)) for each in ports.previews_of(run) if each.state in ("pending", "open")
        ],
        "may_close_ports": ports.may_close(access, run),
        "pending_item_id": run.approval_set.filter(status=ApprovalStatus.PENDING)
        .values_list("item_id", flat=True)
        .first(),
        "stuck_reason": stuck_reason(run),
        "at_once": _reached_limit_on_runs(run),
        "deadlines": deadlines_of(run),
        "cost": cost_of_run(run),
        "spend_limit_usd": run.spend_limit_cents and run.spend_limit_cents / 100,
        "host": host_of(run) if run.host_id and access.has(run.project_id, Role.OPERATOR) else None,
        "is_owner": is_owner(access, run),
        "is_operator": access.has(run.project_id, Role.OPERATOR),
        "may_delete": may_delete(access, run),
        "reads_audit": access.has(run.project_id, Role.COMPLIANCE),
    }


def _reached_limit_on_runs(run: Run) -> int | None:
    """The project's limit on runs at once, if that is what keeps this run in the queue."""
    if run.state != RunState.QUEUED or not (most := Limits.of(run.project_id).concurrent_runs):
        return None
    return most if Run.objects.filter(project_id=run.project_id, state=RunState.RUNNING).count() >= most else None
