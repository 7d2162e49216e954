"""Agents that are saved for many runs. A run takes a copy."""

from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.core.errors import Forbidden, NotFound
from apps.project_settings.residency import require_may_store
from apps.runs.models import SavedAgent
from apps.sealing.owners import under_new_key

Fields = dict[str, Any]


def visible_agents(access: Access) -> QuerySet[SavedAgent]:
    return SavedAgent.objects.filter(project_id__in=access.project_ids())


def get_agent(access: Access, agent_id: str) -> SavedAgent:
    if agent_id.isidentifier() and (agent := visible_agents(access).filter(id=agent_id).first()):
        return agent
    raise NotFound(f"There is no saved agent '{agent_id}'.")


def save_agent(*, access: Access, project_id: str, fields: Fields) -> SavedAgent:
    access.require(project_id, Role.MEMBER)
    require_may_store(project_id)
    agent = SavedAgent(project_id=project_id, owner=access.user)
    with under_new_key(agent.id):
        agent.fields = fields
        agent.save(force_insert=True)
        _audit("agent.saved", access, agent)
    return agent


@transaction.atomic
def update_agent(*, access: Access, agent_id: str, change: Callable[[Fields], Fields]) -> SavedAgent:
    agent = _locked(access, agent_id)
    require_may_store(agent.project_id)
    agent.fields = change(agent.fields)
    agent.updated_at = timezone.now()
    agent.save()
    _audit("agent.updated", access, agent)
    return agent


@transaction.atomic
def delete_agent(*, access: Access, agent_id: str) -> None:
    agent = _locked(access, agent_id)
    _audit("agent.deleted", access, agent)
    agent.erase()


def _locked(access: Access, agent_id: str) -> SavedAgent:
    agent = get_agent(access, agent_id)
    if not access.has(agent.project_id, Role.MEMBER if agent.owner_id == access.user.id else Role.ADMIN):
        raise Forbidden("Only the member who saved an agent, or an admin, can change it.")
    SavedAgent.objects.select_for_update().filter(id=agent_id).first()
    return get_agent(access, agent_id)


def _audit(action: str, access: Access, agent: SavedAgent) -> None:
    audit.record(action, actor=access.user, project_id=agent.project_id, subject_id=agent.id)
