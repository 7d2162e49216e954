"""Shows a token, a link or a credential that was just made, on a page that can be reloaded.

The page's address holds the key, and works only with the sign-in that made the secret.
"""

import secrets
from dataclasses import asdict, dataclass
from datetime import timedelta

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from apps.dashboard.submissions.records import Record

PARAMETER = "secret"
SHOWN_MINUTES = 15


@dataclass(frozen=True)
class NewSecret:
    intro: str
    value: str
    usage: str
    minutes: int = SHOWN_MINUTES


def redirect_with_secret(request: HttpRequest, url: str, *, intro: str, secret: str, usage: str = "") -> HttpResponse:
    key = secrets.token_urlsafe(24)
    content = asdict(NewSecret(intro, secret, usage))
    _record(request, key).write(content, lifetime=timedelta(minutes=SHOWN_MINUTES))
    return redirect(f"{url}?{PARAMETER}={key}")


def secret_to_show(request: HttpRequest) -> NewSecret | None:
    record = _record(request, request.GET.get(PARAMETER, ""))
    row = record.find()
    if row is None or row.expires_at < timezone.now():
        return None
    return NewSecret(**record.read(row))


def _record(request: HttpRequest, key: str) -> Record:
    return Record(["secret", key, request.session.session_key])
