from django.http import HttpRequest, JsonResponse

from apps.operations.readiness import readiness


def readyz(request: HttpRequest) -> JsonResponse:
    parts = readiness()
    return JsonResponse(parts, status=200 if all(parts.values()) else 503)
