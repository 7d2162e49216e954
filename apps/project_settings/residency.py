"""Where a project's data may be. Regions are what an admin declared: Sandgate can't check them."""

from typing import Annotated

from django.conf import settings
from pydantic import Field

from apps.accounts.models import Role
from apps.core.errors import Forbidden
from apps.project_settings.documents import Document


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

    def refusal_of(self, place: str, region: str) -> str:
        """Return why the data may not go to the place, or "" if it may."""
        if self.allows(region):
            return ""
        where = f"is in '{region}'" if region else "declares no region"
        return f"This project's data must stay in {' or '.join(self.allowed)}, and {place} {where}."

    @property
    def refusal_of_server(self) -> str:
        return self.refusal_of("this Sandgate (SANDGATE_REGION)", settings.REGION)


def require_may_store(project_id: str) -> None:
    """Refuse new content if this server is outside the project's regions. Call this before storing any."""
    refuse_if(Residency.of(project_id).refusal_of_server)


def refuse_if(why_not: str) -> None:
    if why_not:
        raise Forbidden(f"{why_not} Nothing was stored or sent.")
