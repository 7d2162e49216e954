"""What one erasure covers, and whether the caller may erase it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from apps.accounts.access import Access
from apps.compliance.data_map import copies_with_advice
from apps.compliance.holders import registry as holders
from apps.compliance.holders.interface import Erasing, Holder
from apps.compliance.models import Hit, Trace, officers_projects
from apps.compliance.receipts import LeftCopy
from apps.compliance.stores.registry import EXPORTS
from apps.core.errors import BadRequest
from apps.environments.models import Upload
from apps.runs.models import Run

MAX_AT_ONCE = 10_000


@dataclass(frozen=True)
class Selection:
    runs: list[Run]
    uploads: list[Upload]
    others: list[Holder] = field(default_factory=list)  # templates, saved agents and texts in records

    @cached_property
    def ids(self) -> list[str]:
        return [run.id for run in self.runs] + [row.id for row in self.uploads] + [other.id for other in self.others]

    @cached_property
    def holders(self) -> list[Holder]:
        return list(holders.describe(self.ids).values())

    @property
    def key_ids(self) -> list[str]:
        keyless = {other.id for other in self.others if other.erasing is Erasing.TEXT}
        return [holder_id for holder_id in self.ids if holder_id not in keyless]

    @property
    def project_ids(self) -> list[str]:
        project_ids = {run.project_id for run in self.runs} | {upload.project_id for upload in self.uploads}
        return sorted(project_ids.union(*(other.project_ids for other in self.others)))

    @property
    def oldest_at(self) -> datetime:
        rows: list[Run | Upload | Holder] = [*self.runs, *self.uploads, *self.others]
        return min(row.created_at for row in rows)

    def traces_with_hits(self) -> list[Trace]:
        hits = Hit.objects.filter(holder_id__in=self.ids, gap_count=0)
        return list(Trace.objects.filter(id__in=hits.values("trace_id")).order_by("id"))

    def left_copies(self) -> list[LeftCopy]:
        """Return the copies that a person must deal with, apart from those in this selection."""
        ids = set(self.ids)
        left = []
        for store, run, copy in copies_with_advice(self.runs):
            if copy.erasable_id not in ids:
                left.append(LeftCopy(store, copy, run_id=run.id))
        return left + [LeftCopy(EXPORTS, copy) for copy in EXPORTS.copies_of_uploads(self.uploads)]


def select_for_erasure(access: Access, ids: Iterable[str]) -> Selection:
    """Look up the holders, and refuse them all if the caller may not erase one."""
    officers_projects(access)
    ids = sorted(set(ids))
    if not 1 <= len(ids) <= MAX_AT_ONCE:
        raise BadRequest(f"Choose from 1 to {MAX_AT_ONCE:,} runs, uploads or other things to erase.", param="run_ids")
    chosen = holders.describe_for(access, ids)
    for holder in chosen:
        if not holder.is_erasable:
            raise BadRequest(f"{holder.title} can't be erased. {holder.explanation}", param="other_ids")
    runs = Run.objects.filter(id__in=ids).select_related("owner", "project").order_by("id")
    uploads = Upload.objects.filter(id__in=ids).select_related("owner").order_by("id")
    others = [holder for holder in chosen if not holder.id.startswith(("run_", "file_"))]
    return Selection(list(runs), list(uploads), others)
