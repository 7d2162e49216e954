"""Connecting a project to a forge, replacing its token, and disconnecting it."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from django.db import transaction
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from apps.accounts.access import Access
from apps.accounts.models import Project, Role
from apps.audit import log as audit
from apps.core.addresses import is_web_address
from apps.core.errors import BadRequest, Conflict, NotFound
from apps.core.host_names import Destination, authority, trimmed
from apps.forges.models import Forge, ForgeKind
from apps.pull_requests.forge_clients import CLIENTS
from apps.pull_requests.forge_http import ForgeProblem
from apps.sealing.owners import under_new_key

MAX_FORGES = 20  # of a project
NOT_A_REPOSITORY = "give the address of the forge's front page, not a repository's"


def forge_url(text: str) -> str:
    url = re.sub(r"^\w+:", lambda scheme: scheme[0].lower(), trimmed(text))
    if ":/" not in url:
        url = f"https://{url}"
    if not is_web_address(url) or not url.startswith("https://"):
        raise ValueError("give the forge's https:// address, because the token never travels unencrypted")
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query or parts.fragment or not re.fullmatch(r"(/\w[\w.-]*)*/?", parts.path):
        raise ValueError("give the address of the forge's front page, with no user name or query")
    if parts.path.rstrip("/").endswith(".git"):
        raise ValueError(NOT_A_REPOSITORY)
    destination = Destination.of_url(url)
    port = None if destination.port == 443 else destination.port
    return f"https://{authority(destination.host, port)}{parts.path.rstrip('/')}"


def forge_token(text: str) -> str:
    token = trimmed(text)
    if not re.fullmatch(r"[!-~]{8,}", token):
        raise ValueError("a token has at least 8 characters, and no spaces or accented letters")
    return token


class NewForge(BaseModel):
    """Connecting an address again replaces its token."""

    model_config = ConfigDict(extra="forbid")

    kind: ForgeKind
    url: Annotated[str, Field(max_length=400), AfterValidator(forge_url)] = Field(
        description="The address of its front page, such as https://github.com."
    )
    token: Annotated[str, Field(max_length=4000, repr=False), AfterValidator(forge_token)]


def connect_forge(*, access: Access, project_id: str, new: NewForge) -> Forge:
    """Try the token, and store it only if the forge takes it."""
    access.require(project_id, Role.ADMIN)
    forge = Forge(project_id=project_id, kind=new.kind, url=new.url)
    forge.account = _account_of(forge, new.token)
    with under_new_key(forge.id):
        Project.objects.select_for_update(no_key=True).get(id=project_id)  # so that two admins take turns
        connected = Forge.objects.filter(project_id=project_id)
        if replaced := connected.filter(url=forge.url).first():
            replaced.erase()
        if connected.count() >= MAX_FORGES:
            raise Conflict(f"A project can have {MAX_FORGES} forges. Disconnect one first.")
        forge.token = new.token
        forge.save(force_insert=True)
        _record("forge.token_replaced" if replaced else "forge.connected", access, forge)
    return forge


@transaction.atomic
def disconnect_forge(*, access: Access, project_id: str, forge_id: str) -> None:
    access.require(project_id, Role.ADMIN)
    forges = Forge.objects.select_for_update().filter(project_id=project_id)
    forge = forges.filter(id=forge_id).first() if forge_id.isidentifier() else None
    if forge is None:
        raise NotFound(f"There is no forge '{forge_id}'.")
    _record("forge.disconnected", access, forge)
    forge.erase()


def _account_of(forge: Forge, token: str) -> str:
    has_path = bool(urlsplit(forge.url).path)
    if has_path and forge.kind == ForgeKind.GITHUB:  # which is never served below a path
        raise BadRequest(f"{NOT_A_REPOSITORY.capitalize()}.", param="url")
    client = CLIENTS[forge.kind](forge, token)
    try:
        return client.check_token()
    except ForgeProblem as problem:
        if problem.http_status == 401:
            raise BadRequest("The forge refused this token: it is wrong, expired or revoked.", param="token") from None
        if problem.http_status == 403:
            raise BadRequest(f"{problem.message} The token needs {client.needed_scopes}.", param="token") from None
        message = problem.message
        if problem.http_status == 404:
            message = f"There is no API of {forge.get_kind_display()} at {forge.api_url}. Check the kind and address."
        if has_path and problem.http_status:
            message += f" {NOT_A_REPOSITORY.capitalize()}."
        raise BadRequest(message, param="url") from None


def _record(action: str, access: Access, forge: Forge) -> None:
    details = {"kind": forge.kind, "address": forge.url, "account": forge.account}
    audit.record(action, actor=access.user, project_id=forge.project_id, subject_id=forge.id, **details)
