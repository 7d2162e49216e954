"""What static/js/forms.js and the server tell each other, so that a page can stay until its form has succeeded."""

import json
from urllib.parse import quote

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.middleware.csrf import get_token

from apps.dashboard import errors

ID_HEADER = "Sandgate-Submission"
LOCATION_HEADER = "Sandgate-Location"
MESSAGES_HEADER = "Sandgate-Messages"
REPEAT_HEADER = "Sandgate-Repeat"
TOKEN_HEADER = "Sandgate-Token"
USER_HEADER = "Sandgate-User"


def asks_to_sign_in(response: HttpResponseBase) -> bool:
    destination = response.get("Location") or response.get("HX-Redirect") or ""
    return destination.startswith(f"{settings.LOGIN_URL}?next=")


def adapt_for_script(request: HttpRequest, response: HttpResponseBase) -> None:
    """Replace a redirect with a status and a header if a script sent the form, because a script can't read one."""
    if ID_HEADER not in request.headers:
        return
    if asks_to_sign_in(response):
        response.status_code = 401
        del response["Location"]
        del response["HX-Redirect"]
    elif "Location" in response and "HX-Request" not in request.headers:
        response.status_code = 204
        response[LOCATION_HEADER] = response["Location"]
        del response["Location"]


def attach_messages(request: HttpRequest, response: HttpResponseBase) -> None:
    """Put the messages in a header if htmx sent the form. No page is loaded then, so they are shown as toasts."""
    if ID_HEADER not in request.headers or "HX-Request" not in request.headers:
        return
    if any(name in response for name in ("Location", "HX-Redirect", "HX-Refresh")):
        return
    toasts = [{"level": message.level_tag, "text": str(message)} for message in messages.get_messages(request)]
    if toasts:
        response[MESSAGES_HEADER] = json.dumps(toasts)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Refuse the request, and give the script the current CSRF token, which a sign-in in another tab replaces.

    This is safe, because another site can neither send these headers nor read the answer.
    """
    response = errors.csrf_failure(request, reason)
    if ID_HEADER in request.headers or "HX-Request" in request.headers:
        response[TOKEN_HEADER] = get_token(request)
        response[USER_HEADER] = quote(request.user.get_username())
    return response
