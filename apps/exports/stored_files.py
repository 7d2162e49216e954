"""Downloading one file from wherever a trace saw it. The rules are those for any other download of it."""

import contextlib
import hashlib
from collections.abc import Iterator

from django.http import StreamingHttpResponse

from apps.accounts.access import Access
from apps.core.downloads import download
from apps.core.errors import NotFound
from apps.core.text import well_formed
from apps.exports.artifacts import artifact_response
from apps.exports.uploads import upload_response
from apps.exports.workspace import file_response, require_export_allowed
from apps.runs.models import Artifact, Run
from apps.runs.selectors import get_run
from apps.runs.snapshots import PackReader, read_index, snapshots_of
from apps.sealing import blobs
from apps.vault.masking import known_secrets

WORKSPACE = "/workspace/"
RUN_STORES = ("uploads", "artifacts", "snapshots", "workspace")
StoredFile = tuple[str, Iterator[bytes]]  # the id of the input or the snapshot that has it, and its content


def can_download(holder_id: str, store: str, path: str) -> bool:
    """Nobody can download from a run's home folder or packages, so that holds here too."""
    if holder_id.startswith("file_"):
        return True
    return holder_id.startswith("run_") and store in RUN_STORES and path.startswith(WORKSPACE)


def stored_file_response(
    *, access: Access, holder_id: str, store: str, path: str, version: str
) -> StreamingHttpResponse:
    if not can_download(holder_id, store, path):
        raise NotFound("This is not a file that can be downloaded.")
    if holder_id.startswith("file_"):
        return upload_response(access=access, file_id=holder_id)
    run = get_run(access, holder_id)
    relative_path = path.removeprefix(WORKSPACE)
    if store == "workspace":
        return file_response(access=access, run=run, path=relative_path)
    with contextlib.suppress(StopIteration):
        if store == "artifacts":
            return artifact_response(access=access, run=run, artifact=next(_artifacts(run, path, version)))
        versions = _inputs(run, path, version) if store == "uploads" else _in_snapshots(run, relative_path, version)
        stored_in, content = next(versions)
        require_export_allowed(access, run, "a saved file", relative_path, subject_id=stored_in)
        return download(path, known_secrets(run.project_id, run.owner_id).mask_chunks(content))
    raise NotFound("The run no longer has this file.")


def _artifacts(run: Run, path: str, version: str) -> Iterator[Artifact]:
    for artifact in Artifact.objects.filter(run=run, is_deleted=False).order_by("-id"):
        if well_formed(artifact.path) == path and version in ("", _sha256(artifact.id)):
            yield artifact


def _sha256(blob_id: str) -> str:
    digest = hashlib.sha256()
    for chunk in blobs.read(blob_id):
        digest.update(chunk)
    return digest.hexdigest()


def _inputs(run: Run, path: str, version: str) -> Iterator[StoredFile]:
    for file in (*run.environment.files, *run.environment.archives):
        if well_formed(file.path) == path and version in ("", _sha256(file.id)):  # archives can share a path
            yield file.id, blobs.read(file.id)


def _in_snapshots(run: Run, relative_path: str, version: str) -> Iterator[StoredFile]:
    """The oldest comes first, since that is where a trace sees a version."""
    for snapshot in snapshots_of(run.id).filter(has_files=True).reverse():
        for path, entry in read_index(snapshot).items():
            is_at_path = well_formed(path) == f"workspace/{relative_path}"
            if is_at_path and entry.content and version in ("", entry.content.digest):
                yield snapshot.id, PackReader(snapshot).read(entry.content)
