"""Publishing the files under /workspace/outputs at the end of a turn."""

from collections.abc import Iterable, Iterator

from django.db import transaction

from apps.approvals import exports, gate
from apps.core.text import shorten
from apps.execution.lease import Lease
from apps.policy.decide import Verdict
from apps.runs.models import Artifact, EventKind
from apps.runs.selectors import boundary_of
from apps.sandboxes.protocol import OutputFile
from apps.sealing import blobs, keys
from apps.vault.selectors import known_secrets

MAX_FILE_BYTES = 200 * 2**20
MAX_TURN_BYTES = 500 * 2**20
MAX_TURN_FILES = 1000
MAX_LISTED = 20


@transaction.atomic
def publish_artifacts(lease: Lease) -> None:
    """Publishes what is new or was written since an earlier turn. The run's lock is taken only at the end."""
    run = lease.run
    published = set(Artifact.objects.filter(run=run).values_list("version", flat=True))
    fresh: list[Artifact] = []
    skipped: list[str] = []
    for file in lease.sandboxes.backend.outputs(run.id):
        lease.check()
        version = keys.load(run.id).digest(f"{file.path}\0{file.version}".encode())
        if version in published:
            continue
        if problem := _problem(file, fresh):
            skipped.append(f"{shorten(file.path, 200)} {problem}")
            if len(skipped) == MAX_LISTED:
                skipped.append("Files after these were not looked at.")
                break
        elif file.content:
            artifact = Artifact(run_id=run.id, turn_id=run.active_turn_id, version=version)
            artifact.path = file.path
            artifact.size = blobs.store(
                artifact.id, _masked(lease, blobs.chunks_of(file.content, file.size)), key_id=run.id
            )
            fresh.append(artifact)
    if fresh or skipped:
        _record(lease, fresh, skipped)


def _problem(file: OutputFile, fresh: list[Artifact]) -> str | None:
    if file.content is None:
        return "is not a readable, regular file."
    if file.size > MAX_FILE_BYTES:
        return f"is over the limit of {MAX_FILE_BYTES >> 20} MiB."
    if len(fresh) == MAX_TURN_FILES or sum(artifact.size for artifact in fresh) + file.size > MAX_TURN_BYTES:
        return f"is past a turn's limit of {MAX_TURN_FILES:,} files or {MAX_TURN_BYTES >> 20} MiB."
    return None


def _masked(lease: Lease, chunks: Iterable[bytes]) -> Iterator[bytes]:
    lease.sandboxes.learn(known_secrets(lease.run.project_id))
    return lease.sandboxes.secrets.mask_chunks(chunks)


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
