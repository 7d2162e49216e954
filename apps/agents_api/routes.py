"""`/v1`: OpenAI's Agents API."""

from functools import partial
from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpResponse, HttpResponseBase
from ninja import Query

from apps.accounts.tokens import BearerToken, TokenRequest
from apps.agents_api import (
    agent_routes,
    bodies,
    environment_routes,
    file_routes,
    requests,
    resources,
    traces,
    vault_routes,
    webhook_routes,
)
from apps.agents_api.listing import OrderedQuery, as_list, metadata_filter
from apps.agents_api.resources import Json
from apps.agents_api.streams import Subscription, stream_response, subscription_for
from apps.compliance.erasure import delete_run
from apps.core.api import make_api
from apps.core.errors import BadRequest, NotFound
from apps.exports import artifacts
from apps.lifecycle.inputs import submit, update_run
from apps.lifecycle.start import start_run
from apps.runs.models import PAGE_ONLY_KINDS, Item, Run, Turn
from apps.runs.opening import open_run
from apps.runs.selectors import artifacts_of, get_artifact, visible_runs

api = make_api(auth=BearerToken(), urls_namespace="agents_api", openapi_url=None)
for routes in (environment_routes, file_routes, vault_routes, webhook_routes, agent_routes):
    api.add_router("", routes.router)
SESSIONS = "/agents/sessions"
SESSION = SESSIONS + "/{session_id}"


@api.post(SESSIONS)
def create_session(request: TokenRequest, body: bodies.NewSession) -> Any:
    access = request.auth
    run = start_run(access=access, project_id=access.project_ids()[0], new=requests.new_run(access, body))
    if body.stream:
        return stream_response(Subscription(run.id, access.user.id, after=0, ends_with_turn=True))
    return resources.session(run)


@api.get(SESSIONS)
def list_sessions(request: TokenRequest, query: Query[OrderedQuery], agent_id: str | None = None) -> Json:
    runs = visible_runs(request.auth)
    if agent_id:
        runs = runs.filter(Q(saved_agent_id=agent_id) | Q(id=agent_id.replace("agent_", "run_", 1)))
    return query.listing(runs, resources.session, keep=metadata_filter(request, "agent_id"))


@api.get(SESSION)
def retrieve_session(request: TokenRequest, session_id: str) -> Json:
    return resources.session(_run(request, session_id))


@api.post(SESSION)
def update_session(request: TokenRequest, session_id: str, body: bodies.SessionChanges) -> Json:
    metadata = (body.metadata or {}) if "metadata" in body.model_fields_set else None
    agent = requests.agent_changes(body.agent)
    vault_ids = (body.vault_ids or []) if "vault_ids" in body.model_fields_set else None
    run = update_run(
        access=request.auth,
        run_id=session_id,
        metadata=metadata,
        agent=agent,
        vault_ids=vault_ids,
        auto_review=body.review == "auto_review" if body.review else None,
        limits=requests.limit_changes(body),
    )
    return resources.session(run)


@api.delete(SESSION)
def delete_session(request: TokenRequest, session_id: str) -> Json:
    erasure, left = delete_run(access=request.auth, run_id=session_id)
    extra = {"workspace_removed": "workspace" not in left, "erasure_id": erasure.id, "unfinished_stores": left}
    return {"id": session_id, "object": "agent.session.deleted", "deleted": True, "sandgate": extra}


@api.get(SESSION + "/events")
def stream_events(request: TokenRequest, session_id: str) -> HttpResponse:
    run = _run(request, session_id)
    return stream_response(subscription_for(run, request.auth.user.id, request.headers.get("Last-Event-ID")))


@api.post(SESSION + "/events")
def send_events(request: TokenRequest, session_id: str, body: bodies.Events) -> HttpResponse:
    key = request.headers.get("Idempotency-Key", "")
    submit(access=request.auth, run_id=session_id, inputs=requests.inputs(body), idempotency_key=key)
    return HttpResponse(status=202)


@api.get(SESSION + "/turns")
def list_turns(request: TokenRequest, session_id: str, query: Query[OrderedQuery]) -> Json:
    run = _run(request, session_id)
    return query.listing(Turn.objects.filter(run=run), partial(resources.turn, run))


@api.get(SESSION + "/traces")
def list_traces(request: TokenRequest, session_id: str, query: Query[OrderedQuery]) -> Json:
    run = _run(request, session_id)
    return query.listing(Turn.objects.filter(run=run), partial(traces.of_turn, run))


@api.get(SESSION + "/turns/{turn_id}")
def retrieve_turn(request: TokenRequest, session_id: str, turn_id: str) -> Json:
    return resources.turn(run := _run(request, session_id), _turn(run, turn_id))


@api.get(SESSION + "/items")
def list_items(request: TokenRequest, session_id: str, query: Query[OrderedQuery]) -> Json:
    return _items(Item.objects.filter(run=_run(request, session_id)), query)


@api.get(SESSION + "/turns/{turn_id}/items")
def list_turn_items(request: TokenRequest, session_id: str, turn_id: str, query: Query[OrderedQuery]) -> Json:
    return _items(_turn(_run(request, session_id), turn_id).items.all(), query)


@api.get(SESSION + "/artifacts")
def list_artifacts(
    request: TokenRequest, session_id: str, query: Query[OrderedQuery], environment_id: str | None = None
) -> Json:
    run = _run(request, session_id)
    is_other = environment_id not in (None, "", resources.environment_id(run.id))
    page = query.page(artifacts_of(run.id).none() if is_other else artifacts_of(run.id))
    reviews = artifacts.review_states(run, page.rows)
    return as_list([resources.artifact(each, reviews[each.id]) for each in page.rows], page.has_more)


@api.get(SESSION + "/artifacts/{artifact_id}")
def retrieve_artifact(request: TokenRequest, session_id: str, artifact_id: str) -> Json:
    artifact = get_artifact(run := _run(request, session_id), artifact_id)
    return resources.artifact(artifact, artifacts.review_states(run, [artifact])[artifact.id])


@api.delete(SESSION + "/artifacts/{artifact_id}")
def delete_artifact(request: TokenRequest, session_id: str, artifact_id: str) -> Json:
    artifacts.delete_artifact(access=request.auth, run=_run(request, session_id), artifact_id=artifact_id)
    return {"id": artifact_id, "object": "agent.session.artifact.deleted", "deleted": True}


@api.get(SESSION + "/artifacts/{artifact_id}/content")
def download_artifact(request: TokenRequest, session_id: str, artifact_id: str) -> HttpResponseBase:
    run = _run(request, session_id)
    return artifacts.artifact_response(access=request.auth, run=run, artifact=get_artifact(run, artifact_id))


def _turn(run: Run, turn_id: str) -> Turn:
    turn = Turn.objects.filter(run=run, id=turn_id).first()
    if turn is None:
        raise NotFound(f"There is no turn '{turn_id}'.")
    return turn


def _items(items: QuerySet[Item], query: OrderedQuery) -> Json:
    """Pages by position, which unlike an id's time is ordered across machines."""
    items = items.exclude(kind__in=PAGE_ONLY_KINDS).select_related("call")
    is_descending = query.order == "desc"
    if query.after:
        anchor = items.filter(id=query.after).values_list("position", flat=True).first()
        if anchor is None:
            raise BadRequest(f"There is no item '{query.after}' in this list.", param="after")
        items = items.filter(position__lt=anchor) if is_descending else items.filter(position__gt=anchor)
    rows = list(items.order_by("-position" if is_descending else "position")[: query.limit + 1])
    return as_list(resources.items(rows[: query.limit]), len(rows) > query.limit)


def _run(request: TokenRequest, session_id: str) -> Run:
    return open_run(request.auth, session_id, unless_own=True)
