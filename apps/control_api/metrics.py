"""`/metrics`: the installation's figures for Prometheus. It takes a token of its own, and no user's."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from apps.core.api import error_response
from apps.core.errors import NotFound, Unauthorized
from apps.operations.metrics import InstallationCollector


def metrics(request: HttpRequest) -> HttpResponse:
    if not settings.METRICS_TOKEN:
        return error_response(NotFound("Metrics are off. Set SANDGATE_METRICS_TOKEN to turn them on."))
    authorization = request.headers.get("Authorization", "")
    if not constant_time_compare(authorization, f"Bearer {settings.METRICS_TOKEN}"):
        return error_response(Unauthorized("Send SANDGATE_METRICS_TOKEN in the header 'Authorization: Bearer TOKEN'."))
    return HttpResponse(generate_latest(InstallationCollector()), content_type=CONTENT_TYPE_LATEST)
