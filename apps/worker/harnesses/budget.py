"""Whether a run may make another model request."""

import time

from apps.budgets.limits import Limits
from apps.budgets.meter import micros_this_month
from apps.budgets.prices import MICROS_IN_A_CENT, dollars, price_of, why_unpriced
from apps.lifecycle.end_turn import BUDGET_REACHED
from apps.runs.models import Run

REREAD_SECONDS = 5
PROJECT_LIMIT = "project_spend_limit_exceeded"


class Budget:
    def __init__(self, run: Run, model: str) -> None:
        self._project_id, self._model = run.project_id, model
        self._read()

    def refusal(self, run: Run) -> tuple[str, str] | None:
        """A turn's error code and its message."""
        if time.monotonic() - self._read_at > REREAD_SECONDS:
            self._read()
        limits = self._limits
        if self.price is None and (run.spend_limit_cents or limits.run_spend_cents or limits.monthly_spend_cents):
            return "invalid_request", why_unpriced(self._model)
        if run.spend_limit_cents and run.has_reached_budget:
            return BUDGET_REACHED, f"The run has reached its spend limit of {dollars(run.spend_limit_cents)}."
        if (cents := limits.run_spend_cents) and run.spent_micros >= cents * MICROS_IN_A_CENT:
            return PROJECT_LIMIT, f"The run has reached the project's limit of {dollars(cents)} for a run."
        if (cents := limits.monthly_spend_cents) and micros_this_month(run.project_id) >= cents * MICROS_IN_A_CENT:
            return PROJECT_LIMIT, f"The project has reached its limit of {dollars(cents)} for this month."
        if limits.steps_per_turn and run.turn_steps >= limits.steps_per_turn:
            return "usage_limit_exceeded", f"The turn has reached the project's limit of {run.turn_steps:,} steps."
        return None

    def _read(self) -> None:
        self._limits, self.price = Limits.of(self._project_id), price_of(self._project_id, self._model)
        self._read_at = time.monotonic()
