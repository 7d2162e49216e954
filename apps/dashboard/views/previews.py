from django.contrib import messages
from django.http import HttpResponse

from apps.approvals import ports
from apps.core.errors import BadRequest
from apps.dashboard.guard import PageRequest, page
from apps.runs.selectors import get_run


@page("POST")
def previews(request: PageRequest, run_id: str) -> HttpResponse:
    access, run, typed = request.access, get_run(request.access, run_id), request.POST.get("port", "").strip()
    if preview_id := request.POST.get("close"):
        ports.close_port(access=access, run=run, preview_id=preview_id)
        messages.success(request, "The port is closed.")
    elif typed.isdecimal() and len(typed) < 6 and 0 < int(typed) < 65536:
        ports.request_port(access=access, run=run, port=int(typed))
        messages.success(request, "The port is asked for. It shows under Previews.")
    else:
        raise BadRequest("A port is a number from 1 to 65535.")
    return HttpResponse(status=204)
