"""The filters on the audit log that its page, its list route and its export share."""

from datetime import date, timedelta
from typing import Annotated, Literal

from django.db.models import Q, QuerySet
from django.utils import timezone
from pydantic import BaseModel, Field, StringConstraints

from apps.accounts.access import Access, readable_audit
from apps.audit.log import SYSTEM
from apps.audit.models import Entry
from apps.core.errors import BadRequest
from apps.core.ids import made_on_days
from apps.exports.audit_words.catalog import DOWNLOADS, GROUPS

FilterText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^[^\x00]*$")]
Period = Literal["", "today", "7_days", "30_days", "this_week", "last_week", "this_month", "last_month"]

PERIOD_LABELS: dict[Period, str] = {
    "today": "Today",
    "7_days": "The last 7 days",
    "30_days": "The last 30 days",
    "this_week": "This week",
    "last_week": "Last week",
    "this_month": "This month",
    "last_month": "Last month",
}
GROUP_PREFIX = "group:"
DOWNLOADS_FILTER = f"{GROUP_PREFIX}downloads"
ANY_MODEL = "model:"  # as an actor. Each reviewing model's name starts with it
MODEL_ACTIONS = ("approval.approved", "approval.denied", "approval.advised")
# Release 0.1.0 recorded only the verdict on reading a workspace. No other verdict for a person lacks a subject.
OLDER_READS = Q(action="action.allowed", subject_id="") & ~Q(actor_id=SYSTEM.id)


class AuditFilters(BaseModel):
    """The days are UTC's, and both are included."""

    run: FilterText = ""
    actor: FilterText = Field("", description=f"A name, `system`, or `{ANY_MODEL}` for auto-review.")
    action: FilterText = Field("", description=f"The start of an action, or `{GROUP_PREFIX}NAME`.")
    project: FilterText = ""
    period: Period = ""
    since: date | None = None
    until: date | None = None

    def entries(self, access: Access) -> QuerySet[Entry]:
        entries = readable_audit(access).filter(made_on_days(Entry.id_prefix, "time", *self.days()))
        if self.project:
            entries = entries.filter(project_id=access.project(self.project).id)
        if self.run:
            entries = entries.filter(run_id=self.run)
        if self.actor == ANY_MODEL:
            entries = entries.filter(actor_name__istartswith=ANY_MODEL, action__in=MODEL_ACTIONS)
        elif self.actor:
            entries = entries.filter(actor_name__iexact=self.actor)
        if self.action:
            entries = entries.filter(self._with_action())
        return entries

    def days(self) -> tuple[date | None, date | None]:
        """Return the first and the last day that are within both the period and the dates."""
        if not self.period:
            return self.since, self.until
        first, last = days_of(self.period, timezone.now().date())
        return max(first, self.since or first), min(last, self.until or last)

    def applied(self) -> dict[str, str]:
        """Return the filters that are set, with a period as the days that it stands for today."""
        since, until = self.days()
        values = self.model_dump(exclude={"period"}) | {"since": since, "until": until}
        return {name: str(value) for name, value in values.items() if value}

    def _with_action(self) -> Q:
        if not self.action.startswith(GROUP_PREFIX):
            return Q(action__startswith=self.action)
        if self.action == DOWNLOADS_FILTER:
            return Q(action__in=list(DOWNLOADS)) | OLDER_READS
        if group := GROUPS.get(self.action.removeprefix(GROUP_PREFIX)):
            return Q(action__in=list(group.phrases))
        raise BadRequest(f"There is no such group of actions. The groups are {', '.join(GROUPS)}.", param="action")


def days_of(period: Period, today: date) -> tuple[date, date]:
    """Return the period's first and last day. A week starts on Monday."""
    monday = today - timedelta(days=today.weekday())
    first_of_month = today.replace(day=1)
    end_of_last_month = first_of_month - timedelta(days=1)
    return {
        "today": (today, today),
        "7_days": (today - timedelta(days=6), today),
        "30_days": (today - timedelta(days=29), today),
        "this_week": (monday, today),
        "last_week": (monday - timedelta(days=7), monday - timedelta(days=1)),
        "this_month": (first_of_month, today),
        "last_month": (end_of_last_month.replace(day=1), end_of_last_month),
    }[period]
