"""What a project's runs may use."""

from enum import StrEnum

from django.conf import settings
from pydantic import Field

from apps.project_settings.documents import Count, Document


class Persistence(StrEnum):
    RESUMABLE = "resumable"
    EPHEMERAL = "ephemeral"


class ContainerSize(StrEnum):
    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"

    @property
    def cpus(self) -> int:
        return {ContainerSize.SMALL: 1, ContainerSize.MEDIUM: 2, ContainerSize.LARGE: 4}[self]

    @property
    def memory_bytes(self) -> int:
        return settings.SANDBOX_MEMORY_BYTES * self.cpus // ContainerSize.MEDIUM.cpus


class Limits(Document):
    name = "limits"

    run_spend_cents: Count | None = Field(None, title="Spend for a run, in US cents", description="On models.")
    monthly_spend_cents: Count | None = Field(
        None, title="Spend for a month, in US cents", description="On models, by all runs, in a UTC calendar month."
    )
    steps_per_turn: Count | None = Field(None, title="Steps in a turn", description="A step is one model request.")
    turn_seconds: Count | None = Field(
        None, title="Seconds for a turn", description="Time spent queued, waiting or paused doesn't count."
    )
    disk_mb: Count | None = Field(None, title="Disk for a run, in MiB", description="Measured every few seconds.")
    concurrent_runs: Count | None = Field(None, title="Runs at once", description="Further ones wait in the queue.")
    largest_container: ContainerSize = Field(ContainerSize.LARGE, title="Largest container")
    persistence: Persistence = Field(
        Persistence.RESUMABLE, title="Workspaces, by default", description="An ephemeral one is never snapshotted."
    )
    idle_seconds: Count = Field(3600, title="Idle seconds before a sandbox is suspended")
