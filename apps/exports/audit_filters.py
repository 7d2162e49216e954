from datetime import date
from typing import Annotated

from django.db.models import QuerySet
from pydantic import BaseModel, StringConstraints

from apps.accounts.access import Access, readable_audit
from apps.audit.models import Entry
from apps.core.ids import made_on_days

Word = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^[^\x00]*$")]
LOOKUPS = {"run": "run_id", "actor": "actor_name__iexact", "action": "action__startswith"}


class AuditFilters(BaseModel):
    """The days are UTC's, and both are included."""

    run: Word = ""
    actor: Word = ""
    action: Word = ""
    project: Word = ""
    since: date | None = None
    until: date | None = None

    def entries(self, access: Access) -> QuerySet[Entry]:
        entries = readable_audit(access).filter(made_on_days(Entry.id_prefix, "time", self.since, self.until))
        if self.project:
            entries = entries.filter(project_id=access.project(self.project).id)
        return entries.filter(**{lookup: value for name, lookup in LOOKUPS.items() if (value := getattr(self, name))})
