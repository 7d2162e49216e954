"""Counting the times that a person had to handle a run, for the cost report."""

from apps.budgets.meter import meter
from apps.runs.models import Run


def record_handling(run: Run) -> None:
    meter(run.project_id, run.id, handlings=1)
