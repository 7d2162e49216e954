"""Changing a project's endpoints and their lists of models."""

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import Project
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.core.errors import Conflict, NotFound
from apps.llm.endpoints import Endpoint, address_of, listed_model
from apps.llm.models import ListedModel, ProjectEndpoint
from apps.sealing import keys

UNTESTED = dict.fromkeys(["context_tokens", "calls_tools", "sees_pictures", "takes_freeform"])


def get_endpoint(project: Project, endpoint_id: str) -> ProjectEndpoint:
    row = project.endpoints.filter(id=endpoint_id).first() if endpoint_id.isidentifier() else None
    if row is None:
        raise NotFound("There is no such endpoint. Someone may have changed it meanwhile.")
    return row


@transaction.atomic
def connect_endpoint(
    *, project: Project, endpoint: Endpoint, actor: Actor, replaced: ProjectEndpoint | None = None
) -> ProjectEndpoint:
    """Add an endpoint, or put it in the place of `replaced`, whose models it then has.

    A project's only endpoint gets every name. With a second, a mistyped name could send a run's data to the wrong
    one, so from then on only listed names run, until an admin says otherwise.
    """
    _lock(project)
    others = project.endpoints.all()
    takes_other_models = not others.exists() and not project.listed_models.exists()
    if replaced:
        replaced = get_endpoint(project, replaced.id)
        takes_other_models = replaced.takes_other_models
    if takes_other_models or (not replaced and others.count() == 1):
        others.update(takes_other_models=False)
    row = ProjectEndpoint(
        project=project,
        base_url=endpoint.base_url,
        api=endpoint.api,
        region=endpoint.region,
        retention_days=endpoint.retention_days,
        takes_other_models=takes_other_models,
    )
    keys.create(row.id)
    row.api_key = endpoint.api_key
    row.save(force_insert=True)
    if replaced:
        is_same_server = (replaced.base_url.rstrip("/"), replaced.api) == (row.base_url, row.api)
        ListedModel.objects.filter(endpoint=replaced).update(endpoint=row, **{} if is_same_server else UNTESTED)
        _delete(replaced)
    audit.record(
        "model.connected",
        actor=actor,
        project_id=project.id,
        address=endpoint.address,
        region=endpoint.region,
        retention_days=endpoint.retention_days,
    )
    return row


@transaction.atomic
def disconnect_endpoint(*, project: Project, endpoint_id: str, actor: Actor) -> None:
    _lock(project)
    row = get_endpoint(project, endpoint_id)
    audit.record("model.disconnected", actor=actor, project_id=project.id, address=address_of(row.base_url))
    _delete(row)


@transaction.atomic
def route_other_models(*, project: Project, endpoint_id: str, actor: Actor) -> None:
    """Choose the endpoint that gets the names which none lists. With no id, such names are refused."""
    _lock(project)
    project.endpoints.update(takes_other_models=False)
    address = "nowhere"
    if endpoint_id:
        row = get_endpoint(project, endpoint_id)
        row.takes_other_models = True
        row.save(update_fields=["takes_other_models"])
        address = address_of(row.base_url)
    audit.record("model.others_routed", actor=actor, project_id=project.id, address=address)


def same_endpoint(project: Project, typed: Endpoint, name: str) -> ProjectEndpoint | None:
    """Return the endpoint that someone means who types this one anew. Another key and model make another endpoint."""
    rows = project.endpoints.filter(base_url__in=[typed.base_url, f"{typed.base_url}/"], api=typed.api).order_by("id")
    listed = listed_model(project.id, name)
    if listed and listed.endpoint in rows:
        return listed.endpoint
    return next((row for row in rows if typed.api_key in ("", row.api_key)), None)


def require_name_is_free(project: Project, name: str, row: ProjectEndpoint | None, *, is_new: bool = False) -> None:
    """Refuse to list a name at a second endpoint, which would send the runs that use it there, unasked."""
    listed = listed_model(project.id, name)
    if listed and (is_new or listed.endpoint != row):
        place = address_of(listed.endpoint.base_url) if listed.endpoint else "the server's default endpoint"
        raise Conflict(f"The name {name} already picks {place}. To move it, first remove it there.")


@transaction.atomic
def list_model(*, project: Project, row: ProjectEndpoint | None, name: str, actor: Actor, **found: object) -> None:
    """List a model at an endpoint, or with no `row` at the server's default one. `found` is what its test found."""
    _lock(project)
    if row:
        get_endpoint(project, row.id)
    require_name_is_free(project, name, row)
    fields = {"endpoint": row, "listed_at": timezone.now(), **found}
    listed, _ = ListedModel.objects.update_or_create(project=project, name=name, defaults=fields)
    audit.record("model.listed", actor=actor, project_id=project.id, subject_id=listed.id, model=name)


@transaction.atomic
def unlist_model(*, project: Project, model_id: str, actor: Actor) -> None:
    listed = project.listed_models.filter(id=model_id).first() if model_id.isidentifier() else None
    if listed is None:
        raise NotFound("There is no such model.")
    audit.record("model.unlisted", actor=actor, project_id=project.id, subject_id=listed.id, model=listed.name)
    listed.delete()


def _lock(project: Project) -> None:
    Project.objects.select_for_update(no_key=True).get(id=project.id)


def _delete(row: ProjectEndpoint) -> None:
    key_id = row.id  # Deleting the row clears its id.
    row.delete()
    transaction.on_commit(lambda: keys.destroy(key_id))
