"""`/readyz`: whether the installation can serve runs. It needs no token."""

from django.http import HttpRequest, JsonResponse

from apps.operations.readiness import is_ready, readiness


def readyz(request: HttpRequest) -> JsonResponse:
    report = readiness()
    return JsonResponse(report, status=200 if is_ready(report) else 503)
