"""Sending a run's bytes to a caller, and deleting an artifact."""

import itertools
from collections.abc import AsyncIterator
from pathlib import PurePosixPath

from django.db import transaction
from django.http import HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header

from apps.accounts.access import Access
from apps.audit import log as audit
from apps.core.database import query
from apps.runs.models import Artifact, Run, ToolCall
from apps.runs.output import stored_output
from apps.runs.selectors import get_artifact, require_may_delete
from apps.runs.writer import writing
from apps.sealing import blobs


def artifact_response(*, access: Access, run: Run, artifact: Artifact) -> StreamingHttpResponse:
    _record_download("artifact.downloaded", access, run, artifact.id)
    headers = {**_attachment(PurePosixPath(artifact.path).name), "Content-Length": str(artifact.size)}
    return StreamingHttpResponse(_chunks(artifact.id), headers=headers)


def output_response(*, access: Access, run: Run, call: ToolCall) -> HttpResponse:
    _record_download("output.downloaded", access, run, call.id)
    return HttpResponse(stored_output(call), headers=_attachment(f"{call.id}.log"))


def delete_artifact(*, access: Access, run: Run, artifact_id: str) -> None:
    require_may_delete(access, run)
    with writing(run.id) as writer:
        artifact = get_artifact(run, artifact_id)
        artifact.is_deleted, artifact.sealed_path = True, b""
        writer.save(artifact)
        blobs.delete(artifact.id)
        writer.audit("artifact.deleted", actor=access.user, subject_id=artifact.id)


def _attachment(name: str) -> dict[str, str]:
    """An agent wrote these bytes, so no browser may render them as one of our pages."""
    printable = "".join(char if char.isprintable() else "_" for char in name)
    return {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": content_disposition_header(True, printable) or "attachment",
        "Cache-Control": "no-store",
    }


@transaction.atomic
def _record_download(action: str, access: Access, run: Run, subject_id: str) -> None:
    audit.record(action, actor=access.user, project_id=run.project_id, run_id=run.id, subject_id=subject_id)


async def _chunks(blob_id: str) -> AsyncIterator[bytes]:
    for index in itertools.count():
        data, is_last = await query(blobs.read_chunk, blob_id, index)
        yield data
        if is_last:
            return
