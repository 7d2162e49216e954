"""Which model endpoints a project's data may go to. Their terms are as an admin declared them, and unchecked."""

from datetime import datetime

from django.utils import timezone
from pydantic import BaseModel

from apps.llm.endpoints import Endpoint, endpoint_for_model
from apps.project_settings.residency import Residency, refuse_if
from apps.runs.models import Run


class Recipient(BaseModel):
    """An endpoint that a run's data was sent to. It is stored with the run, so a change must still open older ones."""

    address: str
    region: str
    retention_days: int | None
    since: datetime | None = None  # It got the requests from then until the next recipient's time. 0.1.0 kept none.
    is_for_review: bool = False  # auto-review's requests, and not the agent's

    @property
    def terms(self) -> tuple[str, str, int | None]:
        return self.address, self.region, self.retention_days


def recipients_of(run: Run) -> list[Recipient]:
    if not run.model_recipients and run.total_tokens:
        return [Recipient(address="an unrecorded address", region="", retention_days=None)]
    return [Recipient.model_validate(each) for each in run.model_recipients]


def describe_retention(days: int | None) -> str:
    if days is None:
        return "Not declared"
    if days == 0:
        return "Zero retention"
    return "1 day" if days == 1 else f"{days:,} days"


def refusal(residency: Residency, endpoint: Endpoint | None) -> str:
    """Return why the data may not go to this server or to the endpoint, if one is given, or "" if it may."""
    if residency.refusal_of_server or endpoint is None:
        return residency.refusal_of_server
    place = f"the model endpoint {endpoint.address}"
    if why_not := residency.refusal_of(place, endpoint.region):
        return why_not
    if residency.zero_retention and endpoint.retention_days != 0:
        terms = describe_retention(endpoint.retention_days).lower()
        return f"This project requires zero retention, and that of {place} is: {terms}."
    return ""


def require_residency(project_id: str, model: str) -> None:
    refuse_if(refusal(Residency.of(project_id), endpoint_for_model(project_id, model)))


def check_and_note_recipient(run: Run, endpoint: Endpoint | None, *, for_review: bool = False) -> str:
    """Return why a model request may not be made, or else note its recipient on the run and return "".

    Call this under the run's lock, before each request.
    """
    if why_not := refusal(Residency.of(run.project_id), endpoint):
        return f"{why_not} This request was not sent."
    if endpoint:
        _note_recipient(run, endpoint, for_review)
    return ""


def _note_recipient(run: Run, endpoint: Endpoint, for_review: bool) -> None:
    recipient = Recipient(
        address=endpoint.address,
        region=endpoint.region,
        retention_days=endpoint.retention_days,
        since=timezone.now(),
        is_for_review=for_review,
    )
    noted = map(Recipient.model_validate, run.model_recipients)
    earlier = [each for each in noted if each.since and each.is_for_review == for_review]
    if not earlier or earlier[-1].terms != recipient.terms:
        run.model_recipients = [*run.model_recipients, recipient.model_dump(mode="json")]
