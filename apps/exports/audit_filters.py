"""The filters on the audit log that its page, its list route and its export share."""

from datetime import date
from typing import Annotated

from django.db.models import QuerySet
from pydantic import BaseModel, StringConstraints

from apps.accounts.access import Access, readable_audit
from apps.audit.models import Entry
from apps.core.ids import made_on_days

FilterText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^[^\x00]*$")]


class AuditFilters(BaseModel):
    """The days are UTC's, and both are included."""

    run: FilterText = ""
    actor: FilterText = ""
    action: FilterText = ""
    project: FilterText = ""
    since: date | None = None
    until: date | None = None

    def entries(self, access: Access) -> QuerySet[Entry]:
        entries = readable_audit(access).filter(made_on_days(Entry.id_prefix, "time", self.since, self.until))
        if self.project:
            entries = entries.filter(project_id=access.project(self.project).id)
        if self.run:
            entries = entries.filter(run_id=self.run)
        if self.actor:
            entries = entries.filter(actor_name__iexact=self.actor)
        if self.action:
            entries = entries.filter(action__startswith=self.action)
        return entries
