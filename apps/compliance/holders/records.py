"""Text in records that outlive any erasure, such as a waiver's reason. Each text of a record is a holder of its own.

Its id is the text's name, a dot, and the record's id: `reason.waiver_…`.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Model, QuerySet
from django.urls import reverse

from apps.accounts.models import Project
from apps.compliance.data_map import NOBODY_NAMED
from apps.compliance.holders.interface import BLANK, Erasing, Holder, Kind
from apps.compliance.models import Trace
from apps.compliance.search.searcher import Searcher
from apps.compliance.stores.interface import Finding, as_findings
from apps.compliance.stores.rows import sealed_names
from apps.compliance.stores.stored_values import search_value, texts_in
from apps.core.errors import Conflict
from apps.core.ids import made_at
from apps.core.paging import batches
from apps.sealing.errors import KeyGone
from apps.vault.masking import known_secrets


def _in_traced_projects(rows: QuerySet[Any], trace: Trace) -> QuerySet[Any]:
    return rows.filter(project_id__in=trace.project_ids)


@dataclass(frozen=True)
class Record:
    """How to find and name the rows of one model."""

    model: type[Model]
    name: Callable[[Any], str]  # such as "the vault Payments"
    home_url: Callable[[Any], str] = lambda row: ""
    owner: Callable[[Any], str] = lambda row: NOBODY_NAMED
    owner_id: Callable[[Any], str | None] = lambda row: None  # whose own secrets are masked in it
    project_ids: Callable[[Any], list[str]] = lambda row: [row.project_id]
    covered: Callable[[QuerySet[Any], Trace], QuerySet[Any]] = _in_traced_projects
    number_prefix: str = ""  # for a model whose rows have numbers, and no ids

    @property
    def id_prefix(self) -> str:
        return self.number_prefix or f"{vars(self.model)['id_prefix']}_"

    def id_of(self, row: Any) -> str:
        return f"{self.number_prefix}{row.pk}"

    def with_ids(self, record_ids: Collection[str]) -> QuerySet[Any]:
        if not self.number_prefix:
            return self.model._default_manager.filter(pk__in=record_ids)
        numbers = [record_id.removeprefix(self.number_prefix) for record_id in record_ids]
        return self.model._default_manager.filter(pk__in=[each for each in numbers if each.isdecimal()])


class RecordText(Kind):
    """One field of a record. Erasing it blanks the field."""

    store = "notes"

    def __init__(self, record: Record, field: str, noun: str = "", *, blank: object = BLANK) -> None:
        self.record = record
        self.field = field
        self.noun = noun or field
        self.prefix = f"{field}.{record.id_prefix}"
        self._blank = blank

    @property
    def columns(self) -> tuple[str, ...]:
        """Return the fields of the model that the text is in."""
        is_sealed = self.field in sealed_names(self.record.model)
        return (f"sealed_{self.field}" if is_sealed else self.field,)

    def read(self, row: Any) -> object:
        return getattr(row, self.field)

    def write_blank(self, row: Any) -> None:
        setattr(row, self.field, self._blank)
        row.save(update_fields=self.columns)

    def why_kept(self, row: Any) -> str:
        """Return why the text can't be erased and what to do, or "" if it can."""
        return ""

    def effect(self) -> str:
        return "Erasing blanks this text. The rest of its record stays."

    def describe(self, ids: Collection[str]) -> Iterator[Holder]:
        slugs = dict(Project.objects.values_list("id", "slug"))
        for row in self._rows(ids):
            if not self._has_words(row):
                continue
            holder_id = self._holder_id(row)
            project_ids = self.record.project_ids(row)
            why_kept = self.why_kept(row)
            yield Holder(
                id=holder_id,
                noun=self.noun,
                title=self._masked(row, f"The {self.noun} of {self.record.name(row)}"),
                owner=self.record.owner(row),
                project=", ".join(sorted(slugs[each] for each in project_ids)) or "all projects",
                project_ids=tuple(project_ids),
                url=reverse("holder", args=[holder_id]),
                created_at=getattr(row, "created_at", None) or made_at(self._dated_id(row)),
                erasing=Erasing.NEVER if why_kept else Erasing.TEXT,
                explanation=why_kept or self.effect(),
                home_url=self.record.home_url(row),
            )

    def rows_to_search(self, trace: Trace) -> Iterator[Any]:
        for batch in batches(self.record.covered(self.record.model._default_manager.all(), trace), 100):
            yield from filter(self._has_words, batch)

    def secrets_scope(self, row: Any) -> tuple[str, str]:
        project_ids = self.record.project_ids(row)
        return project_ids[0] if project_ids else "", self.record.owner_id(row) or ""

    def search(self, row: Any, searcher: Searcher) -> Iterator[Finding]:
        is_in_one_project = len(self.record.project_ids(row)) == 1  # whose secrets the searcher masks
        value = self.read(row) if is_in_one_project else self._masked_text(row)
        return as_findings(search_value(searcher, f"Its {self.noun}", value))

    def hit_fields(self, row: Any) -> dict[str, str]:
        return {"holder_id": self._holder_id(row)}

    def lock(self, row: Any) -> bool:
        return any(map(self._has_words, self._rows([self._holder_id(row)]).select_for_update(no_key=True)))

    def shown_text(self, holder_id: str) -> str:
        return self._masked_text(self._rows([holder_id]).get())

    def blank(self, holder_id: str) -> None:
        for row in self._rows([holder_id]).select_for_update(no_key=True):
            if why_kept := self.why_kept(row):
                raise Conflict(why_kept)
            self.write_blank(row)
        if any(map(self._has_words, self._rows([holder_id]))):
            raise RuntimeError(f"{holder_id} still has its text.")  # the receipt will say that this was checked

    def _rows(self, holder_ids: Collection[str]) -> QuerySet[Any]:
        return self.record.with_ids([holder_id.partition(".")[2] for holder_id in holder_ids])

    def _holder_id(self, row: Any) -> str:
        return f"{self.field}.{self.record.id_of(row)}"

    def _dated_id(self, row: Any) -> str:
        return row.project_id if self.record.number_prefix else row.pk

    def _has_words(self, row: Any) -> bool:
        with contextlib.suppress(KeyGone):  # it was deleted meanwhile
            return any(text not in ("", BLANK) for text in texts_in(self.read(row)))
        return False

    def _masked_text(self, row: Any) -> str:
        return self._masked(row, "\n".join(texts_in(self.read(row))))

    def _masked(self, row: Any, text: str) -> str:
        """Mask the secrets of each of the row's projects. A row of the whole installation is in all of them."""
        project_ids = self.record.project_ids(row) or Project.objects.values_list("id", flat=True)
        for project_id in project_ids:
            text = known_secrets(project_id, self.record.owner_id(row) or "").mask_text(text)
        return text


class KeptText(RecordText):
    """Text that no erasure can change. `advice` says why, and what to do."""

    store = "settings"

    def __init__(
        self,
        record: Record,
        field: str,
        advice: str,
        *,
        noun: str = "",
        columns: tuple[str, ...] = (),
        read: Callable[[Any], object] | None = None,
    ) -> None:
        super().__init__(record, field, noun)
        self._advice = advice
        self._columns = columns
        self._read = read

    @property
    def columns(self) -> tuple[str, ...]:
        return self._columns or super().columns

    def read(self, row: Any) -> object:
        if self._read:
            return self._read(row)
        return [getattr(row, column.removeprefix("sealed_")) for column in self.columns]

    def why_kept(self, row: Any) -> str:
        return self._advice

    def lock(self, row: Any) -> bool:
        return True  # nothing erases it


def project_page(name: str) -> Callable[[Any], str]:
    return lambda row: reverse(name, args=[row.project.slug])
