"""Publishing the files under /workspace/outputs at the end of a turn."""

from django.db import transaction

from apps.approvals import gate
from apps.core.text import shorten
from apps.execution.lease import Lease
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import Verdict
from apps.runs.models import Artifact, EventKind
from apps.sandboxes.protocol import OutputFile
from apps.sealing import blobs, keys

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
            artifact.size = blobs.write(artifact.id, file.content, key_id=run.id, size=file.size)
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


def _record(lease: Lease, fresh: list[Artifact], skipped: list[str]) -> None:
    with lease.writing() as writer:
        for artifact in fresh:
            export = Action(kind=ActionKind.EXPORT, paths=[artifact.path])
            ruling = gate.judge(writer, export, subject_id=artifact.id)
            if ruling.verdict is Verdict.ALLOW:
                writer.save(artifact)
            else:
                blobs.delete(artifact.id)
                skipped.append(f"{artifact.path}: {ruling.because}")
        writer.emit(EventKind.RUN_CHANGED)
        if skipped:
            writer.add_notice("\n".join(["Not published as artifacts:", *skipped]))
