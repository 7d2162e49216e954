"""Where a project's data may go. Regions and terms are what an admin declared: Sandgate can't check them."""

from typing import Annotated

from django.conf import settings
from pydantic import BaseModel, Field

from apps.accounts.models import Role
from apps.core.errors import Forbidden
from apps.llm import playbook
from apps.llm.endpoints import Endpoint, endpoint_for
from apps.project_settings.documents import Document
from apps.runs.models import Run


class Residency(Document):
    name = "residency"
    editor = Role.COMPLIANCE

    regions: Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")] = Field(
        "", title="Allowed regions", description="As they are declared, with commas between them. Empty allows any."
    )
    zero_retention: bool = Field(
        False, title="Require zero retention", description="The model provider must keep nothing that it is sent."
    )

    @property
    def allowed(self) -> list[str]:
        regions = [region.strip().lower() for region in self.regions.split(",")]
        return [region for region in regions if region]

    def allows(self, region: str) -> bool:
        return not self.allowed or region.strip().lower() in self.allowed

    def refusal(self, endpoint: Endpoint | None) -> str:
        """Return why the data may not go to this server or to the endpoint, if one is given, or "" if it may."""
        places = [("this Sandgate (SANDGATE_REGION)", settings.REGION)]
        if endpoint:
            places.append((f"the model endpoint {endpoint.address}", endpoint.region))
        for place, region in places:
            if not self.allows(region):
                where = f"is in '{region}'" if region else "declares no region"
                return f"This project's data must stay in {' or '.join(self.allowed)}, and {place} {where}."
        if endpoint and self.zero_retention and endpoint.retention_days != 0:
            terms = describe_retention(endpoint.retention_days).lower()
            return (
                f"This project requires zero retention, and that of the model endpoint {endpoint.address} is: {terms}."
            )
        return ""


class Recipient(BaseModel):
    """An endpoint that a run's data was sent to. It is stored with the run, so a change must still open older ones."""

    address: str
    region: str
    retention_days: int | None


def describe_retention(days: int | None) -> str:
    if days is None:
        return "Not declared"
    if days == 0:
        return "Zero retention"
    return "1 day" if days == 1 else f"{days:,} days"


def endpoint_for_model(project_id: str, model: str) -> Endpoint | None:
    return None if model == playbook.NAME else endpoint_for(project_id)


def require_residency(project_id: str, model: str) -> None:
    if why_not := Residency.of(project_id).refusal(endpoint_for_model(project_id, model)):
        raise Forbidden(f"{why_not} Nothing was stored or sent.")


def check_and_note_recipient(run: Run, endpoint: Endpoint | None) -> str:
    """Return why a model request may not be made, or else note its recipient on the run and return "".

    Call this under the run's lock, before each request.
    """
    if why_not := Residency.of(run.project_id).refusal(endpoint):
        return f"{why_not} This request was not sent."
    if endpoint:
        recipient = Recipient(address=endpoint.address, region=endpoint.region, retention_days=endpoint.retention_days)
        if recipient.model_dump() not in run.model_recipients:
            run.model_recipients = [*run.model_recipients, recipient.model_dump()]
    return ""
