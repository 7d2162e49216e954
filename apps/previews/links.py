"""A preview's signed links.

A preview is a port of a run's sandbox that a reviewer has opened to browsers. Each link belongs to one person, and
works while they may see the run and the port is open.
"""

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

TOKEN_PARAMETER = "sandgate_preview"
NOT_OPEN = "This preview is closed, or the link is not valid. The run's page has the current one."


@dataclass(frozen=True)
class OpenPort:
    run: Run
    port: int


def origin_of(preview: Preview) -> str:
    return settings.PREVIEW_URL.replace("*", preview.id.replace("_", "-"))


def link_for(access: Access, preview: Preview) -> str | None:
    if preview.state != "open" or not settings.PREVIEW_URL:
        return None
    return f"{origin_of(preview)}/?{TOKEN_PARAMETER}={_token(preview, access.user.id)}"


def preview_id_at(host: str) -> str | None:
    """Return the id of the preview that a Host header names, or None if it isn't under the previews' domain."""
    wildcard = urlsplit(settings.PREVIEW_URL).hostname or ""
    domain = wildcard.removeprefix("*.")
    if not domain:
        return None
    match = re.fullmatch(rf"port-([^.]*)\.{re.escape(domain)}\.?(:\d+)?", host.lower())
    return f"port_{match[1]}" if match else None


def authorize(preview_id: str, token: str) -> OpenPort:
    """Return the port that the token opens, or raise Forbidden."""
    preview = _find_preview(preview_id)
    if preview is None or preview.state != "open":
        raise Forbidden(NOT_OPEN)
    user_id = token.partition(".")[0]
    if not user_id.isidentifier():
        raise Forbidden(NOT_OPEN)
    if not hmac.compare_digest(token.encode(), _token(preview, user_id).encode()):
        raise Forbidden(NOT_OPEN)
    user = User.objects.get(id=user_id)
    try:
        run = get_run(access_of(user), preview.run_id)
    except NotFound:
        raise Forbidden(NOT_OPEN) from None
    _audit_first_visit(user, run, preview)
    return OpenPort(run, preview.port)


def _find_preview(preview_id: str) -> Preview | None:
    if not preview_id.isidentifier():
        return None
    return Preview.objects.select_related("approval", "run").filter(id=preview_id, run__is_erased=False).first()


def _audit_first_visit(user: User, run: Run, preview: Preview) -> None:
    opened = Entry.objects.filter(run_id=run.id, action="preview.opened", subject_id=preview.id, actor_id=user.id)
    if not opened.exists():
        with transaction.atomic():
            audit.record("preview.opened", actor=user, project_id=run.project_id, run_id=run.id, subject_id=preview.id)


def _token(preview: Preview, user_id: str) -> str:
    """Sign the person's link. It covers the time at which their access began, so regaining access revives no link."""
    membership = Membership.objects.filter(user_id=user_id, project__runs=preview.run_id)
    since = membership.values_list("access_since", flat=True).first()
    signed = f"preview {preview.id} {user_id} {since}"
    signature = keys.load(preview.run_id).digest(signed.encode())
    return f"{user_id}.{signature}"
