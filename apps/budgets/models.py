from django.db import models

from apps.accounts.models import Project
from apps.core.ids import Identified


class ModelPrice(Identified):
    """A model's prices, in US dollars for a million tokens. That is also millionths of a dollar for one token."""

    id_prefix = "price"

    project = models.ForeignKey(Project, models.CASCADE, related_name="prices")
    model = models.CharField(max_length=200)
    input = models.DecimalField(max_digits=12, decimal_places=4)
    cached_input = models.DecimalField(max_digits=12, decimal_places=4)
    output = models.DecimalField(max_digits=12, decimal_places=4)
    context_tokens = models.PositiveIntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "model"], name="one_price_for_a_model")]

    def micros_for(self, *, input_tokens: int, cached_tokens: int = 0, output_tokens: int = 0) -> int:
        """Return the cost in millionths of a dollar. `input_tokens` includes the cached ones."""
        cached = min(cached_tokens, input_tokens)
        return round((input_tokens - cached) * self.input + cached * self.cached_input + output_tokens * self.output)


class DailyUsage(models.Model):
    """What one run used on one day. It holds only numbers, so it outlives its run.

    The row without a run's id holds the storage of all the project's small runs.
    """

    pk = models.CompositePrimaryKey("project_id", "day", "run_id")
    project = models.ForeignKey(Project, models.CASCADE, related_name="+", db_index=False)
    day = models.DateField()
    run_id = models.CharField(max_length=40, blank=True, db_index=True)

    input_tokens = models.BigIntegerField(db_default=0)
    output_tokens = models.BigIntegerField(db_default=0)
    unpriced_tokens = models.BigIntegerField(db_default=0)
    model_micros = models.BigIntegerField(db_default=0)  # millionths of a dollar, at the prices of the moment
    retries = models.BigIntegerField(db_default=0)
    retry_micros = models.BigIntegerField(db_default=0)
    sandbox_ms = models.BigIntegerField(db_default=0)
    stored_bytes = models.BigIntegerField(db_default=0)
    traffic_bytes = models.BigIntegerField(db_default=0)
    handlings = models.BigIntegerField(db_default=0)  # people's decisions and interventions
