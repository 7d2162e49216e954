"""`/v1/webhook_endpoints`: the addresses to which a project's events are sent."""

from typing import Annotated

from ninja import Query, Router
from pydantic import AfterValidator, Field

from apps.accounts.tokens import TokenRequest
from apps.agents_api.fields import web_address
from apps.agents_api.listing import OrderedQuery
from apps.agents_api.resources import Json, unix_seconds
from apps.core.api import Body, refuse_other_filters
from apps.core.errors import BadRequest
from apps.egress.blocked import Blocked
from apps.notifications import deliveries, webhooks
from apps.notifications.models import Webhook
from apps.runs.models import Happening
from apps.runs.webhook_events import TYPES

router = Router()
ENDPOINTS = "/webhook_endpoints"
ENDPOINT = ENDPOINTS + "/{webhook_id}"


def _known_event_type(event_type: str) -> str:
    if event_type not in TYPES:
        raise ValueError(f"Sandgate does not send {event_type!r}; /v1/webhook_event_types lists those that it does")
    return event_type


def _without_repeats(event_types: list[str]) -> list[str]:
    return list(dict.fromkeys(event_types))


Name = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]
Url = Annotated[str, Field(max_length=2048), AfterValidator(web_address)]
EventType = Annotated[str, AfterValidator(_known_event_type)]
EventTypes = Annotated[list[EventType], Field(min_length=1), AfterValidator(_without_repeats)]


class NewEndpoint(Body):
    name: Name
    url: Url
    event_types: EventTypes


class EndpointChanges(Body):
    name: Name | None = None
    url: Url | None = None
    event_types: EventTypes | None = None


class Rotation(Body):
    keep_old_secret_active_for_24_hours: bool = False


class Trial(Body):
    event_type: EventType


@router.get("/webhook_event_types")
def list_event_types(request: TokenRequest) -> Json:
    return {"object": "list", "data": TYPES}


@router.post(ENDPOINTS)
def create_endpoint(request: TokenRequest, body: NewEndpoint) -> Json:
    project_id = request.auth.project_ids()[0]
    webhook = webhooks.add_webhook(access=request.auth, project_id=project_id, **dict(body))
    return _resource_with_secret(webhook)


@router.get(ENDPOINTS)
def list_endpoints(request: TokenRequest, query: Query[OrderedQuery]) -> Json:
    refuse_other_filters(request.GET, "order")
    project_id = request.auth.project_ids()[0]
    return query.listing(webhooks.webhooks_of(request.auth, project_id), _endpoint_resource)


@router.get(ENDPOINT)
def retrieve_endpoint(request: TokenRequest, webhook_id: str) -> Json:
    return _endpoint_resource(webhooks.get_webhook(request.auth, webhook_id))


@router.post(ENDPOINT)
def update_endpoint(request: TokenRequest, webhook_id: str, body: EndpointChanges) -> Json:
    changes = body.model_dump(exclude_none=True)
    return _endpoint_resource(webhooks.update_webhook(access=request.auth, webhook_id=webhook_id, **changes))


@router.delete(ENDPOINT)
def delete_endpoint(request: TokenRequest, webhook_id: str) -> Json:
    webhooks.remove_webhook(access=request.auth, webhook_id=webhook_id)
    return {"id": webhook_id, "object": "webhook_endpoint.deleted", "deleted": True}


@router.post(ENDPOINT + "/rotate_secret")
def rotate_secret(request: TokenRequest, webhook_id: str, body: Rotation = Rotation()) -> Json:  # noqa: B008  (the body is optional)
    keeps_former = body.keep_old_secret_active_for_24_hours
    webhook = webhooks.rotate_secret(access=request.auth, webhook_id=webhook_id, keeps_former=keeps_former)
    return _resource_with_secret(webhook)


@router.post(ENDPOINT + "/test")
def try_endpoint(request: TokenRequest, webhook_id: str, body: Trial) -> Json:
    sample = Happening(type=body.event_type, data={"id": "test", "environment_type": "none"})
    webhook = webhooks.get_webhook(request.auth, webhook_id)
    try:
        status = deliveries.post(webhook, deliveries.event_of(sample))
    except Blocked as blocked:
        raise BadRequest(f"The event was not delivered. {blocked.because} {blocked.remedy}".strip()) from None
    return {
        "object": "webhook_endpoint.test",
        "webhook_endpoint_id": webhook_id,
        "event_type": body.event_type,
        "status_code": status,
        "success": True,
    }


def _endpoint_resource(webhook: Webhook) -> Json:
    return {
        "id": webhook.id,
        "object": "webhook_endpoint",
        "name": webhook.name,
        "url": webhook.url,
        "event_types": webhook.event_types,
        "signing_secret_hint": f"whsec_...{webhook.secrets[0][-4:]}",
        "created_at": unix_seconds(webhook.created_at),
        "updated_at": unix_seconds(webhook.updated_at),
        "sandgate": {"delivered_at": unix_seconds(webhook.delivered_at), "failure": webhook.failure or None},
    }


def _resource_with_secret(webhook: Webhook) -> Json:
    return _endpoint_resource(webhook) | {"signing_secret": webhook.secrets[0]}
