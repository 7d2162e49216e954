"""`/v1`: OpenAI's Agents API, assembled from one router for each kind of resource."""

from apps.accounts.tokens import BearerToken
from apps.agents_api import agent_routes, environment_routes, file_routes, session_routes, vault_routes, webhook_routes
from apps.core.api import make_api

api = make_api(auth=BearerToken(), urls_namespace="agents_api", openapi_url=None)
for routes in (session_routes, environment_routes, file_routes, vault_routes, webhook_routes, agent_routes):
    api.add_router("", routes.router)
