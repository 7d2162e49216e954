"""`/v1/webhook_endpoints`."""

from typing import Annotated

from ninja import Query, Router
from pydantic import AfterValidator, Field

from apps.accounts.tokens import TokenRequest
from apps.agents_api.fields import web_address
from apps.agents_api.listing import OrderedQuery
from apps.agents_api.resources import Json, seconds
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


def _known(event_type: str) -> str:
    if event_type not in TYPES:
        raise ValueError(f"Sandgate does not send {event_type!r}; /v1/webhook_event_types lists those that it does")
    return event_type


Name = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]
Url = Annotated[str, Field(max_length=2048), AfterValidator(web_address)]
EventType = Annotated[str, AfterValidator(_known)]
EventTypes = Annotated[list[EventType], Field(min_length=1), AfterValidator(lambda types: list(dict.fromkeys(types)))]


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
    return _with_secret(
        webhooks.add_webhook(access=request.auth, project_id=request.auth.project_ids()[0], **dict(body))
    )


@router.get(ENDPOINTS)
def list_endpoints(request: TokenRequest, query: Query[OrderedQuery]) -> Json:
    refuse_other_filters(request.GET, "order")
    return query.listing(webhooks.webhooks_of(request.auth, request.auth.project_ids()[0]), _endpoint)


@router.get(ENDPOINT)
def retrieve_endpoint(request: TokenRequest, webhook_id: str) -> Json:
    return _endpoint(webhooks.get_webhook(request.auth, webhook_id))


@router.post(ENDPOINT)
def update_endpoint(request: TokenRequest, webhook_id: str, body: EndpointChanges) -> Json:
    changes = body.model_dump(exclude_none=True)
    return _endpoint(webhooks.update_webhook(access=request.auth, webhook_id=webhook_id, **changes))


@router.delete(ENDPOINT)
def delete_endpoint(request: TokenRequest, webhook_id: str) -> Json:
    webhooks.remove_webhook(access=request.auth, webhook_id=webhook_id)
    return {"id": webhook_id, "object": "webhook_endpoint.deleted", "deleted": True}


@router.post(ENDPOINT + "/rotate_secret")
def rotate_secret(request: TokenRequest, webhook_id: str, body: Rotation = Rotation()) -> Json:  # noqa: B008  (the body is optional)
    keeps_former = body.keep_old_secret_active_for_24_hours
    return _with_secret(webhooks.rotate_secret(access=request.auth, webhook_id=webhook_id, keeps_former=keeps_former))


@router.post(ENDPOINT + "/test")
def try_endpoint(request: TokenRequest, webhook_id: str, body: Trial) -> Json:
    sample = Happening(type=body.event_type, data={"id": "test", "environment_type": "none"})
    try:
        status = deliveries.post(webhooks.get_webhook(request.auth, webhook_id), deliveries.event_of(sample))
    except Blocked as blocked:
        raise BadRequest(f"The event was not delivered. {blocked.because} {blocked.remedy}".strip()) from None
    facts = {"object": "webhook_endpoint.test", "webhook_endpoint_id": webhook_id, "event_type": body.event_type}
    return facts | {"status_code": status, "success": True}


def _endpoint(webhook: Webhook) -> Json:
    return {
        "id": webhook.id,
        "object": "webhook_endpoint",
        "name": webhook.name,
        "url": webhook.url,
        "event_types": webhook.event_types,
        "signing_secret_hint": f"whsec_...{webhook.secrets[0][-4:]}",
        "created_at": seconds(webhook.created_at),
        "updated_at": seconds(webhook.updated_at),
        "sandgate": {"delivered_at": seconds(webhook.delivered_at), "failure": webhook.failure or None},
    }


def _with_secret(webhook: Webhook) -> Json:
    return _endpoint(webhook) | {"signing_secret": webhook.secrets[0]}
