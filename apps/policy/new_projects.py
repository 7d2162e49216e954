"""Making a project together with its first policy.

What a new project starts with is not the policy's defaults. Those hold wherever a key is missing, so widening one would
widen every project that exists already.
"""

from django.db import transaction

from apps.accounts.members import create_project
from apps.accounts.models import Project
from apps.audit.log import SYSTEM, Actor
from apps.core.errors import Conflict
from apps.policy.document import NetworkPolicy, Policy
from apps.policy.versions import save_policy

FIRST_POLICY = Policy(git_writes="free", network=NetworkPolicy(registries=True))


@transaction.atomic
def create_with_first_policy(*, slug: str, actor: Actor) -> Project:
    project = create_project(slug=slug, actor=actor)
    save_policy(project=project, policy=FIRST_POLICY, actor=actor)
    return project


def ensure_project(slug: str) -> Project:
    if project := Project.objects.filter(slug=slug).first():
        return project
    try:
        return create_with_first_policy(slug=slug, actor=SYSTEM)
    except Conflict:  # another process has just made it
        return Project.objects.get(slug=slug)
