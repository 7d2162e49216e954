"""What the Model page shows of each endpoint and its models."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from apps.accounts.models import Project
from apps.budgets.models import ModelPrice
from apps.llm.endpoints import Endpoint, server_endpoint
from apps.llm.models import Api, ListedModel, ProjectEndpoint
from apps.llm.residency import describe_retention, refusal
from apps.project_settings.residency import Residency


@dataclass(frozen=True)
class ModelRow:
    listed: ListedModel
    price: ModelPrice | None

    @property
    def context_tokens(self) -> int | None:
        entered = self.price.context_tokens if self.price else None
        return min(filter(None, [self.listed.context_tokens, entered]), default=None)


@dataclass(frozen=True)
class EndpointCard:
    row: ProjectEndpoint | None  # None for the server's default endpoint
    endpoint: Endpoint | None  # None if that was unset after its models were listed
    models: list[ModelRow]
    refusal: str

    @property
    def place(self) -> str:
        """The base URL, without a user name or a password."""
        return f"{self.endpoint.address}{urlsplit(self.endpoint.base_url).path}" if self.endpoint else ""

    @property
    def protocol(self) -> str:
        return Api(self.endpoint.api).label if self.endpoint else ""

    @property
    def retention(self) -> str:
        days = self.endpoint.retention_days if self.endpoint else None
        if days is None:
            return "retention not declared"
        return f"keeps requests for {describe_retention(days)}" if days else "zero retention"


def cards_for(project: Project, prices: list[ModelPrice]) -> list[EndpointCard]:
    """Return a card for each of the project's endpoints, and one for the server's default if any name picks it."""
    price_by_name = {price.model: price for price in prices}
    listed_models = list(project.listed_models.order_by("name"))
    residency = Residency.of(project.id)

    def card(row: ProjectEndpoint | None) -> EndpointCard:
        endpoint = Endpoint.of(row) if row else server_endpoint()
        own = [each for each in listed_models if each.endpoint_id == (row.id if row else None)]
        models = [ModelRow(each, price_by_name.get(each.name)) for each in own]
        return EndpointCard(row, endpoint, models, refusal(residency, endpoint))

    cards = [card(row) for row in project.endpoints.order_by("base_url", "api")]
    default = card(None)
    if default.models or (default.endpoint and not cards):
        cards.append(default)
    return cards
