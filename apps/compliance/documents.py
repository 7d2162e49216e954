"""A project's compliance settings: how long it keeps runs, and who owns each duty."""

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
    def in_words(self) -> str:
        if not self.days:
            return "Until it is erased"
        unit = "day" if self.days == 1 else "days"
        return f"{self.days:,} {unit} after its last use"


def _owner_field(title: str) -> Any:
    return Field("", title=title, max_length=150, pattern=r"^[^\x00]*$")


class Owners(Document):
    """Each is a user's name."""

    name = "owners"
    editor = Role.COMPLIANCE

    starting_runs: str = _owner_field("Starting runs")
    tools: str = _owner_field("Tools")
    approvals: str = _owner_field("Approvals")
    network_and_secrets: str = _owner_field("Network and secrets")
    isolation: str = _owner_field("Isolation")
    outputs_and_retention: str = _owner_field("Outputs and retention")
    stuck_runs: str = _owner_field("Stuck runs")
    restoring_files: str = _owner_field("Restoring files")
    policy_changes: str = _owner_field("Policy changes")

    def of_duty(self, duty: str) -> str:
        """Return the name of the duty's owner, or "" if it has none. A duty is one of the fields above."""
        return self.model_dump()[duty]
