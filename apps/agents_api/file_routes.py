"""`/v1/files`: uploads for runs to start with."""

from datetime import timedelta

from django.http import HttpResponseBase
from ninja import Query, Router
from pydantic import Field

from apps.accounts.tokens import TokenRequest
from apps.agents_api.listing import OrderedQuery
from apps.agents_api.resources import Json, seconds
from apps.core.api import refuse_other_filters
from apps.core.errors import BadRequest
from apps.core.form_limits import require_little_text
from apps.environments import uploads
from apps.environments.models import Upload
from apps.exports.uploads import upload_response

router = Router()
PURPOSES = ("user_data", "assistants", "vision", "batch", "fine-tune")
LIFETIME, ANCHOR = "expires_after[seconds]", "expires_after[anchor]"
LIFETIMES = range(3600, 30 * 86400 + 1)


class FileQuery(OrderedQuery):
    limit: int = Field(100, ge=1, le=10_000)
    purpose: str | None = None


@router.post("/files")
def create_file(request: TokenRequest) -> Json:
    require_little_text(request)
    access, form, file = request.auth, request.POST, request.FILES.get("file")
    if file is None:
        raise BadRequest("Send the file as the part 'file' of a multipart form, with a name.", param="file")
    if unknown := set(form) - {"purpose", LIFETIME, ANCHOR}:
        raise BadRequest(f"Sandgate does not support the field '{min(unknown)}'.", param=min(unknown))
    if (purpose := form.get("purpose", "")) not in PURPOSES:
        raise BadRequest(f"'purpose' must be one of: {', '.join(PURPOSES)}.", param="purpose")
    text = form.get(LIFETIME)
    if text is not None and not (text.isdecimal() and len(text) < 10 and int(text) in LIFETIMES):
        raise BadRequest("A file can expire after an hour to 30 days, in seconds.", param="expires_after.seconds")
    upload = uploads.create_upload(
        access=access,
        project_id=access.project_ids()[0],
        name=file.name or "",
        data=file.read(),
        purpose=purpose,
        lifetime=timedelta(seconds=int(text)) if text else None,
    )
    return _file(upload)


@router.get("/files")
def list_files(request: TokenRequest, query: Query[FileQuery]) -> Json:
    refuse_other_filters(request.GET, *FileQuery.model_fields)
    files = uploads.visible_uploads(request.auth)
    return query.listing(files.filter(purpose=query.purpose) if query.purpose else files, _file)


@router.get("/files/{file_id}")
def retrieve_file(request: TokenRequest, file_id: str) -> Json:
    return _file(uploads.get_upload(request.auth, file_id))


@router.delete("/files/{file_id}")
def delete_file(request: TokenRequest, file_id: str) -> Json:
    uploads.delete_upload(uploads.get_upload(request.auth, file_id), actor=request.auth.user)
    return {"id": file_id, "object": "file", "deleted": True}


@router.get("/files/{file_id}/content")
def download_file(request: TokenRequest, file_id: str) -> HttpResponseBase:
    return upload_response(access=request.auth, file_id=file_id)


def _file(upload: Upload) -> Json:
    return {
        "id": upload.id,
        "object": "file",
        "bytes": upload.size,
        "filename": upload.name,
        "purpose": upload.purpose,
        "status": "processed",
        "created_at": seconds(upload.created_at),
        "expires_at": seconds(upload.expires_at),
    }
