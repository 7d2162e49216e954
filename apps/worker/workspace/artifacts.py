"""Publishing the files under /workspace/outputs at the end of a turn."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator

from django.conf import settings
from django.db import connection, transaction

from apps.approvals import exports, gate
from apps.core.errors import DiskFull
from apps.core.text import shorten
from apps.policy.decide import Verdict
from apps.runs.models import Artifact, EventKind, Run, Turn
from apps.runs.selectors import artifacts_of, boundary_of
from apps.sealing import blobs, keys
from apps.vault.selectors import known_secrets
from apps.worker.host.lease import Lease
from apps.worker.sandboxes.protocol import SandboxError
from apps.worker.workspace.outputs import OutputFile, outputs_in
from apps.worker.workspace.staging import Staged, Staging, staging

MAX_FILE_BYTES = 200 * 2**20
MAX_TURN_BYTES = 500 * 2**20
MAX_TURN_FILES = 1000
MAX_LISTED = 20
NO_ROOM = "does not fit on the server's disk. The next turn tries again."


def publish_artifacts(lease: Lease, *, is_last_chance: bool = False) -> None:
    """Publish what is new or was written since an earlier turn. All of it is fetched before the transaction begins.

    Before the files are deleted for good, a turn's limits are lifted, and it raises rather than leave one out.
    """
    try:
        with staging() as stage:
            outputs = _NewOutputs(lease, stage, is_last_chance)
            outputs.fetch()
            if outputs.staged or (outputs.skipped and lease.run.active_turn_id):
                with transaction.atomic():
                    for artifact, staged in outputs.staged.items():
                        blobs.store(artifact.id, stage.read(staged), key_id=lease.run.id)
                    _record(lease, list(outputs.staged), outputs.skipped)
    except DiskFull:
        if is_last_chance:
            raise
        _record(lease, [], [f"The new output {NO_ROOM}"])


class _NewOutputs:
    """The files that are to become artifacts, and a line about each that is left out."""

    def __init__(self, lease: Lease, stage: Staging, is_last_chance: bool) -> None:
        self.staged: dict[Artifact, Staged] = {}
        self.skipped: list[str] = []
        self._lease = lease
        self._stage = stage
        self._is_last_chance = is_last_chance
        versions = lease.run.artifact_set.values_list("version", "content_version")
        self._published = {each for pair in versions for each in pair}

    def fetch(self) -> None:
        run, backend = self._lease.run, self._lease.sandboxes.backend
        files = outputs_in(backend.workspace(run.id, ()).tree.unrestricted, backend.outputs_since(run.id))
        with contextlib.closing(files):  # or an error would leave the current file open
            for file in files:
                self._lease.check()
                try:
                    self._add(file)
                except DiskFull:
                    if self._is_last_chance:
                        raise
                    self._skip(file, NO_ROOM)
                if len(self.skipped) == MAX_LISTED:
                    self.skipped.append("Files after these were not looked at.")
                    break

    def _add(self, file: OutputFile) -> None:
        run = self._lease.run
        version = keys.load(run.id).digest(f"{file.path}\0{file.version}".encode())
        if version in self._published:
            return
        connection.close()  # back to the pool: a download may follow
        is_readable = (
            file.size <= (settings.SNAPSHOT_BYTES if self._is_last_chance else MAX_FILE_BYTES) and file.content
        )
        if is_readable and (content_version := _content_version(run, file)) in self._published:
            return  # it is the same file, restored from a snapshot
        if self._is_last_chance and self._stage.size + file.size > settings.SNAPSHOT_BYTES:
            raise SandboxError(f"the outputs of {run.id} are too large to store, so its workspace is kept")
        if not self._is_last_chance and (problem := _problem(file, list(self.staged))):
            self._skip(file, problem)
        elif file.content:
            staged = self._stage.add(_masked(self._lease, blobs.chunks_of(file.content, file.size)))
            artifact = Artifact(run_id=run.id, turn_id=_turn_id(run), version=version, content_version=content_version)
            artifact.path = file.path
            artifact.size = staged.size
            self.staged[artifact] = staged

    def _skip(self, file: OutputFile, problem: str) -> None:
        self.skipped.append(f"{shorten(file.path, 200)} {problem}")


def confirm_stored(run: Run) -> None:
    """Reads each artifact back, which checks its seals."""
    for artifact in artifacts_of(run.id):
        if sum(map(len, blobs.read(artifact.id))) != artifact.size:
            raise SandboxError(f"{artifact.id} doesn't read back as it was written")


def _turn_id(run: Run) -> str | None:
    return run.active_turn_id or Turn.objects.filter(run=run).order_by("id").values_list("id", flat=True).last()


def _content_version(run: Run, file: OutputFile) -> str:
    assert file.content is not None
    digest = hashlib.sha256(f"{file.path}\0{file.modified_ns}\0".encode())
    for chunk in blobs.chunks_of(file.content, file.size):
        digest.update(chunk)
    file.content.seek(0)
    return keys.load(run.id).digest(digest.digest())


def _problem(file: OutputFile, fresh: list[Artifact]) -> str | None:
    if file.size > MAX_FILE_BYTES:
        return f"is over the limit of {MAX_FILE_BYTES >> 20} MiB."
    if file.content is None:
        return "is not a readable, regular file."
    if len(fresh) == MAX_TURN_FILES or sum(artifact.size for artifact in fresh) + file.size > MAX_TURN_BYTES:
        return f"is past a turn's limit of {MAX_TURN_FILES:,} files or {MAX_TURN_BYTES >> 20} MiB."
    return None


def _masked(lease: Lease, chunks: Iterable[bytes]) -> Iterator[bytes]:
    lease.sandboxes.secrets.learn(known_secrets(lease.run.project_id))
    return lease.sandboxes.secrets.known.mask_chunks(chunks)


def _record(lease: Lease, fresh: list[Artifact], skipped: list[str]) -> None:
    is_reviewed = boundary_of(lease.run).policy.artifact_review
    examined = {artifact.id: exports.examined(artifact) for artifact in fresh if is_reviewed}
    with lease.writing() as writer:
        for artifact in fresh:
            writer.save(artifact)
            ruling = gate.judge(writer, exports.export_of(artifact), subject_id=artifact.id)
            if ruling.verdict is Verdict.ASK:
                exports.hold(writer, artifact, examined.get(artifact.id) or exports.examined(artifact), ruling)
        writer.emit(EventKind.RUN_CHANGED)
        if skipped:
            writer.add_notice("\n".join(["Not published as artifacts:", *skipped]))
