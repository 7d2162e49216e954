"""`/v1/agents/sessions`: sessions, which are the API's word for runs, with their events, turns, items and artifacts."""

from functools import partial
from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpResponse, HttpResponseBase
from ninja import Query, Router

from apps.accounts.tokens import TokenRequest
from apps.agents_api import bodies, conversions, resources, traces
from apps.agents_api.items import item_resources
from apps.agents_api.listing import OrderedQuery, as_list, metadata_filter
from apps.agents_api.resources import Json
from apps.agents_api.streams import Subscription, stream_response, subscription_for
from apps.compliance.erasure.request import delete_run
from apps.core.errors import BadRequest, NotFound
from apps.exports import artifacts
from apps.lifecycle.inputs import submit, update_run
from apps.lifecycle.start import start_run
from apps.runs.models import PAGE_ONLY_KINDS, Item, Run, Turn
from apps.runs.opening import open_run
from apps.runs.selectors import artifacts_of, get_artifact, visible_runs

router = Router()
SESSIONS = "/agents/sessions"
SESSION = SESSIONS + "/{session_id}"


@router.post(SESSIONS)
def create_session(request: TokenRequest, body: bodies.NewSession) -> Any:
    access = request.auth
    project_id = access.project_ids()[0]
    run = start_run(access=access, project_id=project_id, new=conversions.new_run(access, body))
    if body.stream:
        return stream_response(Subscription(run.id, access.user.id, after=0, ends_with_turn=True))
    return resources.session(run)


@router.get(SESSIONS)
def list_sessions(request: TokenRequest, query: Query[OrderedQuery], agent_id: str | None = None) -> Json:
    runs = visible_runs(request.auth)
    if agent_id:
        run_id = agent_id.replace("agent_", "run_", 1)  # an agent that was never saved is named after its run
        runs = runs.filter(Q(saved_agent_id=agent_id) | Q(id=run_id))
    return query.listing(runs, resources.session, keep=metadata_filter(request, "agent_id"))


@router.get(SESSION)
def retrieve_session(request: TokenRequest, session_id: str) -> Json:
    return resources.session(_open_session(request, session_id))


@router.post(SESSION)
def update_session(request: TokenRequest, session_id: str, body: bodies.SessionChanges) -> Json:
    # For `update_run`, None keeps a value. In the body, an explicit null empties it.
    metadata = None
    if "metadata" in body.model_fields_set:
        metadata = body.metadata or {}
    vault_ids = None
    if "vault_ids" in body.model_fields_set:
        vault_ids = body.vault_ids or []
    auto_review = None
    if body.review:
        auto_review = body.review == "auto_review"
    run = update_run(
        access=request.auth,
        run_id=session_id,
        metadata=metadata,
        agent=conversions.agent_changes(body.agent),
        vault_ids=vault_ids,
        auto_review=auto_review,
        limits=conversions.limit_changes(body),
    )
    return resources.session(run)


@router.delete(SESSION)
def delete_session(request: TokenRequest, session_id: str) -> Json:
    erasure, unfinished_stores = delete_run(access=request.auth, run_id=session_id)
    return {
        "id": session_id,
        "object": "agent.session.deleted",
        "deleted": True,
        "sandgate": {
            "workspace_removed": "workspace" not in unfinished_stores,
            "erasure_id": erasure.id,
            "unfinished_stores": unfinished_stores,
        },
    }


@router.get(SESSION + "/events")
def stream_events(request: TokenRequest, session_id: str) -> HttpResponse:
    run = _open_session(request, session_id)
    subscription = subscription_for(run, request.auth.user.id, request.headers.get("Last-Event-ID"))
    return stream_response(subscription)


@router.post(SESSION + "/events")
def send_events(request: TokenRequest, session_id: str, body: bodies.Events) -> HttpResponse:
    key = request.headers.get("Idempotency-Key", "")
    submit(access=request.auth, run_id=session_id, inputs=conversions.inputs(body), idempotency_key=key)
    return HttpResponse(status=202)


@router.get(SESSION + "/turns")
def list_turns(request: TokenRequest, session_id: str, query: Query[OrderedQuery]) -> Json:
    run = _open_session(request, session_id)
    return query.listing(Turn.objects.filter(run=run), partial(resources.turn, run))


@router.get(SESSION + "/traces")
def list_traces(request: TokenRequest, session_id: str, query: Query[OrderedQuery]) -> Json:
    run = _open_session(request, session_id)
    return query.listing(Turn.objects.filter(run=run), partial(traces.trace_of_turn, run))


@router.get(SESSION + "/turns/{turn_id}")
def retrieve_turn(request: TokenRequest, session_id: str, turn_id: str) -> Json:
    run = _open_session(request, session_id)
    return resources.turn(run, _get_turn(run, turn_id))


@router.get(SESSION + "/items")
def list_items(request: TokenRequest, session_id: str, query: Query[OrderedQuery]) -> Json:
    run = _open_session(request, session_id)
    return _item_listing(Item.objects.filter(run=run), query)


@router.get(SESSION + "/turns/{turn_id}/items")
def list_turn_items(request: TokenRequest, session_id: str, turn_id: str, query: Query[OrderedQuery]) -> Json:
    run = _open_session(request, session_id)
    return _item_listing(_get_turn(run, turn_id).items.all(), query)


@router.get(SESSION + "/artifacts")
def list_artifacts(
    request: TokenRequest, session_id: str, query: Query[OrderedQuery], environment_id: str | None = None
) -> Json:
    run = _open_session(request, session_id)
    rows = artifacts_of(run.id)
    if environment_id and environment_id != resources.environment_id(run.id):
        rows = rows.none()
    page = query.page(rows)
    reviews = artifacts.review_states(run, page.rows)
    return as_list([resources.artifact(each, reviews[each.id]) for each in page.rows], page.has_more)


@router.get(SESSION + "/artifacts/{artifact_id}")
def retrieve_artifact(request: TokenRequest, session_id: str, artifact_id: str) -> Json:
    run = _open_session(request, session_id)
    artifact = get_artifact(run, artifact_id)
    reviews = artifacts.review_states(run, [artifact])
    return resources.artifact(artifact, reviews[artifact.id])


@router.delete(SESSION + "/artifacts/{artifact_id}")
def delete_artifact(request: TokenRequest, session_id: str, artifact_id: str) -> Json:
    artifacts.delete_artifact(access=request.auth, run=_open_session(request, session_id), artifact_id=artifact_id)
    return {"id": artifact_id, "object": "agent.session.artifact.deleted", "deleted": True}


@router.get(SESSION + "/artifacts/{artifact_id}/content")
def download_artifact(request: TokenRequest, session_id: str, artifact_id: str) -> HttpResponseBase:
    run = _open_session(request, session_id)
    return artifacts.artifact_response(access=request.auth, run=run, artifact=get_artifact(run, artifact_id))


def _get_turn(run: Run, turn_id: str) -> Turn:
    turn = Turn.objects.filter(run=run, id=turn_id).first()
    if turn is None:
        raise NotFound(f"There is no turn '{turn_id}'.")
    return turn


def _item_listing(items: QuerySet[Item], query: OrderedQuery) -> Json:
    """Page the items by position, which unlike an id's time is ordered across machines."""
    items = items.exclude(kind__in=PAGE_ONLY_KINDS).select_related("call")
    is_descending = query.order == "desc"
    if query.after:
        anchor = items.filter(id=query.after).values_list("position", flat=True).first()
        if anchor is None:
            raise BadRequest(f"There is no item '{query.after}' in this list.", param="after")
        items = items.filter(position__lt=anchor) if is_descending else items.filter(position__gt=anchor)
    rows = list(items.order_by("-position" if is_descending else "position")[: query.limit + 1])
    return as_list(item_resources(rows[: query.limit]), has_more=len(rows) > query.limit)


def _open_session(request: TokenRequest, session_id: str) -> Run:
    return open_run(request.auth, session_id, unless_own=True)
