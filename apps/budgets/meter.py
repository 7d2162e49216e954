"""Adding to a run's usage for the day, and totalling a project's spend."""

from django.db.models import F, Sum
from django.utils import timezone

from apps.budgets.models import DailyUsage
from apps.core import prepared

TABLE = DailyUsage._meta.db_table
QUANTITIES = [field.name for field in DailyUsage._meta.concrete_fields if field.has_db_default()]


def meter(project_id: str, run_id: str, **amounts: int) -> None:
    """Add the amounts to today's row of the run.

    This is one statement, because a step waits for it. It is SQL, because the ORM's upsert can only replace a value.
    """
    added = {name: amounts[name] for name in QUANTITIES if amounts.get(name)}
    if not added:
        return
    row = {"project_id": project_id, "day": timezone.now().date(), "run_id": run_id, **added}
    columns = ", ".join(row)
    placeholders = ", ".join("%s" for _ in row)
    sums = ", ".join(f"{name} = {TABLE}.{name} + excluded.{name}" for name in added)
    prepared.execute(
        f"INSERT INTO {TABLE} ({columns}) VALUES ({placeholders}) "
        f"ON CONFLICT (project_id, day, run_id) DO UPDATE SET {sums}",
        list(row.values()),
    )


def micros_this_month(project_id: str) -> int:
    """Return what the project has spent on models in this calendar month, in millionths of a dollar."""
    first_day = timezone.now().date().replace(day=1)
    rows = DailyUsage.objects.filter(project_id=project_id, day__gte=first_day)
    return rows.aggregate(sum=Sum(F("model_micros") + F("retry_micros"), default=0))["sum"]
