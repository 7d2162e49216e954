"""Queueing events for webhooks and delivering them.

A delivery is one event for one webhook, signed as Standard Webhooks specifies. Each arrives at least once, in no
fixed order.
"""

import asyncio
import json
from datetime import datetime, timedelta
from typing import Any

import httpx2
from django.db import connection, transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Now
from django.utils import timezone
from standardwebhooks import Webhook as Signer

from apps.core.host_names import Destination
from apps.egress import outbound
from apps.egress.blocked import Blocked
from apps.egress.dialer import Dialer, Route
from apps.egress.gateway import egress_thread
from apps.egress.models import Cause
from apps.notifications.models import Delivery, Webhook
from apps.notifications.notices import FIRST_RETRY, SENDING_TIME
from apps.policy.versions import current_policy
from apps.runs.models import Happening

BATCH = 1000
ANSWER_SECONDS = 10
MAX_ATTEMPTS = 18  # these span about two and a half days
LONGEST_RETRY = timedelta(hours=6)


def event_of(happening: Happening) -> dict[str, Any]:
    return {
        "id": happening.id,
        "object": "event",
        "type": happening.type,
        "data": happening.data,
        "created_at": int(happening.created_at.timestamp()),
    }


@transaction.atomic
def queue_deliveries() -> None:
    """Turn the oldest happenings into a delivery for each webhook that wants them, and delete them."""
    happenings = list(Happening.objects.select_for_update(skip_locked=True).order_by("id")[:BATCH])
    project_ids = {happening.project_id for happening in happenings}
    for webhook in Webhook.objects.filter(project_id__in=project_ids):
        wanted = [happening for happening in happenings if _wants(webhook, happening)]
        Delivery.objects.bulk_create(Delivery(webhook=webhook, event=event_of(happening)) for happening in wanted)
    Happening.objects.filter(id__in=[happening.id for happening in happenings]).delete()


def _wants(webhook: Webhook, happening: Happening) -> bool:
    return (
        happening.project_id == webhook.project_id
        and happening.type in webhook.event_types
        and happening.created_at >= webhook.created_at
    )


def due_deliveries() -> QuerySet[Delivery]:
    return Delivery.objects.filter(due_at__lte=Now())


def deliver_next() -> bool:
    """Attempt the delivery that has been due the longest. Return False if none was due."""
    with transaction.atomic():
        delivery = due_deliveries().select_for_update(skip_locked=True).order_by("due_at", "id").first()
        if delivery is None:
            return False
        webhook = delivery.webhook
        row = Delivery.objects.filter(id=delivery.id)
        row.update(due_at=timezone.now() + SENDING_TIME, attempts=F("attempts") + 1)
    failure = _attempt(webhook, delivery.event)
    now = timezone.now()
    _record_attempt(webhook, failure, now)
    if not failure:
        row.delete()
    elif delivery.attempts + 1 < MAX_ATTEMPTS:
        row.update(due_at=now + min(FIRST_RETRY * 3**delivery.attempts, LONGEST_RETRY))
    else:
        Webhook.objects.filter(id=webhook.id).update(given_up=F("given_up") + 1)
        row.delete()
    return True


def _attempt(webhook: Webhook, event: dict[str, Any]) -> str:
    """Post the event, and return why that failed, or ""."""
    try:
        status = post(webhook, event)
    except Blocked as blocked:
        # Put off this endpoint's other events, or each would hold up the other endpoints' for just as long.
        due_deliveries().filter(webhook=webhook).update(due_at=timezone.now() + FIRST_RETRY)
        return f"{blocked.because} {blocked.remedy}".strip()
    if 200 <= status < 300:
        return ""
    return f"It answered with the status {status}."


def _record_attempt(webhook: Webhook, failure: str, now: datetime) -> None:
    webhook.failure = failure  # this seals it
    row = Webhook.objects.filter(id=webhook.id)
    if failure:
        row.update(sealed_failure=webhook.sealed_failure, failed_at=now)
    else:
        row.update(sealed_failure=webhook.sealed_failure, failed_at=None, delivered_at=now)


def post(webhook: Webhook, event: dict[str, Any]) -> int:
    """Send one event to the webhook. Return the answer's status, or raise Blocked."""
    body = json.dumps(event)
    now = timezone.now()
    _, policy = current_policy(webhook.project_id)
    secrets = _valid_secrets(webhook, now)
    headers = {
        "Content-Type": "application/json",
        "webhook-id": event["id"],
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(Signer(secret).sign(event["id"], now, body) for secret in secrets),
    }
    request = httpx2.Request("POST", webhook.url, headers=headers, content=body)
    connection.close()  # a slow endpoint must not hold a connection to Postgres
    return egress_thread.submit(_send(request, policy.network.hosts)).result()


def _valid_secrets(webhook: Webhook, now: datetime) -> list[str]:
    """Return the current secret, and the former one too for a while after a rotation."""
    if webhook.former_secret_until and webhook.former_secret_until > now:
        return webhook.secrets
    return webhook.secrets[:1]


async def _send(request: httpx2.Request, hosts: dict[str, str]) -> int:
    async def connect(destination: Destination) -> Route:
        return await Dialer().dial(destination, hosts.get(destination.host))

    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            response = await outbound.send(request, connect)
            await response.aclose()
    except TimeoutError:
        raise Blocked(Cause.UNREACHABLE, f"It did not answer within {ANSWER_SECONDS} seconds.") from None
    return response.status_code
