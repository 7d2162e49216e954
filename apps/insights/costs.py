"""What runs and projects cost. Models are priced when they are used, and all else at today's rates."""

import calendar
import contextlib
import csv
import io
import operator
from dataclasses import dataclass, fields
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

DECIMALS = 9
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
        """Price the usage in `sums`, which has the keys of SUMS. A missing key counts as zero."""
        used = {name: sums.get(f"all_{name}", 0) for name in QUANTITIES}
        sandbox_hours = used["sandbox_ms"] / 3.6e6
        storage_gb_days = used["stored_bytes"] / 1e9
        traffic_gb = used["traffic_bytes"] / 1e9
        handling_minutes = used["handlings"] * float(rates.handling_minutes)
        dollars = {
            "model_usd": used["model_micros"] / 1e6,
            "retry_usd": used["retry_micros"] / 1e6,
            "sandbox_usd": sandbox_hours * float(rates.sandbox_hour),
            "storage_usd": storage_gb_days / 30 * float(rates.storage_gb_month),
            "traffic_usd": traffic_gb * float(rates.traffic_gb),
            "handling_usd": handling_minutes / 60 * float(rates.person_hour),
        }
        return cls(
            input_tokens=used["input_tokens"],
            output_tokens=used["output_tokens"],
            unpriced_tokens=used["unpriced_tokens"],
            retries=used["retries"],
            sandbox_hours=round(sandbox_hours, DECIMALS),
            storage_gb_days=round(storage_gb_days, DECIMALS),
            traffic_gb=round(traffic_gb, DECIMALS),
            handling_minutes=round(handling_minutes, DECIMALS),
            **{name: round(amount, DECIMALS) for name, amount in dollars.items()},
            total_usd=round(sum(dollars.values()), DECIMALS),
        )


@dataclass(frozen=True)
class Month:
    first_day: date
    total: Cost
    days: dict[date, Cost]
    projected_usd: float | None  # for the current month


def first_day_of(month: str | None) -> date:
    """Return the first day of a month such as "2027-01", or of the current month if none is given."""
    if not month:
        return timezone.now().date().replace(day=1)
    with contextlib.suppress(ValueError):
        first_day = date.fromisoformat(f"{month}-01")
        if 2000 <= first_day.year < 3000:
            return first_day
    raise BadRequest("A month is written like 2027-01.", param="month")


def cost_of_run(run: Run) -> Cost:
    sums = DailyUsage.objects.filter(run_id=run.id).aggregate(**SUMS)
    return Cost.of(sums, Rates.of(run.project_id))


def cost_of_month(project_id: str, first_day: date) -> Month:
    rates = Rates.of(project_id)
    daily_sums = _usage_in_month(project_id, first_day).values("day").annotate(**SUMS)
    sums_by_day: dict[date, Any] = {sums["day"]: sums for sums in daily_sums}
    month_sums = {}
    for name in SUMS:
        month_sums[name] = sum(sums[name] for sums in sums_by_day.values())
    total = Cost.of(month_sums, rates)
    days = [first_day + timedelta(days=number) for number in range(_days_in_month(first_day))]
    daily_costs = {day: Cost.of(sums_by_day.get(day, {}), rates) for day in days}
    now = timezone.now()
    projected_usd = None
    if now.date() in days:
        days_gone = max(1, now.day - 1 + now.hour / 24)
        projected_usd = total.total_usd * len(days) / days_gone
    return Month(first_day, total, daily_costs, projected_usd)


def most_expensive_runs(project_id: str, first_day: date, most: int) -> dict[str, Cost]:
    """Return the costs of the month's most expensive runs, by run id."""
    rates = Rates.of(project_id)
    by_run = _usage_in_month(project_id, first_day).exclude(run_id="").values("run_id").annotate(**SUMS)
    ranked = by_run.annotate(rank=_cost_rank(rates), tokens=Sum("input_tokens")).order_by("-rank", "-tokens", "run_id")
    return {sums["run_id"]: Cost.of(sums, rates) for sums in ranked[:most]}


def as_csv(project_id: str, first_day: date) -> str:
    """Return the month with a row for each day and run. It has ids and numbers only, so no cell can be a formula."""
    rates = Rates.of(project_id)
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["day", "run_id", *(field.name for field in fields(Cost))])
    by_day_and_run = _usage_in_month(project_id, first_day).values("day", "run_id").annotate(**SUMS)
    for sums in by_day_and_run.order_by("day", "run_id"):
        numbers = vars(Cost.of(sums, rates)).values()
        cells = [f"{number:.6f}" if isinstance(number, float) else number for number in numbers]
        table.writerow([sums["day"], sums["run_id"], *cells])
    return text.getvalue()


def _cost_rank(rates: Rates) -> Sum:
    """Return an expression in proportion to the total cost, so that Postgres can rank by it."""
    terms = []
    for name in QUANTITIES:
        # The price of one unit would be rounded away.
        price_of_many = Cost.of({f"all_{name}": 10**12}, rates).total_usd
        if price_of_many:
            terms.append(F(name) * price_of_many)
    return Sum(reduce(operator.add, terms))


def _days_in_month(first_day: date) -> int:
    _, days = calendar.monthrange(first_day.year, first_day.month)
    return days


def _usage_in_month(project_id: str, first_day: date) -> QuerySet[DailyUsage]:
    last_day = first_day.replace(day=_days_in_month(first_day))
    return DailyUsage.objects.filter(project_id=project_id, day__range=(first_day, last_day))
