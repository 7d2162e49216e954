"""A project's ownership worksheet.

It has a row for each duty, such as approvals or isolation. A row names the duty's owner, sums up the settings that
control it, and shows its latest audit entry as evidence. A flag is a warning about who owns what.
"""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.access import people_with
from apps.accounts.models import Membership, Project, Role
from apps.approvals.eligibility import AS_ONLY_PERSON, BY_POLICY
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

APPROVING_ACTIONS = ("approval.approved", "approval.partly_approved")
EVIDENCE_DAYS = 90
# For each duty: the role that its owner needs, and the prefix of the audit actions that are its evidence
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
        flags = []
        owners = {row.owner for row in self.rows}
        if len(owners) == 1 and "" not in owners:
            [only_owner] = owners
            flags.append(f"{only_owner} owns every row, so nobody checks their work.")
        if unowned := [row.title.lower() for row in self.rows if not row.owner]:
            flags.append(f"Nobody owns: {', '.join(unowned)}.")
        flags += [f"{row.title}: {row.flag}" for row in self.rows if row.owner and row.flag]
        return flags


def members_of(project: Project) -> dict[str, list[str]]:
    """Return the roles of the project's active people, by username."""
    memberships = Membership.objects.filter(project=project, user__is_active=True, user__is_service=False)
    return dict(memberships.order_by("user__username").values_list("user__username", "roles"))


def worksheet_of(project: Project) -> Worksheet:
    owners = Owners.of(project.id)
    members = members_of(project)
    first_id = first_id_at(Entry.id_prefix, timezone.now() - timedelta(days=EVIDENCE_DAYS))
    recent_entries = Entry.objects.filter(project_id=project.id, id__gt=first_id).order_by("-id")
    controls = _describe_controls(project, recent_entries)
    rows = []
    for duty, (role, action_prefix) in DUTIES.items():
        owner = owners.of_duty(duty)
        row = Row(
            duty=duty,
            title=Owners.model_fields[duty].title or duty,
            owner=owner,
            flag=_flag(owner, role, members),
            control=controls[duty],
            evidence_filter=action_prefix,
            latest=recent_entries.filter(action__startswith=action_prefix).first(),
        )
        rows.append(row)
    return Worksheet(rows)


def _flag(owner: str, role: Role | None, members: dict[str, list[str]]) -> str:
    if not owner:
        return "no owner."
    if owner not in members:
        return f"{owner} is no longer in the project."
    roles = members[owner]
    if role and role not in roles and Role.ADMIN not in roles:
        return f"{owner} lacks the role {role}."
    return ""


def _describe_controls(project: Project, recent_entries: QuerySet[Entry]) -> dict[str, str]:
    """Return a summary of the settings behind each duty."""
    version, policy = current_policy(project.id)
    limits = Limits.of(project.id)
    network = policy.network
    starters = project.memberships.filter(roles__overlap=[Role.MEMBER, Role.ADMIN], user__is_active=True).count()
    reviewers = people_with(Role.REVIEWER, project.id).count()
    operators = people_with(Role.OPERATOR, project.id).count()
    backends = ", ".join(name for name, backend in backends_of(project.id).items() if backend.is_on)
    waivers = Waiver.objects.filter(project=project).count()
    rule_count = len(compile_rules(policy.rules).prefixes)
    own_approvals = recent_entries.filter(
        action__in=APPROVING_ACTIONS, exception__in=(AS_ONLY_PERSON, BY_POLICY)
    ).count()
    credentials = Credential.objects.filter(vault__project=project).count()
    folders = project.folder_roots.count()
    retention = Retention.of(project.id).in_words.lower()
    holds = Hold.objects.filter(run__project=project).count()
    alerts = open_alerts().filter(project=project).count()
    return {
        "starting_runs": f"Accounts that may: {starters}. Runs at once: {limits.concurrent_runs or 'no limit'}.",
        "tools": f"Approval policy: {policy.approval_policy}. Command rules: {rule_count}.",
        "approvals": (
            f"Approvals needed: {policy.approvals_required}. Reviewers: {reviewers}. "
            f"Auto-review: {policy.auto_review}. "
            f"A run's owner may decide: {', '.join(policy.owner_approves) or 'nothing'}. "
            f"Approved by the run's own owner in {EVIDENCE_DAYS} days: {own_approvals}."
        ),
        "network_and_secrets": (
            f"Allowed hosts: {len(network.allow)}. Denied: {len(network.deny)}. Any other: {network.unlisted}. "
            f"Credentials: {credentials}."
        ),
        "isolation": (
            f"Backends: {backends}. Waivers: {waivers}. Mode: {policy.sandbox_mode}. Mountable folders: {folders}."
        ),
        "outputs_and_retention": (
            f"Artifact review: {'on' if policy.artifact_review else 'off'}. A run is kept: {retention}. Holds: {holds}."
        ),
        "stuck_runs": f"Operators: {operators}. Open alerts: {alerts}.",
        "restoring_files": f"Workspaces by default: {limits.persistence}. A run's owner restores from its snapshots.",
        "policy_changes": (
            f"Policy version: {version}. A second admin must approve: {'yes' if policy.require_second_admin else 'no'}."
        ),
    }
