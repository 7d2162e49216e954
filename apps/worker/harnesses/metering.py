"""Adding the tokens and the cost of a model request to the run, and to its project's usage."""

import dataclasses

from apps.budgets.meter import meter
from apps.budgets.models import ModelPrice
from apps.llm.conversation import Usage
from apps.runs.writer import RunWriter


def record_usage(writer: RunWriter, price: ModelPrice | None, usage: Usage) -> None:
    """Record the usage that the model reported."""
    run = writer.run
    counts = {name: count for name, count in dataclasses.asdict(usage).items() if count > 0}
    cache_write_tokens = counts.pop("cache_write_tokens", 0)  # they have a price of their own, and no column
    if not counts:
        return
    writer.count_tokens(counts)
    tokens = {name: counts.get(name, 0) for name in ("input_tokens", "cached_tokens", "output_tokens")}
    if price:
        cost = price.micros_for(**tokens, cache_write_tokens=cache_write_tokens)
        run.spent_micros += cost
        meter(run.project_id, run.id, **tokens, model_micros=cost)
    else:
        run.has_unpriced_usage = True
        meter(run.project_id, run.id, **tokens, unpriced_tokens=tokens["input_tokens"] + tokens["output_tokens"])


def charge_estimate(writer: RunWriter, price: ModelPrice | None, usage: Usage, *, was_wasted: bool) -> None:
    """Charge for a request that reported no usage, so that it too counts towards a spend limit."""
    if not price:
        return
    cost = price.micros_for(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
    if not cost:
        return
    run = writer.run
    run.spent_micros += cost
    if was_wasted:
        meter(run.project_id, run.id, retry_micros=cost)
    else:
        meter(run.project_id, run.id, model_micros=cost)
