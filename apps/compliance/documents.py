"""A project's retention, and who owns what."""

from typing import Any

from pydantic import Field

from apps.accounts.models import Role
from apps.project_settings.documents import Document


class Retention(Document):
    name = "retention"
    editor = Role.COMPLIANCE

    days: int | None = Field(
        None,
        ge=1,
        le=36500,
        title="Days to keep a run",
        description="From a run's last use, and from a file's upload. Empty keeps them until someone erases them.",
    )

    @property
    def spoken(self) -> str:
        return f"{self.days:,} day{'s' * (self.days != 1)} after its last use" if self.days else "Until it is erased"


def _owner(title: str) -> Any:
    return Field("", title=title, max_length=150, pattern=r"^[^\x00]*$")


class Owners(Document):
    """Each is a user's name."""

    name = "owners"
    editor = Role.COMPLIANCE

    starting_runs: str = _owner("Starting runs")
    tools: str = _owner("Tools")
    approvals: str = _owner("Approvals")
    network_and_secrets: str = _owner("Network and secrets")
    isolation: str = _owner("Isolation")
    outputs_and_retention: str = _owner("Outputs and retention")
    stuck_runs: str = _owner("Stuck runs")
    restoring_files: str = _owner("Restoring files")
    policy_changes: str = _owner("Policy changes")
