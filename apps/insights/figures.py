"""How often a project's reviewers are asked, how long they take, and how often they approve."""

import statistics
from dataclasses import dataclass, field
from datetime import date, timedelta

from django.db.models import Count, Exists, OuterRef
from django.utils import timezone

from apps.approvals.models import Approval, ApprovalStatus, Decision
from apps.core.ids import made_on_days
from apps.runs.models import Run


@dataclass
class Figures:
    runs: int = 0
    asks: int = 0
    approved: int = 0
    waits: list[float] = field(default_factory=list)  # in seconds, for each request that people decided

    @property
    def asks_per_run(self) -> float | None:
        return self.asks / self.runs if self.runs else None

    @property
    def median_seconds(self) -> float | None:
        return statistics.median(self.waits) if self.waits else None

    @property
    def approval_rate(self) -> float | None:
        return self.approved / len(self.waits) if self.waits else None


def daily_figures(project_id: str, days: int) -> tuple[Figures, dict[date, Figures]]:
    """Return the figures in all, and by day in UTC. A request counts for the day on which its run started."""
    today = timezone.now().date()
    dates = [today - timedelta(days=days_ago) for days_ago in reversed(range(days))]
    total = Figures()
    daily = {day: Figures() for day in dates}
    in_those_days = made_on_days(Run.id_prefix, "created_at", dates[0], dates[-1])
    runs = Run.objects.filter(in_those_days, project_id=project_id, is_tour=False)
    for day, count in runs.values_list("created_at__date").annotate(Count("id")):
        daily[day].runs = count
        total.runs += count

    decisions_by_people = Decision.objects.filter(approval=OuterRef("pk"), approval__grant_id="")
    approvals = Approval.objects.filter(run__in=runs).annotate(by_people=Exists(decisions_by_people))
    rows = approvals.values_list("run__created_at__date", "status", "created_at", "closed_at", "by_people")
    for day, status, asked_at, closed_at, by_people in rows:
        is_decided_by_people = by_people and status in (ApprovalStatus.APPROVED, ApprovalStatus.DENIED)
        for figures in (total, daily[day]):
            figures.asks += 1
            if is_decided_by_people and closed_at:
                figures.waits.append((closed_at - asked_at).total_seconds())
                if status == ApprovalStatus.APPROVED:
                    figures.approved += 1
    return total, daily
