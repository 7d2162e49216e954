from django.db import transaction

from apps.accounts.models import Project
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.policy.document import Policy
from apps.policy.models import PolicyVersion


def current_policy(project_id: str) -> tuple[int, Policy]:
    """The version number and the document. Version 0 is the default policy."""
    versions = PolicyVersion.objects.filter(project_id=project_id).order_by("-number")
    number, document = versions.values_list("number", "document").first() or (0, {})
    return number, Policy.model_validate(document)


@transaction.atomic
def save_policy(*, project: Project, policy: Policy, actor: Actor) -> None:
    Project.objects.select_for_update(no_key=True).get(id=project.id)
    number = current_policy(project.id)[0] + 1
    document = policy.model_dump(mode="json")
    PolicyVersion.objects.create(project=project, number=number, document=document)
    audit.record("policy.saved", actor=actor, project_id=project.id, version=number, policy=document)
