"""The holders that are sealed under a key of their own, and are erased whole by destroying it."""

import base64
import copy
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar

from django.db.models import QuerySet
from django.urls import reverse

from apps.compliance.holders.interface import Holder, Kind, in_project
from apps.compliance.models import Trace
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.files import input_files, search_inputs, search_name_and_content
from apps.compliance.stores.interface import Finding, as_findings
from apps.compliance.stores.rows import ROWS_AT_ONCE, search_row
from apps.compliance.stores.stored_values import search_value, texts_in
from apps.core.paging import batches
from apps.environments.models import Template, Upload
from apps.runs.models import Run, SavedAgent
from apps.sealing import blobs
from apps.sealing.errors import KeyGone
from apps.vault.masking import known_secrets


class Runs(Kind):
    prefix = "run_"

    def describe(self, ids: Collection[str]) -> Iterator[Holder]:
        columns = ("sealed_title", "forked_from", "created_at", "is_held", "owner__username", "project__slug")
        for run in Run.objects.filter(id__in=ids).select_related("owner", "project").only(*columns):
            title = _unless_key_is_gone(getattr, run, "title") or "Untitled run"
            yield Holder(
                id=run.id,
                noun="run",
                title=f"Fork: {title}" if run.forked_from else title,  # a fork starts with its original's title
                owner=run.owner.username,
                url=reverse("run", args=[run.id]),
                created_at=run.created_at,
                is_run=True,
                is_held=run.is_held,
                **in_project(run.project),
            )


class _KeyOwners(Kind):
    model: ClassVar[type[Upload | Template | SavedAgent]]
    noun: ClassVar[str]
    hit_field: ClassVar[str]
    explanation: ClassVar[str] = ""

    def describe(self, ids: Collection[str]) -> Iterator[Holder]:
        rows: Any = self.model._default_manager.filter(id__in=ids)
        secrets_of = functools.cache(known_secrets)
        for row in rows.select_related("owner", "project"):
            name = _unless_key_is_gone(self.name_of, row) or row.id
            secrets = secrets_of(*self.secrets_scope(row))
            yield Holder(
                id=row.id,
                noun=self.noun,
                title=f"The {self.noun} {secrets.mask_text(name)}",
                owner=row.owner.username,
                url=reverse("holder", args=[row.id]),
                created_at=row.created_at,
                explanation=self.explanation,
                home_url=self.home_url(row),
                **in_project(row.project),
            )

    def name_of(self, row: Any) -> str | None:
        return row.name

    def home_url(self, row: Any) -> str:
        return ""

    def count(self, trace: Trace) -> int:
        return self._covered_by(trace).count()

    def rows_to_search(self, trace: Trace) -> Iterator[Any]:
        for batch in batches(self._covered_by(trace), ROWS_AT_ONCE):
            yield from batch

    def secrets_scope(self, row: Any) -> tuple[str, str]:
        return row.project_id, row.owner_id

    def hit_fields(self, row: Any) -> dict[str, str]:
        return {"holder_id": row.id, self.hit_field: row.id}

    def lock(self, row: Any) -> bool:
        return self.model._default_manager.filter(id=row.id).select_for_update().exists()

    def _covered_by(self, trace: Trace) -> QuerySet[Any]:
        return self.model._default_manager.filter(project_id__in=trace.project_ids)


class Uploads(_KeyOwners):
    prefix = "file_"
    store = "uploads"
    model = Upload
    noun = "upload"
    hit_field = "upload_id"

    def search(self, row: Upload, searcher: Searcher) -> Iterator[Finding]:
        yield from as_findings(search_name_and_content(searcher, row.name, blobs.read(row.id)))


class Templates(_KeyOwners):
    prefix = "template_"
    store = "uploads"
    model = Template
    noun = "template"
    hit_field = "template_id"
    explanation = "Erasing deletes the whole template, so no new run can start from it. Earlier runs keep their copies."

    def home_url(self, row: Template) -> str:
        return reverse("template", args=[row.project.slug, row.id])

    def search(self, row: Template, searcher: Searcher) -> Iterator[Finding]:
        yield from as_findings(search_row(searcher, "Its name or settings", row))
        yield from as_findings(search_inputs(searcher, row.environment))

    def shown_text(self, holder_id: str) -> str:
        """Its variables, commands and files' content are left out, because the API shows them to nobody."""
        template = Template.objects.get(id=holder_id)
        lines = [template.name or "", *(file.path for file in input_files(template.environment))]
        return known_secrets(*self.secrets_scope(template)).mask_text("\n".join(filter(None, lines)))


class SavedAgents(_KeyOwners):
    prefix = "agent_"
    store = "saved_agents"
    model = SavedAgent
    noun = "saved agent"
    hit_field = "saved_agent_id"
    explanation = "Erasing deletes the whole agent, so no program can start from it. Earlier runs keep their copies."

    def name_of(self, row: SavedAgent) -> str | None:
        return row.fields.get("name")

    def search(self, row: SavedAgent, searcher: Searcher) -> Iterator[Finding]:
        fields = copy.deepcopy(row.fields)
        inline_files = list(_take_inline_files(fields.get("default_environment")))
        for name, value in fields.items():
            yield from as_findings(search_value(searcher, f"Its {name.replace('_', ' ')}", value))
        for path, encoded in inline_files:
            yield from as_findings(searcher.file(path, [base64.b64decode(encoded)]))

    def shown_text(self, holder_id: str) -> str:
        """The default environment is left out, because the API shows its variables and files to nobody."""
        agent = SavedAgent.objects.get(id=holder_id)
        parts = []
        for name, value in agent.fields.items():
            if name != "default_environment" and (text := "\n".join(texts_in(value))):
                parts.append(f"{name}:\n{text}")
        return known_secrets(*self.secrets_scope(agent)).mask_text("\n\n".join(parts))


def _take_inline_files(settings: object) -> Iterator[tuple[str, str]]:
    """Remove the files' base64 from an environment's settings, and yield it with each file's path."""
    if isinstance(settings, list):
        for item in settings:
            yield from _take_inline_files(item)
    elif isinstance(settings, dict):
        if settings.get("type") in ("inline", "archive") and isinstance(settings.get("data"), str):
            yield settings.get("path") or "An archive", settings.pop("data")
        yield from _take_inline_files(list(settings.values()))


def _unless_key_is_gone(read: Callable[..., str | None], *arguments: object) -> str | None:
    """After a restore, what was erased has a row but no key."""
    try:
        return read(*arguments)
    except KeyGone:
        return None
