"""Reading and saving the numbered versions of a project's policy."""

from django.db import transaction

from apps.accounts.models import Project
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.core.errors import BadRequest, Conflict, NotFound
from apps.core.hints import Hint, send_hint
from apps.core.prepared import Prepared, Slot
from apps.policy.document import HostNote, Policy
from apps.policy.models import PolicyVersion, ProposalStatus
from apps.policy.rules import BadRules, compile_rules

_latest_version = Prepared(
    lambda: (
        PolicyVersion.objects.filter(project_id=Slot("id")).order_by("-number").values_list("number", "document")[:1]
    )
)


def current_policy(project_id: str) -> tuple[int, Policy]:
    """Return the version number and the document. Version 0 is the default policy."""
    number, document = _latest_version.first(id=project_id) or (0, {})
    return number, Policy.model_validate(document)


def policy_version(project_id: str, number: int) -> PolicyVersion:
    version = PolicyVersion.objects.filter(project_id=project_id, number=number).first()
    if version:
        return version
    if number == 0:
        return PolicyVersion(project_id=project_id, number=0, document={})
    raise NotFound(f"The policy has no version {number}.")


def check_rules(policy: Policy) -> None:
    try:
        compile_rules(policy.rules)
    except BadRules as error:
        separator = "," if error.line else ":"
        raise BadRequest(f"Invalid rules{separator} {error}", param="rules") from error


def save_policy(*, project: Project, policy: Policy, actor: Actor, based_on: int | None = None) -> tuple[int, Policy]:
    """Add a version, and return its number and the policy as it was saved."""
    check_rules(policy)
    with transaction.atomic():
        lock_policy(project)
        latest, before = current_policy(project.id)
        require_latest(based_on, latest)
        number = latest + 1
        policy = policy.model_copy(update={"host_notes": _signed_notes(policy, before, actor)})
        document = policy.model_dump(mode="json")
        PolicyVersion.objects.create(project=project, number=number, document=document, author=actor.username)
        audit.record("policy.saved", actor=actor, project_id=project.id, version=number, policy=document)
        project.proposals.filter(status=ProposalStatus.PENDING).update(status=ProposalStatus.STALE)
        send_hint(Hint.PROJECT_CHANGED, project.id)
    return number, policy


def lock_policy(project: Project) -> None:
    """Keep others from changing the project's policy or proposals until the transaction ends."""
    Project.objects.select_for_update(no_key=True).get(id=project.id)


def require_latest(based_on: int | None, latest: int) -> None:
    """Refuse to overwrite a version that the author of a change hasn't seen, if they said which they saw."""
    if based_on not in (None, latest):
        raise Conflict(f"The policy was changed meanwhile, and is now at version {latest}.")


def _signed_notes(policy: Policy, before: Policy, actor: Actor) -> dict[str, HostNote]:
    """Return a note for each allowed host.

    Its `who` is never the caller's to say: it is whoever added the host, or last changed its reason.
    """
    notes = {}
    for entry in policy.network.allow:
        old = before.host_notes.get(entry)
        wanted = policy.host_notes.get(entry) or old or HostNote()
        if old and old.why == wanted.why:
            notes[entry] = old
        else:
            notes[entry] = HostNote(why=wanted.why, who=actor.username)
    return notes
