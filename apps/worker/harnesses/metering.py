"""Counting what a run uses."""

import dataclasses

from apps.budgets.meter import meter
from apps.budgets.models import ModelPrice
from apps.llm.conversation import Usage
from apps.runs.writer import RunWriter


def record_usage(writer: RunWriter, price: ModelPrice | None, usage: Usage) -> None:
    run, counts = writer.run, {name: count for name, count in dataclasses.asdict(usage).items() if count > 0}
    if not counts:
        return
    writer.count_tokens(counts)
    tokens = {name: counts.get(name, 0) for name in ("input_tokens", "cached_tokens", "output_tokens")}
    if price:
        run.spent_micros += (cost := price.micros_for(**tokens))
        meter(run.project_id, run.id, **tokens, model_micros=cost)
    else:
        run.has_unpriced_usage = True
        meter(run.project_id, run.id, **tokens, unpriced_tokens=tokens["input_tokens"] + tokens["output_tokens"])


def charge_estimate(writer: RunWriter, price: ModelPrice | None, usage: Usage, *, was_wasted: bool) -> None:
    """For a request that reported no usage, so that it too counts towards a spend limit."""
    if price and (cost := price.micros_for(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)):
        writer.run.spent_micros += cost
        meter(writer.run.project_id, writer.run.id, **{"retry_micros" if was_wasted else "model_micros": cost})
