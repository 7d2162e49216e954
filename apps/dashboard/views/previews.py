"""Asking for a port of a run to be opened as a preview, and closing one."""

from django.contrib import messages
from django.http import HttpResponse

from apps.approvals import ports
from apps.core.errors import BadRequest
from apps.dashboard.page_views import PageRequest, page
from apps.runs.selectors import get_run


@page("POST")
def previews(request: PageRequest, run_id: str) -> HttpResponse:
    access = request.access
    run = get_run(access, run_id)
    if preview_id := request.POST.get("close"):
        ports.close_port(access=access, run=run, preview_id=preview_id)
        messages.success(request, "The port is closed.")
    else:
        port = _parse_port(request.POST.get("port", "").strip())
        ports.request_port(access=access, run=run, port=port)
        messages.success(request, "The port is asked for. It shows under Previews.")
    return HttpResponse(status=204)


def _parse_port(text: str) -> int:
    if text.isdecimal() and len(text) <= 5 and 1 <= int(text) <= 65535:
        return int(text)
    raise BadRequest("A port is a number from 1 to 65535.")
