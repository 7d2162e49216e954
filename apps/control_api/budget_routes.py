"""A project's prices, and what its runs cost."""

from ninja import Router
from pydantic import BaseModel

from apps.accounts.models import Role
from apps.accounts.tokens import TokenRequest
from apps.budgets.prices import NewPrice, set_price
from apps.control_api.schemas import Listing
from apps.insights.costs import Cost, cost_of_month, cost_of_run, first_day_of
from apps.runs.selectors import get_run

router = Router()


class MonthOut(BaseModel):
    total: Cost
    projected_usd: float | None
    days: dict[str, Cost]


@router.get("/projects/{slug}/prices", response=Listing[NewPrice])
def list_prices(request: TokenRequest, slug: str) -> Listing[NewPrice]:
    prices = request.auth.project(slug, Role.OPERATOR).prices.order_by("model")
    return Listing(data=[NewPrice.model_validate(price, from_attributes=True) for price in prices], has_more=False)


@router.put("/projects/{slug}/prices", response={204: None})
def put_price(request: TokenRequest, slug: str, body: NewPrice) -> None:
    """Adds one model's price, or replaces it."""
    set_price(access=request.auth, project_id=request.auth.project(slug).id, new=body)


@router.get("/projects/{slug}/costs", response=MonthOut)
def project_costs(request: TokenRequest, slug: str, month: str | None = None) -> MonthOut:
    """`month` is like 2027-01, and by default the current one."""
    project = request.auth.project(slug, Role.OPERATOR)
    costs = cost_of_month(project.id, first_day_of(month))
    days = {str(day): cost for day, cost in costs.days.items()}
    return MonthOut(total=costs.total, projected_usd=costs.projected_usd, days=days)


@router.get("/runs/{run_id}/cost", response=Cost)
def run_cost(request: TokenRequest, run_id: str) -> Cost:
    return cost_of_run(get_run(request.auth, run_id))
