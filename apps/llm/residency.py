"""Which model endpoints a project's data may go to. Their terms are as an admin declared them, and unchecked."""

from pydantic import BaseModel

from apps.llm import playbook
from apps.llm.endpoints import Endpoint, endpoint_for
from apps.project_settings.residency import Residency, refuse_if
from apps.runs.models import Run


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


def check_and_note_recipient(run: Run, endpoint: Endpoint | None) -> str:
    """Return why a model request may not be made, or else note its recipient on the run and return "".

    Call this under the run's lock, before each request.
    """
    if why_not := refusal(Residency.of(run.project_id), endpoint):
        return f"{why_not} This request was not sent."
    if endpoint:
        recipient = Recipient(address=endpoint.address, region=endpoint.region, retention_days=endpoint.retention_days)
        if recipient.model_dump() not in run.model_recipients:
            run.model_recipients = [*run.model_recipients, recipient.model_dump()]
    return ""
