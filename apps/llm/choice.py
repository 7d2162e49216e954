"""Choosing between the built-in model and a model behind an endpoint."""

from apps.llm import playbook
from apps.llm.conversation import Model, ModelError
from apps.llm.endpoints import Endpoint
from apps.llm.remote import RemoteModel


def model_for(endpoint: Endpoint | None, name: str) -> Model:
    if name == playbook.NAME:
        return playbook.Playbook()
    if endpoint is None:
        raise ModelError(
            "invalid_request",
            f"No model endpoint is connected, so only the model '{playbook.NAME}' can run. An admin can connect "
            "one on the project's Model page, or set SANDGATE_MODEL_BASE_URL and SANDGATE_MODEL_API_KEY.",
        )
    return RemoteModel(endpoint)
