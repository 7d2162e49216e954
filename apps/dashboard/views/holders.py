"""The page of what a trace found outside runs, for the officer who must decide whether to erase it."""

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render

from apps.compliance.holders import registry as holders
from apps.dashboard.page_views import PageRequest, page
from apps.environments.models import Upload
from apps.exports.uploads import upload_response


@page("GET")
def holder(request: PageRequest, holder_id: str) -> HttpResponse:
    [shown] = holders.describe_for(request.access, [holder_id])
    if shown.url != request.path:  # a run has a page of its own
        return redirect(shown.url)
    kind = holders.kind_of(holder_id)
    assert kind is not None
    context = {
        "holder": shown,
        "text": kind.shown_text(holder_id),
        "upload": Upload.objects.filter(id=holder_id).first(),
    }
    return render(request, "compliance/holder.html", context)


@page("GET")
def upload_content(request: PageRequest, holder_id: str) -> HttpResponseBase:
    holders.describe_for(request.access, [holder_id])
    return upload_response(access=request.access, file_id=holder_id)
