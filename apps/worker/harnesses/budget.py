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
    """The project's limits and the model's price. They are read again every few seconds, since they can change."""

    def __init__(self, run: Run, model_name: str) -> None:
        self._project_id = run.project_id
        self._model_name = model_name
        self._read_settings()

    @property
    def context_tokens(self) -> int | None:
        """The size of the model's context, if its price gives it."""
        return self.price.context_tokens if self.price else None

    def refusal(self, run: Run) -> tuple[str, str] | None:
        """Return the error code and message with which the turn must fail, or None if it may make a request."""
        if time.monotonic() - self._read_at > REREAD_SECONDS:
            self._read_settings()
        run_cents = self._limits.run_spend_cents
        monthly_cents = self._limits.monthly_spend_cents
        max_steps = self._limits.steps_per_turn
        if self.price is None and (run.spend_limit_cents or run_cents or monthly_cents):
            return "invalid_request", why_unpriced(self._model_name)
        if run.spend_limit_cents and run.has_reached_budget:
            return BUDGET_REACHED, f"The run has reached its spend limit of {dollars(run.spend_limit_cents)}."
        if run_cents and run.spent_micros >= run_cents * MICROS_IN_A_CENT:
            return PROJECT_LIMIT, f"The run has reached the project's limit of {dollars(run_cents)} for a run."
        if monthly_cents and micros_this_month(run.project_id) >= monthly_cents * MICROS_IN_A_CENT:
            return PROJECT_LIMIT, f"The project has reached its limit of {dollars(monthly_cents)} for this month."
        if max_steps and run.turn_steps >= max_steps:
            return "usage_limit_exceeded", f"The turn has reached the project's limit of {run.turn_steps:,} steps."
        return None

    def _read_settings(self) -> None:
        self._limits = Limits.of(self._project_id)
        self.price = price_of(self._project_id, self._model_name)
        self._read_at = time.monotonic()
