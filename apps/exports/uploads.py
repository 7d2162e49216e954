"""Downloading an upload. It came from a person and not from an agent, so it needs no review."""

from django.db import transaction
from django.http import StreamingHttpResponse

from apps.accounts.access import Access
from apps.audit import log as audit
from apps.core.downloads import download
from apps.environments.uploads import get_upload
from apps.sealing import blobs


def upload_response(*, access: Access, file_id: str) -> StreamingHttpResponse:
    upload = get_upload(access, file_id)
    with transaction.atomic():
        audit.record("file.downloaded", actor=access.user, project_id=upload.project_id, subject_id=upload.id)
    return download(upload.name, blobs.read(upload.id), upload.size)
