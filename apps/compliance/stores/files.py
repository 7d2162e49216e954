"""The stores for a run's files in Postgres: uploads, artifacts and snapshots."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.db.models import Model, QuerySet

from apps.compliance.models import Erasure
from apps.compliance.search import baselines
from apps.compliance.search.results import Result
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.interface import Copy, Finding, as_findings
from apps.compliance.stores.locating import stored_in
from apps.compliance.stores.rows import RowStore
from apps.environments.config_types import EnvironmentConfig
from apps.environments.models import Template, Upload
from apps.lifecycle.ask_host.messages import AREA_PATHS
from apps.runs.models import Artifact, Run, Snapshot
from apps.runs.snapshots import Content, Index, PackReader, read_index, snapshots_of
from apps.sealing import blobs
from apps.sealing.models import BlobChunk


class Uploads(RowStore):
    name = "uploads"
    label = "Uploads"
    categories = "The files that it started with"
    models = (Upload, Template)
    blob_prefixes = ("file",)

    def rows(self, model: type[Model], run_ids: list[str]) -> QuerySet[Any]:
        return model._base_manager.none()  # uploads and templates outlive runs, which take copies of them

    def copies(self, run: Run) -> Iterable[Copy]:
        return [*super().copies(run), *(copy for _, copy in self.copies_with_advice([run]))]

    def copies_with_advice(self, runs: Sequence[Run]) -> Iterator[tuple[Run, Copy]]:
        original_ids = {run.id: [*upload_ids_of(run), run.environment.template_id or ""] for run in runs}
        originals = {copy.erasable_id: copy for copy in self._originals(set().union(*original_ids.values()))}
        for run in runs:
            yield from ((run, originals[each]) for each in original_ids[run.id] if each in originals)

    def _originals(self, ids: set[str]) -> Iterator[Copy]:
        for upload in Upload.objects.filter(id__in=ids).select_related("owner"):
            yield Copy(
                f"The upload {upload.id}",
                "It outlives the run. Erase it too, or have its owner delete it.",
                detail=upload.name,
                size=upload.size,
                readers="Its owner, and the project's compliance staff and admins",
                owner=upload.owner.username,
                erasable_id=upload.id,
            )
        for template in Template.objects.filter(id__in=ids).select_related("owner"):
            yield Copy(
                f"The template {template.id}",
                "Its files and settings went into the run. Erase it too, or confirm that it doesn't hold this data.",
                detail=template.name or "",
                readers="The project's members",
                retention="Until it is deleted",
                owner=template.owner.username,
                erasable_id=template.id,
            )

    def search(self, run: Run, searcher: Searcher) -> Iterator[Finding]:
        return as_findings(search_inputs(searcher, run.environment))

    def is_on_receipt(self, erasure: Erasure) -> bool:
        return super().is_on_receipt(erasure) or any(each.startswith("template_") for each in erasure.other_ids)

    def erase(self, erasure: Erasure) -> None:
        super().erase(erasure)
        self._shared_blobs(erasure).delete()

    def remains(self, erasure: Erasure) -> str:
        is_left = self._shared_blobs(erasure).exists() or Template.objects.filter(id__in=erasure.other_ids).exists()
        if rows_left := super().remains(erasure):
            return rows_left
        return "An upload or a template is left, unreadable without its key." if is_left else ""

    def _shared_blobs(self, erasure: Erasure) -> QuerySet[BlobChunk]:
        return BlobChunk.objects.filter(key_id__in=[*erasure.file_ids, *erasure.other_ids])


class Artifacts(RowStore):
    name = "artifacts"
    label = "Artifacts"
    categories = "The files that it published, and patches that were put up for review"
    models = (Artifact,)
    blob_prefixes = ("artifact",)

    def search(self, run: Run, searcher: Searcher) -> Iterator[Finding]:
        for artifact in Artifact.objects.filter(run=run, is_deleted=False).order_by("id"):
            results = search_name_and_content(searcher, artifact.path, blobs.read(artifact.id))
            yield from as_findings(stored_in(results, artifact.id))


class Snapshots(RowStore):
    name = "snapshots"
    label = "Snapshots"
    categories = "Its workspace, home folder and packages, as each turn left them"
    duty = "restoring_files"
    models = (Snapshot,)
    blob_prefixes = ("snapshot", "pack")

    def where(self, row: Any) -> str:
        return "A snapshot's note"

    def search(self, run: Run, searcher: Searcher) -> Iterator[Finding]:
        """Search each version of a file once, in the first snapshot that has it."""
        yield from super().search(run, searcher)
        seen: set[tuple[str, str, Content | None]] = set()
        digests: set[str] = set()
        for snapshot in snapshots_of(run.id).filter(has_files=True).reverse():
            index = read_index(snapshot)
            new = {path: entry for path, entry in index.items() if (path, entry.target, entry.content) not in seen}
            seen.update((path, entry.target, entry.content) for path, entry in new.items())
            digests.update(entry.content.digest for entry in new.values() if entry.content)
            results = _search_snapshot(searcher, PackReader(snapshot), index, new, digests)
            yield from as_findings(stored_in(results, snapshot.id))


def _search_snapshot(
    searcher: Searcher, reader: PackReader, index: Index, new: Index, searched_digests: set[str]
) -> Iterator[Result]:
    baseline_index = index.get(f"{baselines.AREA}/{baselines.INDEX}")
    for path, entry in new.items():
        area, _, relative = path.partition("/")
        where = AREA_PATHS[area].format(relative)
        if entry.content is None:
            yield from search_name_and_content(searcher, where, [entry.target.encode(errors="replace")])
        elif (area, relative) == (baselines.AREA, baselines.CONTENT) and baseline_index and baseline_index.content:
            listing = b"".join(reader.read(baseline_index.content))
            yield from baselines.search_baseline(searcher, listing, reader.read(entry.content), searched_digests)
        elif entry is baseline_index:
            yield from baselines.search_index(searcher, b"".join(reader.read(entry.content)))
        else:
            yield from search_name_and_content(searcher, where, reader.read(entry.content), entry.content.digest)


def search_name_and_content(
    searcher: Searcher, path: str, content: Iterable[bytes], digest: str = ""
) -> Iterator[Result]:
    yield from searcher.text(f"The name of {path}", path)
    yield from searcher.file(path, content, digest)


def search_inputs(searcher: Searcher, environment: EnvironmentConfig) -> Iterator[Result]:
    for file in input_files(environment):
        yield from stored_in(search_name_and_content(searcher, file.path, blobs.read(file.id)), file.id)


def upload_ids_of(run: Run) -> list[str]:
    return sorted({file.file_id for file in input_files(run.environment) if file.file_id})


def input_files(environment: EnvironmentConfig) -> list[Any]:
    """Return the files and archives that a run in this environment starts with."""
    return [*environment.files, *environment.archives]
