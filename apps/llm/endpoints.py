"""Which endpoint a model's name picks."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from django.conf import settings

from apps.llm import playbook
from apps.llm.models import Api, ListedModel, ProjectEndpoint
from apps.llm.presets import ANTHROPIC_URL, OPENAI_URL, Preset, hosted_preset_for

MAX_NAMES_IN_A_MESSAGE = 20


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    api: str
    api_key: str = field(repr=False)
    region: str = ""
    retention_days: int | None = None

    @classmethod
    def of(cls, row: ProjectEndpoint) -> "Endpoint":
        return cls(row.base_url, row.api, row.api_key, row.region, row.retention_days)

    @property
    def address(self) -> str:
        return address_of(self.base_url)

    @property
    def root_url(self) -> str:
        return self.base_url.rstrip("/").removesuffix("/v1")

    @property
    def hosted_by(self) -> Preset | None:
        return hosted_preset_for(self.base_url)

    def origin_of(self, model: str) -> str:
        """Name the model at this endpoint. This is stored with its reasoning, so the form must stay."""
        return f"{self.api} {self.address} {model}"


def address_of(base_url: str) -> str:
    """Return the host and port, which are safe to show: they have no user name or password."""
    return urlsplit(base_url).netloc.rpartition("@")[2]


def server_endpoint() -> Endpoint | None:
    if not settings.MODEL_BASE_URL and not settings.MODEL_API_KEY:
        return None
    makers_url = ANTHROPIC_URL if settings.MODEL_API == Api.MESSAGES else OPENAI_URL
    return Endpoint(
        base_url=settings.MODEL_BASE_URL or makers_url,
        api=settings.MODEL_API,
        api_key=settings.MODEL_API_KEY,
        region=settings.MODEL_REGION,
        retention_days=settings.MODEL_RETENTION_DAYS,
    )


def listed_model(project_id: str, name: str) -> ListedModel | None:
    if "\0" in name:  # Postgres can't compare with such a name
        return None
    return ListedModel.objects.filter(project_id=project_id, name=name).select_related("endpoint").first()


def endpoint_for_model(project_id: str, name: str) -> Endpoint | None:
    """Return the endpoint that lists the model, or else the one that takes other names. The playbook has none."""
    if name == playbook.NAME:
        return None
    return endpoint_of(project_id, listed_model(project_id, name))


def endpoint_of(project_id: str, listed: ListedModel | None) -> Endpoint | None:
    if listed:
        return Endpoint.of(listed.endpoint) if listed.endpoint else server_endpoint()
    rows = ProjectEndpoint.objects.filter(project_id=project_id).order_by("-takes_other_models")
    row = rows.first()
    if row is None:
        return server_endpoint()
    return Endpoint.of(row) if row.takes_other_models else None


def endpoints_in_use(project_id: str) -> list[Endpoint]:
    """Return every endpoint that some name picks."""
    own = [Endpoint.of(row) for row in ProjectEndpoint.objects.filter(project_id=project_id).order_by("id")]
    default = server_endpoint()
    if default and (not own or ListedModel.objects.filter(project_id=project_id, endpoint=None).exists()):
        return [*own, default]
    return own


def why_no_endpoint(project_id: str, name: str) -> str:
    if not has_own_endpoint(project_id):
        return (
            f"No model endpoint is connected, so only the model '{playbook.NAME}' can run. An admin can connect "
            "one on the project's Model page, or set SANDGATE_MODEL_BASE_URL and SANDGATE_MODEL_API_KEY."
        )
    others = ListedModel.objects.filter(project_id=project_id).exclude(name=name.replace("\0", "")).order_by("name")
    names = [*others.values_list("name", flat=True)[:MAX_NAMES_IN_A_MESSAGE], playbook.NAME]
    return (
        f"No endpoint of this project has the model '{name}', so nothing was sent. Its models are: "
        f"{', '.join(names)}. An admin can add one on the project's Model page."
    )


def has_own_endpoint(project_id: str) -> bool:
    return ProjectEndpoint.objects.filter(project_id=project_id).exists()
