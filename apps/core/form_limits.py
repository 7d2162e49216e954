"""Limits on forms. Their text is decoded, split into lines and shown again, so it costs far more than its size."""

from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.http import HttpRequest
from django.http.multipartparser import MultiPartParserError
from django.utils.deprecation import MiddlewareMixin

from apps.core.errors import BadRequest, SandgateError, TooLarge

MAX_TEXT_BYTES = 2**20


class FormTextLimit(MiddlewareMixin):
    """This middleware comes before the check for forgery, which is the first to decode a form."""

    def process_view(self, request: HttpRequest, view: Any, *_: object) -> None:
        is_api = getattr(view, "csrf_exempt", False)  # `curl -d` sends JSON under the content type of a form
        if not is_api:
            require_little_text(request)


def require_little_text(request: HttpRequest) -> None:
    if request.content_type == "multipart/form-data":
        size = sum(len(value) for _, values in request.POST.lists() for value in values)
    else:
        size = len(request.body)
    if size > MAX_TEXT_BYTES:
        raise RequestDataTooBig


def form_refusal(error: Exception) -> SandgateError | None:
    """Django's refusal of a form, in our words."""
    if isinstance(error, RequestDataTooBig):
        return TooLarge(f"Apart from its files, a form can have {MAX_TEXT_BYTES >> 20} MiB. Send long text as a file.")
    if isinstance(error, TooManyFieldsSent | TooManyFilesSent):
        fields = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS
        files = settings.DATA_UPLOAD_MAX_NUMBER_FILES
        return BadRequest(f"A form can have {fields:,} fields and {files:,} files.")
    if isinstance(error, MultiPartParserError):
        return BadRequest("The body is not a valid multipart form.")
    return None
