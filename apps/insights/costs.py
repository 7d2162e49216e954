"""What runs and projects cost. Models are priced when they are used, and all else at today's rates."""

import calendar
import csv
import io
import operator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import reduce
from typing import Any

from django.db.models import F, QuerySet, Sum
from django.utils import timezone

from apps.budgets.meter import QUANTITIES
from apps.budgets.models import DailyUsage
from apps.budgets.prices import Rates
from apps.core.errors import BadRequest
from apps.runs.models import Run

SUMS = {f"all_{name}": Sum(name, default=0) for name in QUANTITIES}


@dataclass(frozen=True)
class Cost:
    input_tokens: int
    output_tokens: int
    unpriced_tokens: int
    retries: int
    sandbox_hours: float
    storage_gb_days: float
    traffic_gb: float
    handling_minutes: float
    model_usd: float
    retry_usd: float
    sandbox_usd: float
    storage_usd: float
    traffic_usd: float
    handling_usd: float
    total_usd: float

    @classmethod
    def of(cls, sums: Any, rates: Rates) -> "Cost":
        used = {name: sums.get(f"all_{name}", 0) for name in QUANTITIES}
        hours, gb_days, gb = used["sandbox_ms"] / 3.6e6, used["stored_bytes"] / 1e9, used["traffic_bytes"] / 1e9
        minutes = used["handlings"] * float(rates.handling_minutes)
        dollars = (
            used["model_micros"] / 1e6,
            used["retry_micros"] / 1e6,
            hours * float(rates.sandbox_hour),
            gb_days / 30 * float(rates.storage_gb_month),
            gb * float(rates.traffic_gb),
            minutes / 60 * float(rates.person_hour),
        )
        counts = (used[name] for name in ("input_tokens", "output_tokens", "unpriced_tokens", "retries"))
        return cls(*counts, *(round(each, 9) for each in (hours, gb_days, gb, minutes, *dollars, sum(dollars))))


@dataclass(frozen=True)
class Month:
    first_day: date
    total: Cost
    days: dict[date, Cost]
    projected_usd: float | None  # for the current month


def first_day_of(month: str | None) -> date:
    try:
        first = date.fromisoformat(f"{month}-01") if month else timezone.now().date().replace(day=1)
    except ValueError:
        first = date.min
    if not 2000 <= first.year < 3000:
        raise BadRequest("A month is written like 2027-01.", param="month")
    return first


def cost_of_run(run: Run) -> Cost:
    return Cost.of(DailyUsage.objects.filter(run_id=run.id).aggregate(**SUMS), Rates.of(run.project_id))


def cost_of_month(project_id: str, first_day: date) -> Month:
    rows, rates, length = _rows(project_id, first_day), Rates.of(project_id), _length(first_day)
    by_day: dict[date, Any] = {row["day"]: row for row in rows.values("day").annotate(**SUMS)}
    total = Cost.of({name: sum(row[name] for row in by_day.values()) for name in SUMS}, rates)
    days = [first_day + timedelta(days=number) for number in range(length)]
    now = timezone.now()
    days_gone = max(1, now.day - 1 + now.hour / 24)
    projected = total.total_usd * length / days_gone if now.date() in days else None
    return Month(first_day, total, {day: Cost.of(by_day.get(day, {}), rates) for day in days}, projected)


def dearest_runs(project_id: str, first_day: date, most: int) -> dict[str, Cost]:
    """Of that month, by id. Postgres ranks them, by what a large amount of each quantity would cost."""
    rates, rows = Rates.of(project_id), _rows(project_id, first_day).exclude(run_id="")
    prices = {name: Cost.of({f"all_{name}": 10**12}, rates).total_usd for name in QUANTITIES}
    rank = Sum(reduce(operator.add, (F(name) * price for name, price in prices.items() if price)))
    sums = rows.values("run_id").annotate(**SUMS).annotate(rank=rank, tokens=Sum("input_tokens"))
    ranked = sums.order_by("-rank", "-tokens", "run_id")
    return {row["run_id"]: Cost.of(row, rates) for row in ranked[:most]}


def as_csv(project_id: str, first_day: date) -> str:
    """A row for each day and run. It has ids and numbers only, so no cell can be a formula."""
    text, rates = io.StringIO(), Rates.of(project_id)
    table = csv.writer(text)
    table.writerow(["day", "run_id", *Cost.__dataclass_fields__])
    for row in _rows(project_id, first_day).values("day", "run_id").annotate(**SUMS).order_by("day", "run_id"):
        numbers = (f"{each:.6f}" if isinstance(each, float) else each for each in vars(Cost.of(row, rates)).values())
        table.writerow([row["day"], row["run_id"], *numbers])
    return text.getvalue()


def _length(first_day: date) -> int:
    return calendar.monthrange(first_day.year, first_day.month)[1]


def _rows(project_id: str, first_day: date) -> QuerySet[DailyUsage]:
    last_day = first_day.replace(day=_length(first_day))
    return DailyUsage.objects.filter(project_id=project_id, day__range=(first_day, last_day))
