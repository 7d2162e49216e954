from decimal import Decimal

from django.db import models

from apps.accounts.models import Project
from apps.core.ids import Identified

USUAL_CACHE_WRITE_FACTOR = Decimal("1.25")  # OpenAI's and Anthropic's


class ModelPrice(Identified):
    """A model's prices, in US dollars for a million tokens. That is also millionths of a dollar for one token."""

    id_prefix = "price"

    project = models.ForeignKey(Project, models.CASCADE, related_name="prices")
    model = models.CharField(max_length=200)
    input = models.DecimalField(max_digits=12, decimal_places=4)
    cached_input = models.DecimalField(max_digits=12, decimal_places=4)
    cache_write = models.DecimalField(max_digits=12, decimal_places=4, null=True)
    output = models.DecimalField(max_digits=12, decimal_places=4)
    context_tokens = models.PositiveIntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "model"], name="one_price_for_a_model")]

    @property
    def cache_write_or_usual(self) -> Decimal:
        return self.input * USUAL_CACHE_WRITE_FACTOR if self.cache_write is None else self.cache_write

    def micros_for(
        self, *, input_tokens: int, cached_tokens: int = 0, cache_write_tokens: int = 0, output_tokens: int = 0
    ) -> int:
        """Return the cost in millionths of a dollar. `input_tokens` includes those of the cache, read and written."""
        cached = min(cached_tokens, input_tokens)
        written = min(cache_write_tokens, input_tokens - cached)
        plain = input_tokens - cached - written
        input_cost = plain * self.input + cached * self.cached_input + written * self.cache_write_or_usual
        return round(input_cost + output_tokens * self.output)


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
