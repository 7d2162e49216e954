"""`/v1/files`: uploads for runs to start with."""

from datetime import timedelta

from django.http import HttpResponseBase
from ninja import Query, Router
from pydantic import Field

from apps.accounts.tokens import TokenRequest
from apps.agents_api.listing import OrderedQuery
from apps.agents_api.resources import Json, unix_seconds
from apps.core.api import refuse_other_filters
from apps.core.errors import BadRequest
from apps.core.form_limits import require_little_text
from apps.environments import uploads
from apps.environments.models import Upload
from apps.exports.uploads import upload_response

router = Router()
PURPOSES = ("user_data", "assistants", "vision", "batch", "fine-tune")
LIFETIME_FIELD = "expires_after[seconds]"
FORM_FIELDS = {"purpose", LIFETIME_FIELD, "expires_after[anchor]"}
ALLOWED_LIFETIME_SECONDS = range(3600, 30 * 86400 + 1)


class FileQuery(OrderedQuery):
    limit: int = Field(100, ge=1, le=10_000)
    purpose: str | None = None


@router.post("/files")
def create_file(request: TokenRequest) -> Json:
    require_little_text(request)
    form = request.POST
    file = request.FILES.get("file")
    if file is None:
        raise BadRequest("Send the file as the part 'file' of a multipart form, with a name.", param="file")
    if unknown := set(form) - FORM_FIELDS:
        field = min(unknown)
        raise BadRequest(f"Sandgate does not support the field '{field}'.", param=field)
    purpose = form.get("purpose", "")
    if purpose not in PURPOSES:
        raise BadRequest(f"'purpose' must be one of: {', '.join(PURPOSES)}.", param="purpose")
    lifetime = _parse_lifetime(form.get(LIFETIME_FIELD))
    upload = uploads.create_upload(
        access=request.auth,
        project_id=request.auth.project_ids()[0],
        name=file.name or "",
        data=file.read(),
        purpose=purpose,
        lifetime=lifetime,
    )
    return _file_resource(upload)


@router.get("/files")
def list_files(request: TokenRequest, query: Query[FileQuery]) -> Json:
    refuse_other_filters(request.GET, *FileQuery.model_fields)
    files = uploads.visible_uploads(request.auth)
    if query.purpose:
        files = files.filter(purpose=query.purpose)
    return query.listing(files, _file_resource)


@router.get("/files/{file_id}")
def retrieve_file(request: TokenRequest, file_id: str) -> Json:
    return _file_resource(uploads.get_upload(request.auth, file_id))


@router.delete("/files/{file_id}")
def delete_file(request: TokenRequest, file_id: str) -> Json:
    uploads.delete_upload(uploads.get_upload(request.auth, file_id), actor=request.auth.user)
    return {"id": file_id, "object": "file", "deleted": True}


@router.get("/files/{file_id}/content")
def download_file(request: TokenRequest, file_id: str) -> HttpResponseBase:
    return upload_response(access=request.auth, file_id=file_id)


def _parse_lifetime(text: str | None) -> timedelta | None:
    if text is None:
        return None
    is_number = text.isdecimal() and len(text) < 10
    if not is_number or int(text) not in ALLOWED_LIFETIME_SECONDS:
        raise BadRequest("A file can expire after an hour to 30 days, in seconds.", param="expires_after.seconds")
    return timedelta(seconds=int(text))


def _file_resource(upload: Upload) -> Json:
    return {
        "id": upload.id,
        "object": "file",
        "bytes": upload.size,
        "filename": upload.name,
        "purpose": upload.purpose,
        "status": "processed",
        "created_at": unix_seconds(upload.created_at),
        "expires_at": unix_seconds(upload.expires_at),
    }
