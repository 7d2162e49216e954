"""What a run asks for, within its project's limits."""

from apps.budgets.limits import ContainerSize, Limits
from apps.budgets.prices import dollars, price_of, why_unpriced
from apps.core.errors import BadRequest, Forbidden
from apps.runs.models import Harness, Run


def container_size(limits: Limits, asked: ContainerSize | None) -> ContainerSize:
    largest = limits.largest_container
    if asked and asked.cpus > largest.cpus:
        raise Forbidden(f"This project's largest container is '{largest}'.", param="environment.container_size")
    return asked or min(ContainerSize.MEDIUM, largest, key=lambda size: size.cpus)


def check_spend_limit(run: Run, limits: Limits, model: str) -> None:
    asked = run.spend_limit_cents
    most = limits.run_spend_cents
    if asked and most and asked > most:
        raise Forbidden(f"This project lets a run spend {dollars(most)} at most.", param="spend_control.limit")
    if run.harness == Harness.CLIENT:  # its program pays for its own model
        return
    if (asked or most or limits.monthly_spend_cents) and price_of(run.project_id, model) is None:
        raise BadRequest(why_unpriced(model), param="spend_control.limit" if asked else "agent.model")
