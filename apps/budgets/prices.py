"""What a project pays for its models, and for everything else."""

from decimal import Decimal
from typing import Annotated

from django.db import transaction
from pydantic import BaseModel, ConfigDict, Field

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.budgets.models import ModelPrice
from apps.core.errors import NotFound
from apps.project_settings.documents import Document

FREE_MODEL = "playbook"
MICROS_IN_A_CENT = 10_000
Amount = Annotated[Decimal, Field(ge=0, lt=10**8, decimal_places=4)]


class Rates(Document):
    name = "rates"

    sandbox_hour: Amount = Field(Decimal(0), title="Dollars for an hour of a sandbox")
    storage_gb_month: Amount = Field(Decimal(0), title="Dollars for a GB stored for 30 days")
    traffic_gb: Amount = Field(Decimal(0), title="Dollars for a GB of traffic")
    person_hour: Amount = Field(Decimal(0), title="Dollars for an hour of a person")
    handling_minutes: Amount = Field(
        Decimal(1), title="Minutes for a handling", description="Your estimate for a decision, stop, pause or retry."
    )


class NewPrice(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    model: str = Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$", title="Model's name")
    input: Amount = Field(title="Input", description="Dollars for a million tokens.")
    cached_input: Amount | None = Field(None, title="Cached input", description="By default, as for input.")
    cache_write: Amount | None = Field(None, title="Cache writes", description="By default, 1.25 times input.")
    output: Amount = Field(title="Output")
    context_tokens: Annotated[int, Field(ge=2000, le=10**9)] | None = Field(
        None, title="Context, in tokens", description="For a server that doesn't say, or to use less of it."
    )


def price_of(project_id: str, model: str) -> ModelPrice | None:
    if "\0" in model:  # Postgres can't compare with such a name
        return None
    if listed := ModelPrice.objects.filter(project_id=project_id, model=model).first():
        return listed
    if model == FREE_MODEL:
        return ModelPrice(model=model, input=0, cached_input=0, output=0)
    return None


def why_unpriced(model: str) -> str:
    return f"The model '{model}' has no price, so a spend limit can't be kept. An admin can add one on the Model page."


def dollars(cents: int) -> str:
    return f"${cents / 100:,.2f}"


@transaction.atomic
def set_price(*, access: Access, project_id: str, new: NewPrice) -> ModelPrice:
    access.require(project_id, Role.ADMIN)
    fields = dict(new)
    if new.cached_input is None:
        fields["cached_input"] = new.input
    price, _ = ModelPrice.objects.update_or_create(project_id=project_id, model=new.model, defaults=fields)
    details = new.model_dump(mode="json")
    audit.record("price.set", actor=access.user, project_id=project_id, subject_id=price.id, price=details)
    return price


@transaction.atomic
def remove_price(*, access: Access, project_id: str, price_id: str) -> None:
    access.require(project_id, Role.ADMIN)
    deleted = 0
    if price_id.isidentifier():
        deleted, _ = ModelPrice.objects.filter(project_id=project_id, id=price_id).delete()
    if not deleted:
        raise NotFound("There is no such price.")
    audit.record("price.removed", actor=access.user, project_id=project_id, subject_id=price_id)
