"""A preview's signed links. Each is one person's, and works while they may see the run and the port is open."""

import hmac
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from django.conf import settings
from django.db import transaction

from apps.accounts.access import Access, access_of
from apps.accounts.models import Membership, User
from apps.approvals.models import Preview
from apps.audit import log as audit
from apps.audit.models import Entry
from apps.core.errors import Forbidden, NotFound
from apps.runs.models import Run
from apps.runs.selectors import get_run
from apps.sealing import keys

PARAMETER = "sandgate_preview"
NOT_OPEN = "This preview is closed, or the link is not valid. The run's page has the current one."


@dataclass(frozen=True)
class Visit:
    run: Run
    port: int


def origin_of(preview: Preview) -> str:
    return settings.PREVIEW_URL.replace("*", preview.id.replace("_", "-"))


def link_for(access: Access, preview: Preview) -> str | None:
    if preview.state != "open" or not settings.PREVIEW_URL:
        return None
    return f"{origin_of(preview)}/?{PARAMETER}={_token(preview, access.user.id)}"


def preview_at(host: str) -> str | None:
    """The id that a Host header names, if it is under the previews' domain."""
    domain = (urlsplit(settings.PREVIEW_URL).hostname or "").removeprefix("*.")
    match = re.fullmatch(rf"port-([^.]*)\.{re.escape(domain)}\.?(:\d+)?", host.lower()) if domain else None
    return f"port_{match[1]}" if match else None


def admit(preview_id: str, token: str) -> Visit:
    found = Preview.objects.select_related("approval", "run").filter(run__is_erased=False)
    preview, user_id = (
        found.filter(id=preview_id).first() if preview_id.isidentifier() else None,
        token.partition(".")[0],
    )
    if (
        not preview
        or preview.state != "open"
        or not user_id.isidentifier()
        or not hmac.compare_digest(token.encode(), _token(preview, user_id).encode())
    ):
        raise Forbidden(NOT_OPEN)
    user = User.objects.get(id=user_id)
    try:
        run = get_run(access_of(user), preview.run_id)
    except NotFound:
        raise Forbidden(NOT_OPEN) from None
    opened = Entry.objects.filter(run_id=run.id, action="preview.opened", subject_id=preview.id, actor_id=user.id)
    if not opened.exists():
        with transaction.atomic():
            audit.record("preview.opened", actor=user, project_id=run.project_id, run_id=run.id, subject_id=preview.id)
    return Visit(run, preview.port)


def _token(preview: Preview, user_id: str) -> str:
    """It covers the time since which the person has had their access, so that regaining access revives no link."""
    membership = Membership.objects.filter(user_id=user_id, project__runs=preview.run_id)
    since = membership.values_list("access_since", flat=True).first()
    signed = f"preview {preview.id} {user_id} {since}"
    return f"{user_id}.{keys.load(preview.run_id).digest(signed.encode())}"
