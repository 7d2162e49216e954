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
        return [region for each in self.regions.split(",") if (region := each.strip().lower())]

    def allows(self, region: str) -> bool:
        return not self.allowed or region.strip().lower() in self.allowed

    def refusal(self, endpoint: Endpoint | None) -> str:
        """Without an endpoint, it judges only this machine."""
        places = [("this Sandgate (SANDGATE_REGION)", settings.REGION)]
        places += [(f"the model endpoint {endpoint.address}", endpoint.region)] if endpoint else []
        for place, region in places:
            if not self.allows(region):
                where = f"is in '{region}'" if region else "declares no region"
                return f"This project's data must stay in {' or '.join(self.allowed)}, and {place} {where}."
        if endpoint and self.zero_retention and endpoint.retention_days != 0:
            terms = spoken_retention(endpoint.retention_days).lower()
            return (
                f"This project requires zero retention, and that of the model endpoint {endpoint.address} is: {terms}."
            )
        return ""


class Recipient(BaseModel):
    """Stored with a run, so a change must still open older ones."""

    address: str
    region: str
    retention_days: int | None


def spoken_retention(days: int | None) -> str:
    return "Not declared" if days is None else f"{days:,} day{'s' * (days != 1)}" if days else "Zero retention"


def endpoint_of(project_id: str, model: str) -> Endpoint | None:
    return None if model == playbook.NAME else endpoint_for(project_id)


def require_residency(project_id: str, model: str) -> None:
    if why_not := Residency.of(project_id).refusal(endpoint_of(project_id, model)):
        raise Forbidden(f"{why_not} Nothing was stored or sent.")


def clear_for_sending(run: Run, endpoint: Endpoint | None) -> str:
    """Call this under the run's lock, before each request. Returns why it may not be made, or notes its recipient."""
    if why_not := Residency.of(run.project_id).refusal(endpoint):
        return f"{why_not} This request was not sent."
    if endpoint:
        recipient = Recipient(address=endpoint.address, region=endpoint.region, retention_days=endpoint.retention_days)
        if recipient.model_dump() not in run.model_recipients:
            run.model_recipients = [*run.model_recipients, recipient.model_dump()]
    return ""
