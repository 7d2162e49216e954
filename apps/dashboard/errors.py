"""Error pages, and Django's handlers for errors that no view has answered."""

import sys

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.views import defaults
from django_htmx.http import reswap, retarget

from apps.core.api import API_PREFIXES, error_response
from apps.core.errors import Forbidden, NotFound, SandgateError
from apps.core.form_limits import form_refusal
from apps.core.outages import outage_behind

HEADINGS = {403: "You can't do that", 404: "Not found"}


def error_page(request: HttpRequest, error: SandgateError) -> HttpResponse:
    context = {"heading": HEADINGS.get(error.status, "That didn't work"), "message": error.message}
    if not request.headers.get("HX-Request"):
        return render(request, "error.html", context, status=error.status)
    # htmx gets a toast, so that the page stays as it is, with whatever was typed into it.
    toast = render(request, "components/toast.html", context, status=error.status)
    return reswap(retarget(toast, "#toasts"), "innerHTML")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith(API_PREFIXES):
        return error_response(NotFound(f"Sandgate does not support {request.method} {request.path}."))
    if request.headers.get("Authorization", "").startswith("Bearer "):
        return error_response(NotFound("There is no such route. The base URL for the openai package ends in /v1."))
    return error_page(request, NotFound("There is no page at this address."))


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    refusal = form_refusal(exception)
    if refusal:
        return error_page(request, refusal)
    return defaults.bad_request(request, exception)


def server_error(request: HttpRequest) -> HttpResponse:
    """Name the outage, if one is the cause. The page is made without the request, whose context needs Postgres."""
    outage = outage_behind(sys.exception())
    if outage is None:
        return defaults.server_error(request)
    if request.path.startswith(API_PREFIXES):
        return error_response(outage)
    return HttpResponse(render_to_string("500.html", {"message": outage.message}), status=outage.status)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    message = f"The request was refused as a possible forgery. Reload the page and try again. {reason}"
    return error_page(request, Forbidden(message))
