"""Who owns what in a project, beside the control as it stands and the evidence that it is used."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.access import people_with
from apps.accounts.models import Membership, Project, Role
from apps.audit.models import Entry
from apps.backends.models import Waiver
from apps.backends.selectors import backends_of
from apps.budgets.limits import Limits
from apps.compliance.documents import Owners, Retention
from apps.compliance.models import Hold
from apps.core.ids import first_id_at
from apps.operations.alerts import open_alerts
from apps.policy.rules import compile_rules
from apps.policy.versions import current_policy
from apps.vault.models import Credential

EVIDENCE_DAYS = 90
# The role that each duty takes, and the audit entries that show it at work
DUTIES = {
    "starting_runs": (None, "run.created"),
    "tools": (Role.ADMIN, "action."),
    "approvals": (Role.REVIEWER, "approval."),
    "network_and_secrets": (Role.ADMIN, "credential."),
    "isolation": (Role.ADMIN, "tool_call.started"),
    "outputs_and_retention": (Role.COMPLIANCE, "erasure."),
    "stuck_runs": (Role.OPERATOR, "run.stop"),
    "restoring_files": (None, "workspace."),
    "policy_changes": (Role.ADMIN, "policy."),
}


@dataclass(frozen=True)
class Row:
    duty: str
    title: str
    owner: str
    flag: str
    control: str
    evidence_filter: str
    latest: Entry | None


@dataclass(frozen=True)
class Worksheet:
    rows: list[Row]

    @property
    def flags(self) -> list[str]:
        owners = {row.owner for row in self.rows}
        alone = [f"{min(owners)} owns every row, so nobody checks their work."] * (
            len(owners) == 1 and "" not in owners
        )
        unowned = ", ".join(row.title.lower() for row in self.rows if not row.owner)
        others = [f"{row.title}: {row.flag}" for row in self.rows if row.owner and row.flag]
        return [*alone, *[f"Nobody owns: {unowned}."] * bool(unowned), *others]


def members_of(project: Project) -> dict[str, list[str]]:
    """People's roles, by their names."""
    found = Membership.objects.filter(project=project, user__is_active=True, user__is_service=False)
    return dict(found.order_by("user__username").values_list("user__username", "roles"))


def worksheet_of(project: Project) -> Worksheet:
    owners, members, rows = Owners.of(project.id), members_of(project), []
    since = first_id_at(Entry.id_prefix, timezone.now() - timedelta(days=EVIDENCE_DAYS))
    recent = Entry.objects.filter(project_id=project.id, id__gt=since).order_by("-id")
    controls = _controls(project, recent)
    for duty, (role, actions) in DUTIES.items():
        owner, title = getattr(owners, duty), Owners.model_fields[duty].title or duty
        latest = recent.filter(action__startswith=actions).first()
        rows.append(Row(duty, title, owner, _flag(owner, role, members), controls[duty], actions, latest))
    return Worksheet(rows)


def _flag(owner: str, role: Role | None, members: dict[str, list[str]]) -> str:
    if not owner:
        return "no owner."
    if owner not in members:
        return f"{owner} is no longer in the project."
    return f"{owner} lacks the role {role}." if role and {role, Role.ADMIN}.isdisjoint(members[owner]) else ""


def _controls(project: Project, recent: QuerySet[Entry]) -> dict[str, str]:
    (version, policy), limits = current_policy(project.id), Limits.of(project.id)
    network = policy.network
    starters = project.memberships.filter(roles__overlap=[Role.MEMBER, Role.ADMIN], user__is_active=True).count()
    reviewers, operators = (people_with(role, project.id).count() for role in (Role.REVIEWER, Role.OPERATOR))
    backends = ", ".join(name for name, each in backends_of(project.id).items() if each.is_on)
    waivers = Waiver.objects.filter(project=project).count()
    rule_count = len(compile_rules(policy.rules).prefixes)
    own_approvals = recent.filter(action="approval.approved", exception="self_approval.only_person").count()
    return {
        "starting_runs": f"Accounts that may: {starters}. Runs at once: {limits.concurrent_runs or 'no limit'}.",
        "tools": f"Approval policy: {policy.approval_policy}. Command rules: {rule_count}.",
        "approvals": (
            f"Approvals needed: {policy.approvals_required}. Reviewers: {reviewers}. "
            f"Auto-review: {policy.auto_review}. "
            f"Approved by the run's own owner in {EVIDENCE_DAYS} days: {own_approvals}."
        ),
        "network_and_secrets": (
            f"Allowed hosts: {len(network.allow)}. Denied: {len(network.deny)}. Any other: {network.unlisted}. "
            f"Credentials: {Credential.objects.filter(vault__project=project).count()}."
        ),
        "isolation": (
            f"Backends: {backends}. Waivers: {waivers}. Mode: {policy.sandbox_mode}. "
            f"Mountable folders: {project.folder_roots.count()}."
        ),
        "outputs_and_retention": (
            f"Artifact review: {'on' if policy.artifact_review else 'off'}. "
            f"A run is kept: {Retention.of(project.id).spoken.lower()}. "
            f"Holds: {Hold.objects.filter(run__project=project).count()}."
        ),
        "stuck_runs": f"Operators: {operators}. Open alerts: {open_alerts().filter(project=project).count()}.",
        "restoring_files": f"Workspaces by default: {limits.persistence}. A run's owner restores from its snapshots.",
        "policy_changes": (
            f"Policy version: {version}. A second admin must approve: {'yes' if policy.require_second_admin else 'no'}."
        ),
    }
