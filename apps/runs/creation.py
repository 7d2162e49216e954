"""Starting a run, from the API or a page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from apps.accounts.access import Access
from apps.budgets.limits import ContainerSize, Limits, Persistence
from apps.core.errors import Forbidden
from apps.core.hints import Hint, send_hint
from apps.environments import manifest
from apps.environments.config_types import EnvironmentConfig
from apps.environments.manifest import NewEnvironment as NewEnvironment
from apps.policy.document import ApprovalPolicy, Policy, SandboxMode
from apps.policy.versions import current_policy
from apps.runs import allowances
from apps.runs.content import AgentConfig, Part
from apps.runs.halts import require_not_halted
from apps.runs.models import EnvironmentState, EventKind, Harness, LinkState, Run
from apps.runs.turns import activate, add_message
from apps.runs.writer import RunWriter
from apps.sealing.owners import under_new_key
from apps.vault.selectors import check_attachment


@dataclass(frozen=True)
class NewRun:
    agent: AgentConfig
    environment: NewEnvironment | None
    messages: Sequence[list[Part]] = ()
    metadata: dict[str, str] = field(default_factory=dict)
    title: str = ""
    sandbox_mode: SandboxMode | None = None
    approval_policy: ApprovalPolicy | None = None
    is_tour: bool = False
    vault_ids: Sequence[str] = ()
    auto_review: bool = False
    container_size: ContainerSize | None = None
    persistence: Persistence | None = None
    spend_limit_cents: int | None = None
    expiry_minutes: int | None = None
    harness: Harness = Harness.SANDGATE
    saved_agent_id: str = ""
    backend: str = ""
    image: str = ""
    workspace_directory: str = ""  # on an executor's machine
    # `apps.backends.admission` fills these in.
    backend_options: dict[str, str] = field(default_factory=dict)
    waivers: list[dict[str, Any]] = field(default_factory=list)


def create_run(*, access: Access, project_id: str, new: NewRun) -> Run:
    """Call this through `apps.lifecycle.start`, which checks the role and the residency."""
    require_not_halted(project_id)
    version, policy = current_policy(project_id)
    limits = Limits.of(project_id)
    mode, approvals = _narrowed(policy, new)
    environment = manifest.checked(new.environment or NewEnvironment(), project_id)
    run = Run(
        project_id=project_id,
        owner=access.user,
        is_tour=new.is_tour,
        harness=new.harness,
        saved_agent_id=new.saved_agent_id,
        backend=new.backend,
        backend_options=new.backend_options,
        waivers=new.waivers,
        link_state=LinkState.PENDING if new.workspace_directory else "",
        sandbox_mode=mode,
        approval_policy=approvals,
        first_policy_version=version,
        policy_version=version,
        environment_state=EnvironmentState.PENDING if new.environment else EnvironmentState.NONE,
        container_size=allowances.container_size(limits, new.container_size),
        persistence=new.persistence or limits.persistence,
        spend_limit_cents=new.spend_limit_cents,
        expiry_minutes=new.expiry_minutes,
    )
    allowances.check_spend_limit(run, limits, new.agent.model)
    attach_vaults(access, run, environment, new.vault_ids)
    set_auto_review(run, policy, new.auto_review)
    with under_new_key(run.id):
        _store(run, new, manifest.store(environment, run.id))
    return run


def set_auto_review(run: Run, policy: Policy, wanted: bool) -> None:
    if wanted and policy.auto_review == "off":
        raise Forbidden("This project's policy doesn't allow auto-review.", param="review")
    run.auto_review = wanted


def attach_vaults(
    access: Access, run: Run, environment: NewEnvironment | EnvironmentConfig, vault_ids: Sequence[str]
) -> None:
    run.vault_ids = list(dict.fromkeys(vault_ids))
    has_domains = bool(environment.network.allowed_domains)
    check_attachment(
        access, run.project_id, run.vault_ids, variables=environment.variables, has_allowed_domains=has_domains
    )


def _store(run: Run, new: NewRun, environment: EnvironmentConfig) -> None:
    environment.workspace_directory = new.workspace_directory
    run.title = new.title
    run.metadata = new.metadata
    run.agent = new.agent
    run.environment = environment
    run.has_direct_folder = bool(environment.direct_sources)
    run.is_pinned = bool(environment.mounted)
    run.save(force_insert=True)
    writer = RunWriter(run)
    writer.emit(EventKind.RUN_CREATED)
    writer.audit(
        "run.created",
        actor=run.owner,
        harness=run.harness,
        backend=run.backend if run.has_sandbox else None,
        waivers=[each["id"] for each in run.waivers],
        servers=[[each.label, each.url or each.command] for each in new.agent.servers],
        mode=run.sandbox_mode,
        approval_policy=run.approval_policy,
        network=environment.network.model_dump(exclude_defaults=True),
        vault_ids=run.vault_ids,
        auto_review=run.auto_review,
        folders=[folder.model_dump() for folder in environment.folders],
    )
    for message in new.messages:
        add_message(writer, message)
    if run.has_sandbox and not run.is_active:
        activate(writer)
    writer.flush()
    send_hint(Hint.PROJECT_CHANGED, run.project_id)


def _narrowed(policy: Policy, new: NewRun) -> tuple[SandboxMode, ApprovalPolicy]:
    """Return the run's mode and approval policy, which may be stricter than the project's but never wider."""
    mode = new.sandbox_mode or policy.sandbox_mode
    approvals = new.approval_policy or policy.approval_policy
    if not mode.is_within(policy.sandbox_mode):
        raise _would_widen("sandbox_mode", mode, policy.sandbox_mode)
    if not approvals.is_within(policy.approval_policy):
        raise _would_widen("approval_policy", approvals, policy.approval_policy)
    return mode, approvals


def _would_widen(name: str, asked: str, allowed: str) -> Forbidden:
    message = f"The {name} '{asked}' would widen the project's, which is '{allowed}'. A run can only narrow it."
    return Forbidden(message, param=f"sandgate.{name}")
