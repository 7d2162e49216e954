"""Which model a form suggests for a project's new runs."""

from typing import ClassVar

from apps.llm import playbook
from apps.llm.endpoints import endpoint_for
from apps.project_settings.documents import Document


class TestedModel(Document):
    """The model that last answered the project's test at the server's default endpoint, which names no model itself."""

    name: ClassVar[str] = "tested_model"

    model: str = ""


def suggested_model(project_id: str) -> str:
    """Return the model to suggest, or "" if an endpoint is connected but none of its models is known.

    Suggesting `playbook` in that case would run a task in words as shell commands.
    """
    endpoint = endpoint_for(project_id)
    if endpoint is None:
        return playbook.NAME
    return endpoint.default_model or TestedModel.of(project_id).model
