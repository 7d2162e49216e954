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
from apps.core.host_names import Destination
from apps.notifications.models import Webhook
from apps.sealing.owners import under_new_key

MAX_WEBHOOKS = 20
FORMER_SECRET_LIFETIME = timedelta(hours=24)


def webhooks_of(access: Access, project_id: str) -> QuerySet[Webhook]:
    access.require(project_id, Role.ADMIN)
    return Webhook.objects.filter(project_id=project_id)


def get_webhook(access: Access, webhook_id: str) -> Webhook:
    visible = Webhook.objects.filter(project_id__in=access.project_ids())
    webhook = visible.filter(id=webhook_id).first() if webhook_id.isidentifier() else None
    if webhook is None:
        raise NotFound(f"There is no webhook endpoint '{webhook_id}'.")
    access.require(webhook.project_id, Role.ADMIN)
    return webhook


def add_webhook(*, access: Access, project_id: str, name: str, url: str, event_types: list[str]) -> Webhook:
    if webhooks_of(access, project_id).count() >= MAX_WEBHOOKS:
        raise Conflict(f"A project can have {MAX_WEBHOOKS} webhook endpoints at most.")
    webhook = Webhook(project_id=project_id, name=name, event_types=event_types)
    with under_new_key(webhook.id):
        webhook.url = url
        webhook.secrets = [_new_secret()]
        webhook.save(force_insert=True)
        _audit("webhook.added", access, webhook)
    return webhook


@transaction.atomic
def update_webhook(*, access: Access, webhook_id: str, **changes: Any) -> Webhook:
    webhook = _lock_for_change(access, webhook_id)
    for field, value in changes.items():
        setattr(webhook, field, value)
    return _save_and_audit("webhook.updated", access, webhook)


@transaction.atomic
def rotate_secret(*, access: Access, webhook_id: str, keeps_former: bool) -> Webhook:
    webhook = _lock_for_change(access, webhook_id)
    if keeps_former:
        webhook.secrets = [_new_secret(), *webhook.secrets[:1]]
        webhook.former_secret_until = timezone.now() + FORMER_SECRET_LIFETIME
    else:
        webhook.secrets = [_new_secret()]
        webhook.former_secret_until = None
    return _save_and_audit("webhook.rotated", access, webhook)


@transaction.atomic
def remove_webhook(*, access: Access, webhook_id: str) -> None:
    webhook = _lock_for_change(access, webhook_id)
    _audit("webhook.removed", access, webhook)
    webhook.erase()


def _new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def _lock_for_change(access: Access, webhook_id: str) -> Webhook:
    webhook = get_webhook(access, webhook_id)
    Webhook.objects.select_for_update().filter(id=webhook.id).first()
    return get_webhook(access, webhook_id)  # it may have changed while we waited for the lock


def _save_and_audit(action: str, access: Access, webhook: Webhook) -> Webhook:
    webhook.updated_at = timezone.now()
    webhook.save()
    _audit(action, access, webhook)
    return webhook


def _audit(action: str, access: Access, webhook: Webhook) -> None:
    facts: dict[str, Any] = {"host": str(Destination.of_url(webhook.url)), "event_types": webhook.event_types}
    audit.record(action, actor=access.user, project_id=webhook.project_id, subject_id=webhook.id, **facts)
