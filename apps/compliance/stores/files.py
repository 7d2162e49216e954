"""A run's files: those in Postgres, and those on its worker."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from django.db.models import Model, QuerySet

from apps.budgets.limits import Limits
from apps.compliance.models import Erasure
from apps.compliance.search.matching import Matcher
from apps.compliance.search.results import Gap, Result
from apps.compliance.search.unpacking import search_file, search_text
from apps.compliance.search.workspaces import search_workspace
from apps.compliance.stores.interface import NOT_DECLARED, Copy, Finding, Place, Store
from apps.compliance.stores.rows import RowStore
from apps.core.errors import Unavailable
from apps.core.text import spoken_seconds
from apps.environments.models import Template, Upload
from apps.environments.shapes import EnvironmentConfig
from apps.lifecycle.ask_host.messages import AREA_PATHS
from apps.lifecycle.models import Host, Leftover
from apps.lifecycle.placement import host_of
from apps.runs.models import Artifact, Run, Snapshot, Tombstone
from apps.runs.snapshots import Content, PackReader, latest_with_files, read_index, snapshots_of
from apps.sealing import blobs
from apps.sealing.models import BlobChunk


class Uploads(RowStore):
    name, label = "uploads", "Uploads"
    categories = "The files that it started with"
    models = (Upload, Template)
    blob_prefixes = ("file",)

    def rows(self, kind: type[Model], run_ids: list[str]) -> QuerySet[Any]:
        return kind._base_manager.none()  # they outlive runs, which take copies

    def copies(self, run: Run) -> Iterator[Copy]:
        yield from super().copies(run)
        environment = run.environment
        for upload in Upload.objects.filter(id__in=[each.file_id for each in _inputs(environment)]).order_by("id"):
            yield Copy(
                f"The upload {upload.id}",
                "It outlives the run. Erase it too, or have its owner delete it.",
                detail=upload.name,
                size=upload.size,
                readers="Its owner, and the project's compliance staff and admins",
                owner=upload.owner.username,
                erasable_id=upload.id,
            )
        for template in Template.objects.filter(id=environment.template_id or ""):
            yield Copy(
                f"The template {template.id}",
                "Its files and settings went into the run. Have its owner change it if they hold this data.",
                detail=template.name or "",
                readers="The project's members",
                retention="Until it is deleted",
                owner=template.owner.username,
            )

    def search(self, run: Run, matcher: Matcher) -> Iterator[Finding]:
        return (("", each) for each in search_inputs(matcher, run.environment))

    def erase(self, erasure: Erasure) -> None:
        super().erase(erasure)
        BlobChunk.objects.filter(key_id__in=erasure.file_ids).delete()

    def remains(self, erasure: Erasure) -> str:
        is_left = BlobChunk.objects.filter(key_id__in=erasure.file_ids).exists()
        return super().remains(erasure) or "An upload is left, unreadable without its key." * is_left


class Artifacts(RowStore):
    name, label = "artifacts", "Artifacts"
    categories = "The files that it published, and patches that were put up for review"
    models = (Artifact,)
    blob_prefixes = ("artifact",)

    def search(self, run: Run, matcher: Matcher) -> Iterator[Finding]:
        for artifact in Artifact.objects.filter(run=run, is_deleted=False).order_by("id"):
            yield from (("", each) for each in search_named(matcher, artifact.path, blobs.read(artifact.id)))


class Snapshots(RowStore):
    name, label = "snapshots", "Snapshots"
    categories = "Its workspace, home folder and packages, as each turn left them"
    duty = "restoring_files"
    models = (Snapshot,)
    blob_prefixes = ("snapshot", "pack")

    def where(self, row: Any) -> str:
        return "A snapshot's note"

    def search(self, run: Run, matcher: Matcher) -> Iterator[Finding]:
        """Each version of a file once, however many snapshots have it."""
        yield from super().search(run, matcher)
        seen: set[tuple[str, str, Content | None]] = set()
        for snapshot in snapshots_of(run.id).filter(has_files=True):
            reader = PackReader(snapshot)
            for path, entry in read_index(snapshot).items():
                if (version := (path, entry.target, entry.content)) in seen:
                    continue
                seen.add(version)
                area, _, relative = path.partition("/")
                content = reader.read(entry.content) if entry.content else [entry.target.encode(errors="replace")]
                yield from (("", each) for each in search_named(matcher, AREA_PATHS[area].format(relative), content))


class Workspace(Store):
    name, label = "workspace", "Live workspace"
    categories = "Its files, home folder and packages, not encrypted"
    readers = f"{Store.readers}. Also whoever administers the worker's machine."
    place, duty = Place.WORKER, "isolation"
    models = (Tombstone, Leftover)
    folders = tuple(
        f"runs/*/{name}"
        for name in (
            "workspace",
            "home",
            "env",
            "baseline",
            "rehearsal",
            "placeholders",
            "placement",
            "system",
            "shipped",
            "backend",
        )
    )

    def copies(self, run: Run) -> Iterator[Copy]:
        idle = f"Until it has been idle for {spoken_seconds(Limits.of(run.project_id).idle_seconds)}"
        if run.has_sandbox and run.host_id:
            host = host_of(run)
            name, region = (host.label, host.region) if host else ("a removed worker", "")
            saved = latest_with_files(run.id)  # the disk is measured only now and then
            size = run.disk_bytes or (saved.size if saved else None)
            yield Copy(detail=f"On {name}", size=size, region=region or NOT_DECLARED, retention=idle)
        for host_id in _former_hosts(run):
            yield Copy(detail=f"An older folder on {host_id}", retention="Until that worker answers")

    def search(self, run: Run, matcher: Matcher) -> Iterator[Finding]:
        for host_id in _former_hosts(run):
            yield "", Gap(where=host_id, why="A worker that it left has not yet deleted its older folder")
        if not run.has_sandbox or not run.host_id:
            return
        if (host := host_of(run)) and host.answers:
            with contextlib.suppress(Unavailable):
                yield from (("", each) for each in search_workspace(run, matcher.values))
                return
        yield "", Gap(where=host.label if host else run.host_id, why="The worker that has its files didn't answer")

    def remains(self, erasure: Erasure) -> str:
        """The worker kills the run's processes, deletes its folder, looks again, and only then reports."""
        return " ".join(
            f"The worker {host.label} {'has not removed it yet' if host.answers else 'is not answering'}."
            for host in Host.objects.timed().filter(id__in=_owing_hosts(erasure))
        )

    def unreached(self, erasure: Erasure) -> Iterator[Copy]:
        owing = _owing_hosts(erasure)
        for host_id in sorted(owing - set(Host.objects.values_list("id", flat=True))):
            yield Copy(
                f"The disk of the removed worker {host_id}",
                "It may still have the files, not encrypted. Wipe its data folder, or confirm that the disk is gone.",
            )


def search_named(matcher: Matcher, path: str, content: Iterable[bytes]) -> Iterator[Result]:
    yield from search_text(matcher, f"The name of {path}", path)
    yield from search_file(matcher, path, content)


def search_inputs(matcher: Matcher, environment: EnvironmentConfig) -> Iterator[Result]:
    for file in _inputs(environment):
        yield from search_named(matcher, file.path, blobs.read(file.id))


def _inputs(environment: EnvironmentConfig) -> list[Any]:
    return [*environment.files, *environment.archives]


def _former_hosts(run: Run) -> list[str]:
    return sorted(set(Leftover.objects.filter(run_id=run.id).values_list("host_id", flat=True)))


def _owing_hosts(erasure: Erasure) -> set[str]:
    waiting = Tombstone.objects.filter(run_id__in=erasure.run_ids, workspace_removed=False)
    left = Leftover.objects.filter(run_id__in=erasure.run_ids)
    return {*waiting.values_list("host_id", flat=True), *left.values_list("host_id", flat=True)}
