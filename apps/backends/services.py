"""An admin's changes to a project's backends."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from django.db import transaction

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.audit import log as audit
from apps.backends.catalog import Control, Kind, Place
from apps.backends.models import ProjectBackend, Waiver
from apps.backends.selectors import get_backend
from apps.core.addresses import is_web_address
from apps.core.errors import BadRequest, NotFound
from apps.vault import services as vaults
from apps.vault.models import Credential
from apps.vault.shapes import Auth, secret_value

KEY = "credential_id"


@transaction.atomic
def configure(
    *,
    access: Access,
    project_id: str,
    name: str,
    is_on: bool,
    is_default: bool = False,
    options: Mapping[str, str],
    region: str = "",
    hourly_dollars: Decimal | None = None,
    key: str = "",
) -> ProjectBackend:
    """An empty `key` keeps the one that the vault has."""
    access.require(project_id, Role.ADMIN)
    backend = get_backend(project_id, name)
    if is_default and (not is_on or backend.kind.place is Place.EXECUTOR):
        raise BadRequest("The default must be on, and can't be an executor.", param="is_default")
    checked = _checked(backend.kind, options, is_on)
    if backend.kind.place is Place.PROVIDER:
        checked |= _key_for(access, backend, checked, key.strip(), is_on)
    elif key:
        raise BadRequest(f"The backend {name} takes no key.", param="key")
    if is_default:
        ProjectBackend.objects.filter(project_id=project_id).update(is_default=False)
    fields: dict[str, Any] = {"is_on": is_on, "is_default": is_default, "options": checked, "region": region.strip()}
    audit.record("backend.configured", actor=access.user, project_id=project_id, backend=name, **fields)
    defaults = {**fields, "hourly_dollars": hourly_dollars}
    return ProjectBackend.objects.update_or_create(project_id=project_id, name=name, defaults=defaults)[0]


@transaction.atomic
def waive(*, access: Access, project_id: str, name: str, control: str, reason: str) -> Waiver:
    access.require(project_id, Role.ADMIN)
    if control not in (lacks := get_backend(project_id, name).kind.lacks):
        choices = ", ".join(lacks) or "none, since it has them all"
        raise BadRequest(f"For {name}, the controls to waive are: {choices}.", param="control")
    if not 0 < len(reason := reason.strip()) <= 500 or "\0" in reason:
        raise BadRequest("Give a reason of up to 500 characters. Each run's page shows it.", param="reason")
    key = {"project_id": project_id, "backend": name, "control": Control(control)}
    Waiver.objects.filter(**key).delete()
    waiver = Waiver.objects.create(**key, reason=reason, admin=access.user)
    audit.record("waiver.granted", actor=access.user, subject_id=waiver.id, reason=reason, **key)
    return waiver


@transaction.atomic
def withdraw_waiver(*, access: Access, project_id: str, name: str, control: str) -> None:
    access.require(project_id, Role.ADMIN)
    key = {"project_id": project_id, "backend": get_backend(project_id, name).name, "control": control}
    if control not in Control.values or (waiver := Waiver.objects.filter(**key).first()) is None:
        raise NotFound(f"There is no waiver of '{control}' for {name}.")
    audit.record("waiver.withdrawn", actor=access.user, subject_id=waiver.id, **key)
    waiver.delete()


def _checked(kind: Kind, given: Mapping[str, str], is_on: bool) -> dict[str, str]:
    known = {option.name: option for option in kind.options}
    options = {name: " ".join(value.split()) for name, value in given.items() if value.strip()}
    for name in (*options, *known):
        value, problem = options.get(name, ""), ""
        if name not in known:
            problem = f"is not an option of {kind.name}, which has: {', '.join(known) or 'none'}"
        elif not value:
            problem = "is required" * (is_on and known[name].is_required)
        elif not re.fullmatch(r"[ -~]{1,2000}", value):
            problem = "takes up to 2,000 plain characters"
        elif known[name].is_address and not is_web_address(value):
            problem = "must be an https:// address"
        elif name == "lifetime_minutes" and not re.fullmatch(r"[1-9]\d{0,4}", value):
            problem = "must be a whole number from 1 to 99,999"
        if problem:
            raise BadRequest(f"'{name}' {problem}.", param=name)
    return options


def _key_for(access: Access, backend: ProjectBackend, options: dict[str, str], key: str, is_on: bool) -> dict[str, str]:
    """A stored key is never sent to a new address, or changing that would be a way to read it."""
    credential = Credential.objects.filter(id=backend.options.get(KEY, "")).first()
    addresses = [each.name for each in backend.kind.options if each.is_address]
    is_kept = credential and all(options.get(name) == backend.options.get(name) for name in addresses)
    if not key and not is_kept and is_on:
        raise BadRequest(
            f"Enter the provider's key{' again, since its address changed' * bool(credential)}.", param="key"
        )
    if not key:
        return {KEY: credential.id} if credential and is_kept else {}
    try:
        secrets = {"value": secret_value(key)}
    except ValueError as error:
        raise BadRequest(f"Invalid key: {error}.", param="key") from None
    if credential and is_kept:
        vaults.update_credential(
            access=access, vault_id=credential.vault_id, credential_id=credential.id, secrets=secrets
        )
        return {KEY: credential.id}
    name = f"{backend.kind.label}'s key"
    vault = vaults.create_vault(access=access, project_id=backend.project_id, name=name, metadata={})
    # It has no variable, and nobody may attach it, so no run can use it.
    made = vaults.create_credential(
        access=access, vault_id=vault.id, name=name, auth=Auth(type="static_bearer"), secrets=secrets, attachers=[]
    )
    return {KEY: made.id}
