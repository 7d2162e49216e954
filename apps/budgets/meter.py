"""Adding to a day's usage."""

from django.db.models import F, Sum
from django.utils import timezone

from apps.budgets.models import DailyUsage
from apps.core import prepared

TABLE = DailyUsage._meta.db_table
QUANTITIES = [field.name for field in DailyUsage._meta.concrete_fields if field.has_db_default()]


def meter(project_id: str, run_id: str, **amounts: int) -> None:
    """One statement, since a step waits for it. The ORM's upsert can only replace a value."""
    if added := {name: amounts[name] for name in QUANTITIES if amounts.get(name)}:
        sums = ", ".join(f"{name} = {TABLE}.{name} + excluded.{name}" for name in added)
        prepared.execute(
            f"INSERT INTO {TABLE} (project_id, day, run_id, {', '.join(added)}) "
            f"VALUES (%s, %s, %s{', %s' * len(added)}) ON CONFLICT (project_id, day, run_id) DO UPDATE SET {sums}",
            [project_id, timezone.now().date(), run_id, *added.values()],
        )


def micros_this_month(project_id: str) -> int:
    rows = DailyUsage.objects.filter(project_id=project_id, day__gte=timezone.now().date().replace(day=1))
    return rows.aggregate(sum=Sum(F("model_micros") + F("retry_micros"), default=0))["sum"]
