"""`/v1/agents/environments`: templates, and the files of a live environment."""

import base64
from typing import Literal

from ninja import Body as FromBody
from ninja import Query, Router
from pydantic import BaseModel, Field

from apps.accounts.access import Access
from apps.accounts.tokens import TokenRequest
from apps.agents_api import resources
from apps.agents_api.environment_bodies import File, TemplateFields, content_of_entry, given_fields
from apps.agents_api.listing import OrderedQuery
from apps.agents_api.resources import Json
from apps.core.api import refuse_other_filters
from apps.core.errors import BadRequest, NotFound
from apps.environments import templates
from apps.environments.manifest import NewEnvironment
from apps.environments.models import Template
from apps.exports import workspace
from apps.lifecycle.ask_host.files import write_file
from apps.runs.models import EnvironmentState, Run
from apps.runs.selectors import visible_runs
from sandgate_sandbox.places import WORKSPACE

router = Router()
TEMPLATES = "/agents/environments/templates"
TEMPLATE = TEMPLATES + "/{template_id}"
ENVIRONMENT = "/agents/environments/{environment_id}"
ENVIRONMENT_STATUS: dict[str, str] = {
    EnvironmentState.READY: "connected",
    EnvironmentState.FAILED: "failed",
    EnvironmentState.SUSPENDED: "suspended",
    EnvironmentState.EXPIRED: "expired",
}


class FileQuery(BaseModel):
    limit: int = Field(20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"
    page: str | None = None
    path: str = WORKSPACE


@router.post(TEMPLATES)
def create_template(request: TokenRequest, body: TemplateFields) -> Json:
    access = request.auth
    new = NewEnvironment(**given_fields(access, body, body.sandgate.workspace))
    template = templates.create_template(access=access, project_id=access.project_ids()[0], name=body.name, new=new)
    return _template_resource(template)


@router.get(TEMPLATES)
def list_templates(request: TokenRequest, query: Query[OrderedQuery]) -> Json:
    refuse_other_filters(request.GET, "order")
    return query.listing(templates.visible_templates(request.auth), _template_resource)


@router.get(TEMPLATE)
def retrieve_template(request: TokenRequest, template_id: str) -> Json:
    return _template_resource(templates.get_template(request.auth, template_id))


@router.post(TEMPLATE)
def update_template(request: TokenRequest, template_id: str, body: TemplateFields) -> Json:
    changes = given_fields(request.auth, body, body.sandgate.workspace, null_resets=True)
    renaming = body.model_dump(include={"name"}, exclude_unset=True)
    template = templates.update_template(access=request.auth, template_id=template_id, given=changes, **renaming)
    return _template_resource(template)


@router.delete(TEMPLATE)
def delete_template(request: TokenRequest, template_id: str) -> Json:
    templates.delete_template(access=request.auth, template_id=template_id)
    return {"id": template_id, "object": "agent.environment.template.deleted", "deleted": True}


@router.get(ENVIRONMENT)
def retrieve_environment(request: TokenRequest, environment_id: str) -> Json:
    run = _run_of_environment(request.auth, environment_id)
    return {
        "id": environment_id,
        "object": "agent.environment",
        "type": resources.environment_type(run),
        "status": _environment_status(run),
        **resources.environment_fields(run.environment),
    }


@router.post(ENVIRONMENT + "/files")
def create_file(request: TokenRequest, environment_id: str, body: FromBody[File]) -> Json:
    run = _run_of_environment(request.auth, environment_id)
    content = content_of_entry(request.auth, body)
    file = write_file(access=request.auth, run=run, path=body.path, content=content)
    return _file_resource(environment_id, file.path, file.size)


@router.get(ENVIRONMENT + "/files")
def list_files(request: TokenRequest, environment_id: str, query: Query[FileQuery]) -> Json:
    refuse_other_filters(request.GET, *FileQuery.model_fields)
    after = _path_in_cursor(query.page) if query.page else None
    run = _run_of_environment(request.auth, environment_id)
    found = workspace.list_files(
        access=request.auth,
        run=run,
        path=query.path,
        after=after,
        limit=query.limit,
        is_descending=query.order == "desc",
    )
    return {
        "object": "page",
        "data": [_file_resource(environment_id, f"{WORKSPACE}/{entry.path}", entry.size) for entry in found.entries],
        "has_more": found.has_more,
        "next": _cursor_after(found.entries[-1].path) if found.has_more else None,
    }


def _cursor_after(path: str) -> str:
    return base64.urlsafe_b64encode(path.encode()).decode()


def _path_in_cursor(cursor: str) -> str:
    try:
        return base64.b64decode(cursor, b"-_", validate=True).decode()
    except ValueError:
        raise BadRequest("'page' takes the 'next' of the previous page.", param="page") from None


def _environment_status(run: Run) -> str:
    has_ended = run.environment_state in (EnvironmentState.FAILED, EnvironmentState.EXPIRED)
    if run.is_self_hosted and not has_ended:
        return run.link_state
    return ENVIRONMENT_STATUS.get(run.environment_state, "pending")


def _run_of_environment(access: Access, environment_id: str) -> Run:
    run_id = environment_id.replace("env_", "run_", 1)
    run = visible_runs(access).filter(id=run_id).first()
    if run is None or not run.has_sandbox or resources.environment_id(run.id) != environment_id:
        raise NotFound(f"There is no environment '{environment_id}'.")
    return run


def _file_resource(environment_id: str, path: str, size: int) -> Json:
    return {"object": "agent.environment.file", "environment_id": environment_id, "path": path, "size_bytes": size}


def _template_resource(template: Template) -> Json:
    return {
        "id": template.id,
        "object": "agent.environment.template",
        "name": template.name,
        "created_at": resources.unix_seconds(template.created_at),
        "updated_at": resources.unix_seconds(template.updated_at),
        **resources.environment_fields(template.environment),
        "sandgate": {
            "workspace": resources.manifest(template.environment),
            "is_network_set": template.environment.is_network_set,
        },
    }
