"""Limits on forms. Their text is decoded, split into lines and shown again, so it costs far more than its size."""

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.http import HttpRequest
from django.http.multipartparser import MultiPartParserError

from apps.core.errors import BadRequest, SandgateError, TooLarge

MAX_TEXT_BYTES = 2**20


def require_little_text(request: HttpRequest) -> None:
    """Refuse a form with too much text. Call this before anything reads `request.POST`, which decodes it."""
    if request.content_type == "multipart/form-data":
        size = sum(len(value) for _, values in request.POST.lists() for value in values)
    else:
        size = len(request.body)
    if size > MAX_TEXT_BYTES:
        raise RequestDataTooBig


def form_refusal(error: Exception) -> SandgateError | None:
    """Return our error for Django's refusal of a form, or None if `error` is something else."""
    if isinstance(error, RequestDataTooBig):
        return TooLarge(f"Apart from its files, a form can have {MAX_TEXT_BYTES >> 20} MiB. Send long text as a file.")
    if isinstance(error, TooManyFieldsSent | TooManyFilesSent):
        fields = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS
        files = settings.DATA_UPLOAD_MAX_NUMBER_FILES
        return BadRequest(f"A form can have {fields:,} fields and {files:,} files.")
    if isinstance(error, MultiPartParserError):
        return BadRequest("The body is not a valid multipart form.")
    return None
