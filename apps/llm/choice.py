from apps.llm import playbook
from apps.llm.conversation import Model, ModelError
from apps.llm.endpoints import endpoint_for
from apps.llm.remote import RemoteModel


def model_for(project_id: str, name: str) -> Model:
    if name == playbook.NAME:
        return playbook.Playbook()
    endpoint = endpoint_for(project_id)
    if endpoint is None:
        raise ModelError(
            "invalid_request",
            f"No model endpoint is connected, so only the model '{playbook.NAME}' can run. An admin can connect "
            "one on the project's Model page, or set SANDGATE_MODEL_BASE_URL and SANDGATE_MODEL_API_KEY.",
        )
    return RemoteModel(endpoint)
