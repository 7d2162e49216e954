"""Publishing the files under /workspace/outputs at the end of a turn."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator

from django.conf import settings
from django.db import connection, transaction

from apps.approvals import exports, gate
from apps.core.errors import DiskFull
from apps.core.text import shorten
from apps.policy.verdicts import Verdict
from apps.runs.models import Artifact, EventKind, Run, Turn
from apps.runs.selectors import artifacts_of, boundary_of
from apps.sealing import blobs, keys
from apps.vault.masking import known_secrets
from apps.worker.host.lease import Lease
from apps.worker.workspace.outputs import OutputFile, outputs_in
from apps.worker.workspace.staging import StagedContent, StagingFile, staging_file
from sandgate_sandbox.errors import SandboxError

MAX_FILE_BYTES = 200 * 2**20
MAX_TURN_BYTES = 500 * 2**20
MAX_TURN_FILES = 1000
MAX_SKIPPED = 20
NO_ROOM = "does not fit on the server's disk. The next turn tries again."


def publish_artifacts(lease: Lease, *, is_last_chance: bool = False) -> None:
    """Publish what is new or was written since an earlier turn. All of it is fetched before the transaction begins.

    `is_last_chance` says that the files are about to be deleted for good. A turn's limits are then lifted, and this
    raises rather than leave a file out.
    """
    try:
        with staging_file() as staging:
            outputs = _NewOutputs(lease, staging, is_last_chance)
            outputs.fetch()
            if outputs.staged or (outputs.skipped and lease.run.active_turn_id):
                with transaction.atomic():
                    for artifact, staged in outputs.staged.items():
                        blobs.store(artifact.id, staging.read(staged), key_id=lease.run.id)
                    _record_artifacts(lease, list(outputs.staged), outputs.skipped)
    except DiskFull:
        if is_last_chance:
            raise
        _record_artifacts(lease, [], [f"The new output {NO_ROOM}"])


def verify_artifacts(run: Run) -> None:
    """Read each of the run's artifacts back from Postgres, which checks its seals and its size."""
    for artifact in artifacts_of(run.id):
        size = sum(len(chunk) for chunk in blobs.read(artifact.id))
        if size != artifact.size:
            raise SandboxError(f"{artifact.id} doesn't read back as it was written")


class _NewOutputs:
    """The files that are to become artifacts, and a line about each that is left out.

    Two digests tell whether a file is published already. Its `version` comes from its stamp, and needs no reading. Its
    `content_version` comes from its bytes, and so stays the same when the file is restored from a snapshot.
    """

    def __init__(self, lease: Lease, staging: StagingFile, is_last_chance: bool) -> None:
        self.staged: dict[Artifact, StagedContent] = {}
        self.skipped: list[str] = []
        self._lease = lease
        self._staging = staging
        self._is_last_chance = is_last_chance
        self._published_versions: set[str] = set()
        for versions in lease.run.artifact_set.values_list("version", "content_version"):
            self._published_versions.update(versions)

    def fetch(self) -> None:
        run_id = self._lease.run.id
        backend = self._lease.sandboxes.backend
        files = outputs_in(backend.workspace(run_id, ()).tree.unrestricted, backend.outputs_since(run_id))
        with contextlib.closing(files):  # or an error would leave the current file open
            for file in files:
                self._lease.check()
                try:
                    self._add(file)
                except DiskFull:
                    if self._is_last_chance:
                        raise
                    self._skip(file, NO_ROOM)
                if len(self.skipped) == MAX_SKIPPED:
                    self.skipped.append("Files after these were not looked at.")
                    break

    def _add(self, file: OutputFile) -> None:
        run = self._lease.run
        version = keys.load(run.id).digest(f"{file.path}\0{file.stamp}".encode())
        if version in self._published_versions:
            return
        connection.close()  # back to the pool: a download may follow
        max_bytes = settings.SNAPSHOT_BYTES if self._is_last_chance else MAX_FILE_BYTES
        content_version = ""
        if file.size <= max_bytes and file.content:
            content_version = _content_version(run, file)
            if content_version in self._published_versions:
                return
        if self._is_last_chance:
            if self._staging.size + file.size > settings.SNAPSHOT_BYTES:
                raise SandboxError(f"the outputs of {run.id} are too large to store, so its workspace is kept")
        elif problem := self._why_turn_skips(file):
            self._skip(file, problem)
            return
        if file.content:
            staged = self._staging.add(_mask_secrets(self._lease, blobs.chunks_of(file.content, file.size)))
            artifact = Artifact(run_id=run.id, turn_id=_turn_id(run), version=version, content_version=content_version)
            artifact.path = file.path
            artifact.size = staged.size
            self.staged[artifact] = staged

    def _why_turn_skips(self, file: OutputFile) -> str | None:
        if file.size > MAX_FILE_BYTES:
            return f"is over the limit of {MAX_FILE_BYTES >> 20} MiB."
        if file.content is None:
            return "is not a readable, regular file."
        staged_bytes = sum(artifact.size for artifact in self.staged)
        if len(self.staged) == MAX_TURN_FILES or staged_bytes + file.size > MAX_TURN_BYTES:
            return f"is past a turn's limit of {MAX_TURN_FILES:,} files or {MAX_TURN_BYTES >> 20} MiB."
        return None

    def _skip(self, file: OutputFile, problem: str) -> None:
        self.skipped.append(f"{shorten(file.path, 200)} {problem}")


def _turn_id(run: Run) -> str | None:
    """Return the turn that a new artifact belongs to: the active one, or else the latest."""
    return run.active_turn_id or Turn.objects.filter(run=run).order_by("id").values_list("id", flat=True).last()


def _content_version(run: Run, file: OutputFile) -> str:
    assert file.content is not None
    digest = hashlib.sha256(f"{file.path}\0{file.modified_ns}\0".encode())
    for chunk in blobs.chunks_of(file.content, file.size):
        digest.update(chunk)
    file.content.seek(0)
    return keys.load(run.id).digest(digest.digest())


def _mask_secrets(lease: Lease, chunks: Iterable[bytes]) -> Iterator[bytes]:
    lease.sandboxes.secrets.learn(known_secrets(lease.run.project_id, lease.run.owner_id))
    return lease.sandboxes.secrets.known.mask_chunks(chunks)


def _record_artifacts(lease: Lease, artifacts: list[Artifact], skipped: list[str]) -> None:
    """Save the artifacts, and hold back each one whose export needs an approval."""
    examined = {}
    if boundary_of(lease.run).policy.artifact_review:  # examining reads each artifact, so it is done before the lock
        examined = {artifact.id: exports.examine_artifact(artifact) for artifact in artifacts}
    with lease.writing() as writer:
        for artifact in artifacts:
            writer.save(artifact)
            ruling = gate.judge(writer, exports.export_action(artifact), subject_id=artifact.id)
            if ruling.verdict is Verdict.ASK:
                exports.request_review(
                    writer, artifact, examined.get(artifact.id) or exports.examine_artifact(artifact), ruling
                )
        writer.emit(EventKind.RUN_CHANGED)
        if skipped:
            writer.add_notice("\n".join(["Not published as artifacts:", *skipped]))
