"""Which endpoint a project's model requests go to."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from django.conf import settings
from django.db import transaction

from apps.accounts.models import Project
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.llm.models import ProjectEndpoint
from apps.sealing import keys

OPENAI_URL = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    api: str
    api_key: str = field(repr=False)
    default_model: str = ""
    region: str = ""
    retention_days: int | None = None

    @property
    def address(self) -> str:
        """Return the host and port, which are safe to show: they have no user name or password."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2]


def server_endpoint() -> Endpoint | None:
    if not settings.MODEL_BASE_URL and not settings.MODEL_API_KEY:
        return None
    return Endpoint(
        base_url=settings.MODEL_BASE_URL or OPENAI_URL,
        api=settings.MODEL_API,
        api_key=settings.MODEL_API_KEY,
        region=settings.MODEL_REGION,
        retention_days=settings.MODEL_RETENTION_DAYS,
    )


def project_endpoint(project_id: str) -> Endpoint | None:
    row = ProjectEndpoint.objects.filter(project_id=project_id).first()
    if row is None:
        return None
    return Endpoint(row.base_url, row.api, row.api_key, row.default_model, row.region, row.retention_days)


def endpoint_for(project_id: str) -> Endpoint | None:
    return project_endpoint(project_id) or server_endpoint()


@transaction.atomic
def connect_endpoint(*, project: Project, endpoint: Endpoint, actor: Actor) -> None:
    _remove_endpoint(project)
    row = ProjectEndpoint(
        project=project,
        base_url=endpoint.base_url,
        api=endpoint.api,
        default_model=endpoint.default_model,
        region=endpoint.region,
        retention_days=endpoint.retention_days,
    )
    keys.create(row.id)
    row.api_key = endpoint.api_key
    row.save(force_insert=True)
    audit.record(
        "model.connected",
        actor=actor,
        project_id=project.id,
        address=endpoint.address,
        region=endpoint.region,
        retention_days=endpoint.retention_days,
    )


@transaction.atomic
def disconnect_endpoint(*, project: Project, actor: Actor) -> None:
    if _remove_endpoint(project):
        audit.record("model.disconnected", actor=actor, project_id=project.id)


def _remove_endpoint(project: Project) -> bool:
    """Delete the project's endpoint and its key, and return whether it had one."""
    row = ProjectEndpoint.objects.select_for_update().filter(project=project).first()
    if row is None:
        return False
    key_id = row.id  # Deleting the row clears its id.
    row.delete()
    transaction.on_commit(lambda: keys.destroy(key_id))
    return True
