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

_latest = Prepared(
    lambda: (
        PolicyVersion.objects.filter(project_id=Slot("id")).order_by("-number").values_list("number", "document")[:1]
    )
)


def current_policy(project_id: str) -> tuple[int, Policy]:
    """The version number and the document. Version 0 is the default policy."""
    number, document = _latest.first(id=project_id) or (0, {})
    return number, Policy.model_validate(document)


def policy_version(project_id: str, number: int) -> PolicyVersion:
    version = PolicyVersion.objects.filter(project_id=project_id, number=number).first()
    if version is None and number:
        raise NotFound(f"The policy has no version {number}.")
    return version or PolicyVersion(project_id=project_id, number=0, document={})


def check_rules(policy: Policy) -> None:
    try:
        compile_rules(policy.rules)
    except BadRules as error:
        raise BadRequest(f"Invalid rules{',' if error.line else ':'} {error}", param="rules") from error


def save_policy(*, project: Project, policy: Policy, actor: Actor, based_on: int | None = None) -> tuple[int, Policy]:
    """With `based_on`, it refuses to overwrite a version that its author hasn't seen."""
    check_rules(policy)
    with transaction.atomic():
        Project.objects.select_for_update(no_key=True).get(id=project.id)
        latest, before = current_policy(project.id)
        if based_on not in (None, latest):
            raise Conflict(f"The policy was changed meanwhile, and is now at version {latest}.")
        policy = policy.model_copy(update={"host_notes": _signed_notes(policy, before, actor)})
        document = policy.model_dump(mode="json")
        PolicyVersion.objects.create(project=project, number=latest + 1, document=document, author=actor.username)
        audit.record("policy.saved", actor=actor, project_id=project.id, version=latest + 1, policy=document)
        project.proposals.filter(status=ProposalStatus.PENDING).update(status=ProposalStatus.STALE)
        send_hint(Hint.PROJECT_CHANGED, project.id)
    return latest + 1, policy


def _signed_notes(policy: Policy, before: Policy, actor: Actor) -> dict[str, HostNote]:
    """`who` is never the caller's to say: it is whoever added the host, or last changed its reason."""
    notes = {}
    for entry in policy.network.allow:
        old = before.host_notes.get(entry)
        why = (policy.host_notes.get(entry) or old or HostNote()).why
        notes[entry] = old if old and old.why == why else HostNote(why=why, who=actor.username)
    return notes
