from pydantic import Field

from apps.accounts.models import Role
from apps.project_settings.documents import Count, Document


class Thresholds(Document):
    """When a project's run counts as stuck."""

    name = "thresholds"
    editor = Role.OPERATOR

    worker_seconds: Count = Field(10, title="Seconds of silence from a worker", description="At most its lease.")
    queue_seconds: Count = Field(30, title="Seconds in the queue")
    model_seconds: Count = Field(120, title="Seconds of silence from the model")
    command_seconds: Count = Field(600, title="Seconds of silence from a command")
    repeats: int = Field(5, ge=2, le=10**9, title="Same calls in a row")
    approval_seconds: Count = Field(3600, title="Seconds for an approval")
    result_seconds: Count = Field(900, title="Seconds for a function's result")
    stop_seconds: Count = Field(10, title="Seconds to confirm a stop")
