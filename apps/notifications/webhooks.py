"""A project's webhooks. Only an admin sees or changes them."""

import base64
import secrets
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.core.errors import Conflict, NotFound
from apps.core.hosts import Destination
from apps.notifications.models import Webhook
from apps.sealing.owners import under_new_key

MAX_WEBHOOKS = 20
OVERLAP = timedelta(hours=24)


def webhooks_of(access: Access, project_id: str) -> QuerySet[Webhook]:
    access.require(project_id, Role.ADMIN)
    return Webhook.objects.filter(project_id=project_id)


def get_webhook(access: Access, webhook_id: str) -> Webhook:
    found = Webhook.objects.filter(project_id__in=access.project_ids())
    if not (webhook_id.isidentifier() and (webhook := found.filter(id=webhook_id).first())):
        raise NotFound(f"There is no webhook endpoint '{webhook_id}'.")
    access.require(webhook.project_id, Role.ADMIN)
    return webhook


def add_webhook(*, access: Access, project_id: str, name: str, url: str, event_types: list[str]) -> Webhook:
    if webhooks_of(access, project_id).count() >= MAX_WEBHOOKS:
        raise Conflict(f"A project can have {MAX_WEBHOOKS} webhook endpoints at most.")
    webhook = Webhook(project_id=project_id, name=name, event_types=event_types)
    with under_new_key(webhook.id):
        webhook.url, webhook.secrets = url, [_new_secret()]
        webhook.save(force_insert=True)
        _audit("webhook.added", access, webhook)
    return webhook


@transaction.atomic
def update_webhook(*, access: Access, webhook_id: str, **changes: Any) -> Webhook:
    webhook = _locked(access, webhook_id)
    for field, value in changes.items():
        setattr(webhook, field, value)
    return _saved("webhook.updated", access, webhook)


@transaction.atomic
def rotate_secret(*, access: Access, webhook_id: str, keeps_former: bool) -> Webhook:
    webhook = _locked(access, webhook_id)
    webhook.secrets = [_new_secret(), *webhook.secrets[:1] * keeps_former]
    webhook.former_secret_until = timezone.now() + OVERLAP if keeps_former else None
    return _saved("webhook.rotated", access, webhook)


@transaction.atomic
def remove_webhook(*, access: Access, webhook_id: str) -> None:
    _audit("webhook.removed", access, webhook := _locked(access, webhook_id))
    webhook.erase()


def _new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def _locked(access: Access, webhook_id: str) -> Webhook:
    Webhook.objects.select_for_update().filter(id=get_webhook(access, webhook_id).id).first()
    return get_webhook(access, webhook_id)


def _saved(action: str, access: Access, webhook: Webhook) -> Webhook:
    webhook.updated_at = timezone.now()
    webhook.save()
    _audit(action, access, webhook)
    return webhook


def _audit(action: str, access: Access, webhook: Webhook) -> None:
    facts: dict[str, Any] = {"host": str(Destination.of_url(webhook.url)), "event_types": webhook.event_types}
    audit.record(action, actor=access.user, project_id=webhook.project_id, subject_id=webhook.id, **facts)
