"""Environments that are saved for many runs."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.core.errors import Forbidden, NotFound
from apps.environments import manifest
from apps.environments.additions import merge_additions
from apps.environments.manifest import NewEnvironment
from apps.environments.models import Template
from apps.policy.network import RunNetwork
from apps.project_settings.residency import require_may_store
from apps.sealing import blobs
from apps.sealing.owners import under_new_key

# The fields of a NewEnvironment that a caller gave, by name.
GivenFields = dict[str, Any]
ONLY_OWNER_MAY_CHANGE = "Only the member who made a template, or an admin, can change it."


def visible_templates(access: Access) -> QuerySet[Template]:
    return Template.objects.filter(project_id__in=access.project_ids()).select_related("owner", "project")


def get_template(access: Access, template_id: str) -> Template:
    template = visible_templates(access).filter(id=template_id).first() if template_id.isidentifier() else None
    if template is None:
        raise NotFound(f"There is no template '{template_id}'.")
    return template


def may_change(access: Access, template: Template) -> bool:
    is_owner = template.owner_id == access.user.id
    return access.has(template.project_id, Role.MEMBER if is_owner else Role.ADMIN)


def based_on(template: Template | None, given: GivenFields) -> NewEnvironment:
    """Return a run's environment: the template's, with the given fields in place of its own.

    Variables are merged instead, and the network can only be narrowed.
    """
    if template is None:
        return NewEnvironment(**given)
    base = NewEnvironment.from_stored(template.environment)
    variables = base.variables | given.get("variables", {})
    new = replace(base, **given)
    new = replace(new, variables=variables, template_id=template.id, is_network_set=True)
    require_network_within(template, new.network)
    return new


def require_network_within(template: Template, network: RunNetwork) -> None:
    base = template.environment
    if base.is_network_set and not network.is_within(base.network):
        problem = f"This network would widen the template's, which is {base.network}. A run can only narrow it."
        raise Forbidden(problem, param="environment.network")


def create_template(*, access: Access, project_id: str, name: str | None, new: NewEnvironment) -> Template:
    access.require(project_id, Role.MEMBER)
    require_may_store(project_id)
    new = manifest.checked(new, project_id)
    template = Template(project_id=project_id, owner=access.user)
    with under_new_key(template.id):
        environment = manifest.store(replace(new, template_id=None), template.id)
        template.name = name
        template.environment = environment
        template.save(force_insert=True)
        _audit("template.created", access, template)
    return template


@transaction.atomic
def update_template(
    *,
    access: Access,
    template_id: str,
    given: GivenFields,
    added: GivenFields | None = None,
    removed_ids: Collection[str] = (),
    **renaming: str | None,
) -> Template:
    """Change a template. A `name`, which may be None, renames it.

    Each field in `given` replaces all that the template has of that kind. `added` and `removed_ids` leave the
    template's other files alone.
    """
    template = _lock_for_change(access, template_id)
    require_may_store(template.project_id)
    before = template.environment
    kept = {
        "files": [each for each in before.files if each.id not in removed_ids],
        "archives": [each for each in before.archives if each.id not in removed_ids],
    }
    base = NewEnvironment.from_stored(before.model_copy(update=kept))
    if "network" in given:
        base = replace(base, is_network_set=True)
    changes = merge_additions(base, added or {}) | given
    new = manifest.checked(replace(base, **changes), template.project_id)
    template.environment = manifest.store(new, template.id)
    template.updated_at = timezone.now()
    template.name = renaming.get("name", template.name)
    template.save()
    for file in (*before.files, *before.archives):
        blobs.delete(file.id)
    _audit("template.updated", access, template)
    return template


@transaction.atomic
def delete_template(*, access: Access, template_id: str) -> None:
    template = _lock_for_change(access, template_id)
    _audit("template.deleted", access, template)
    template.erase()


def _lock_for_change(access: Access, template_id: str) -> Template:
    if not may_change(access, get_template(access, template_id)):
        raise Forbidden(ONLY_OWNER_MAY_CHANGE)
    Template.objects.select_for_update().filter(id=template_id).first()
    return get_template(access, template_id)  # it may have changed while we waited for the lock


def _audit(action: str, access: Access, template: Template) -> None:
    environment = template.environment
    network = environment.network.model_dump() if environment.is_network_set else None
    audit.record(action, actor=access.user, project_id=template.project_id, subject_id=template.id, network=network)
