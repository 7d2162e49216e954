"""`/v1/agents`: saved agents."""

import json

from django.urls import register_converter
from django.urls.converters import StringConverter
from ninja import Query, Router

from apps.accounts.access import Access
from apps.accounts.tokens import TokenRequest
from apps.agents_api import bodies, conversions, default_environment, resources
from apps.agents_api.listing import OrderedQuery
from apps.agents_api.resources import Json
from apps.core.api import refuse_other_filters
from apps.core.errors import BadRequest
from apps.lifecycle.inputs import check_tools
from apps.runs import saved_agents
from apps.runs.content import McpServer
from apps.runs.models import SavedAgent

router = Router()


class _AgentId(StringConverter):
    regex = "agent_[^/]*"  # so that /agents/automations and the like are not taken for an agent's id


register_converter(_AgentId, "saved_agent")
AGENT = "/agents/{saved_agent:agent_id}"


@router.post("/agents")
def create_agent(request: TokenRequest, body: bodies.SavedFields) -> Json:
    access = request.auth
    fields = _validated_fields(access, json.loads(request.body))
    saved = saved_agents.save_agent(access=access, project_id=access.project_ids()[0], fields=fields)
    return _agent_resource(saved)


@router.get("/agents")
def list_agents(request: TokenRequest, query: Query[OrderedQuery]) -> Json:
    refuse_other_filters(request.GET, "order")
    return query.listing(saved_agents.visible_agents(request.auth), _agent_resource)


@router.get(AGENT)
def retrieve_agent(request: TokenRequest, agent_id: str) -> Json:
    return _agent_resource(saved_agents.get_agent(request.auth, agent_id))


@router.post(AGENT)
def update_agent(request: TokenRequest, agent_id: str, body: bodies.SavedFields) -> Json:
    def change(before: Json) -> Json:
        fields = default_environment.after_update(before, json.loads(request.body))
        return _validated_fields(request.auth, fields)

    return _agent_resource(saved_agents.update_agent(access=request.auth, agent_id=agent_id, change=change))


@router.delete(AGENT)
def delete_agent(request: TokenRequest, agent_id: str) -> Json:
    saved_agents.delete_agent(access=request.auth, agent_id=agent_id)
    return {"id": agent_id, "object": "agent.deleted", "deleted": True}


def _validated_fields(access: Access, fields: Json) -> Json:
    """Return the fields as they are, or raise if they hold a secret or no session could start from them."""
    saved = bodies.SavedFields.model_validate(fields)
    agent = conversions.agent_of(saved)
    check_tools(agent, has_sandbox=True)
    if any(_may_hold_secrets(server) for server in agent.servers):
        problem = "The whole project can read a saved agent, so it takes no authorization or env. Use a vault."
        raise BadRequest(problem, param="tools")
    if saved.default_environment:
        conversions.environment_of(access, saved.default_environment, bodies.Options())  # only for its checks
    return fields


def _may_hold_secrets(server: McpServer) -> bool:
    has_authorization = any(name.lower() == "authorization" for name in server.headers)
    return has_authorization or bool(server.variables)


def _agent_resource(row: SavedAgent) -> Json:
    saved = bodies.SavedFields.model_validate(row.fields)
    return {
        "id": row.id,
        "object": "agent",
        "created_at": resources.unix_seconds(row.created_at),
        "updated_at": resources.unix_seconds(row.updated_at),
        "metadata": saved.metadata or {},
        "default_environment": default_environment.as_shown(saved.default_environment),
        **resources.agent_fields(conversions.agent_of(saved), with_headers=True),
    }
