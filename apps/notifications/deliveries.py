"""The outbox's webhook events, signed as Standard Webhooks has it. Each arrives at least once, in no fixed order."""

import asyncio
import json
from datetime import timedelta
from typing import Any

import httpx2
from django.db import connection, transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Now
from django.utils import timezone
from standardwebhooks import Webhook as Signer

from apps.core.hosts import Destination
from apps.egress import outbound
from apps.egress.blocked import Blocked
from apps.egress.dialer import Dialer, Route
from apps.egress.gateway import egress_thread
from apps.egress.models import Cause
from apps.notifications.models import Delivery, Webhook
from apps.notifications.outbox import FIRST_RETRY, SENDING_TIME
from apps.policy.versions import current_policy
from apps.runs.models import Happening

BATCH = 1000
ANSWER_SECONDS = 10
MAX_ATTEMPTS, LONGEST_RETRY = 18, timedelta(hours=6)  # which span about two and a half days


def event_of(happening: Happening) -> dict[str, Any]:
    facts = {"id": happening.id, "object": "event", "type": happening.type, "data": happening.data}
    return facts | {"created_at": int(happening.created_at.timestamp())}


@transaction.atomic
def queue_deliveries() -> None:
    happenings = list(Happening.objects.select_for_update(skip_locked=True).order_by("id")[:BATCH])
    for webhook in Webhook.objects.filter(project_id__in={each.project_id for each in happenings}):
        wanted = (
            each
            for each in happenings
            if each.project_id == webhook.project_id
            and each.type in webhook.event_types
            and each.created_at >= webhook.created_at
        )
        Delivery.objects.bulk_create(Delivery(webhook=webhook, event=event_of(each)) for each in wanted)
    Happening.objects.filter(id__in=[each.id for each in happenings]).delete()


def due_deliveries() -> QuerySet[Delivery]:
    return Delivery.objects.filter(due_at__lte=Now())


def deliver_next() -> bool:
    """Returns False if none was due."""
    with transaction.atomic():
        if (delivery := due_deliveries().select_for_update(skip_locked=True).order_by("due_at", "id").first()) is None:
            return False
        row, webhook = Delivery.objects.filter(id=delivery.id), delivery.webhook
        row.update(due_at=timezone.now() + SENDING_TIME, attempts=F("attempts") + 1)
    try:
        status = post(webhook, delivery.event)
        failure = "" if 200 <= status < 300 else f"It answered with the status {status}."
    except Blocked as blocked:
        failure = f"{blocked.because} {blocked.remedy}".strip()
        # Or each of an absent endpoint's events would hold up the other endpoints' for as long.
        due_deliveries().filter(webhook=webhook).update(due_at=timezone.now() + FIRST_RETRY)
    webhook.failure, now = failure, timezone.now()
    outcome: dict[str, Any] = {"failed_at": now} if failure else {"failed_at": None, "delivered_at": now}
    Webhook.objects.filter(id=webhook.id).update(sealed_failure=webhook.sealed_failure, **outcome)
    if failure and delivery.attempts + 1 < MAX_ATTEMPTS:
        row.update(due_at=now + min(FIRST_RETRY * 3**delivery.attempts, LONGEST_RETRY))
        return True
    if failure:
        Webhook.objects.filter(id=webhook.id).update(given_up=F("given_up") + 1)
    row.delete()
    return True


def post(webhook: Webhook, event: dict[str, Any]) -> int:
    """Returns the answer's status, or raises Blocked."""
    body, now, hosts = json.dumps(event), timezone.now(), current_policy(webhook.project_id)[1].network.hosts
    secrets = (
        webhook.secrets if webhook.former_secret_until and webhook.former_secret_until > now else webhook.secrets[:1]
    )
    headers = {
        "Content-Type": "application/json",
        "webhook-id": event["id"],
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(Signer(secret).sign(event["id"], now, body) for secret in secrets),
    }
    request = httpx2.Request("POST", webhook.url, headers=headers, content=body)
    connection.close()
    return egress_thread.submit(_send(request, hosts)).result()


async def _send(request: httpx2.Request, hosts: dict[str, str]) -> int:
    async def connect(destination: Destination) -> Route:
        return await Dialer().dial(destination, hosts.get(destination.host))

    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await (response := await outbound.send(request, connect)).aclose()
    except TimeoutError:
        raise Blocked(Cause.UNREACHABLE, f"It did not answer within {ANSWER_SECONDS} seconds.") from None
    return response.status_code
