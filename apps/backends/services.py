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
from apps.backends.provider_options import Option
from apps.backends.selectors import get_backend
from apps.core.addresses import is_web_address
from apps.core.errors import BadRequest, NotFound
from apps.vault import services as vaults
from apps.vault.models import Credential
from apps.vault.shapes import Auth, secret_value

CREDENTIAL_OPTION = "credential_id"  # the option that names the credential with a provider's key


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
    """Save a project's settings for a backend. An empty `key` keeps the one that the vault has."""
    access.require(project_id, Role.ADMIN)
    backend = get_backend(project_id, name)
    if is_default and (not is_on or backend.kind.place is Place.EXECUTOR):
        raise BadRequest("The default must be on, and can't be an executor.", param="is_default")
    checked = _checked_options(backend.kind, options, is_on)
    if backend.kind.place is Place.PROVIDER:
        if credential_id := _store_key(access, backend, checked, key.strip(), is_on):
            checked[CREDENTIAL_OPTION] = credential_id
    elif key:
        raise BadRequest(f"The backend {name} takes no key.", param="key")
    if is_default:
        ProjectBackend.objects.filter(project_id=project_id).update(is_default=False)
    fields: dict[str, Any] = {"is_on": is_on, "is_default": is_default, "options": checked, "region": region.strip()}
    audit.record("backend.configured", actor=access.user, project_id=project_id, backend=name, **fields)
    defaults = {**fields, "hourly_dollars": hourly_dollars}
    saved, _ = ProjectBackend.objects.update_or_create(project_id=project_id, name=name, defaults=defaults)
    return saved


@transaction.atomic
def waive(*, access: Access, project_id: str, name: str, control: str, reason: str) -> Waiver:
    access.require(project_id, Role.ADMIN)
    lacks = get_backend(project_id, name).kind.lacks
    if control not in lacks:
        choices = ", ".join(lacks) or "none, since it has them all"
        raise BadRequest(f"For {name}, the controls to waive are: {choices}.", param="control")
    reason = reason.strip()
    if not 0 < len(reason) <= 500 or "\0" in reason:
        raise BadRequest("Give a reason of up to 500 characters. Each run's page shows it.", param="reason")
    identity = {"project_id": project_id, "backend": name, "control": Control(control)}
    Waiver.objects.filter(**identity).delete()
    waiver = Waiver.objects.create(**identity, reason=reason, admin=access.user)
    audit.record("waiver.granted", actor=access.user, subject_id=waiver.id, reason=reason, **identity)
    return waiver


@transaction.atomic
def withdraw_waiver(*, access: Access, project_id: str, name: str, control: str) -> None:
    access.require(project_id, Role.ADMIN)
    backend = get_backend(project_id, name)
    identity = {"project_id": project_id, "backend": backend.name, "control": control}
    waiver = Waiver.objects.filter(**identity).first() if control in Control.values else None
    if waiver is None:
        raise NotFound(f"There is no waiver of '{control}' for {name}.")
    audit.record("waiver.withdrawn", actor=access.user, subject_id=waiver.id, **identity)
    waiver.delete()


def _checked_options(kind: Kind, given: Mapping[str, str], is_on: bool) -> dict[str, str]:
    known = {option.name: option for option in kind.options}
    options = {name: " ".join(value.split()) for name, value in given.items() if value.strip()}
    for name in (*options, *known):
        if name in known:
            problem = _option_problem(known[name], options.get(name, ""), is_on)
        else:
            problem = f"is not an option of {kind.name}, which has: {', '.join(known) or 'none'}"
        if problem:
            raise BadRequest(f"'{name}' {problem}.", param=name)
    return options


def _option_problem(option: Option, value: str, is_on: bool) -> str:
    if not value:
        return "is required" if is_on and option.is_required else ""
    if not re.fullmatch(r"[ -~]{1,2000}", value):
        return "takes up to 2,000 plain characters"
    if option.is_address and not is_web_address(value):
        return "must be an https:// address"
    if option.name == "lifetime_minutes" and not re.fullmatch(r"[1-9]\d{0,4}", value):
        return "must be a whole number from 1 to 99,999"
    return ""


def _store_key(access: Access, backend: ProjectBackend, options: dict[str, str], key: str, is_on: bool) -> str | None:
    """Put a provider's key in a vault, or keep the stored one. Return the id of its credential, if there is one."""
    stored = Credential.objects.filter(id=backend.options.get(CREDENTIAL_OPTION, "")).first()
    # A stored key is never sent to a new address, or changing the address would be a way to read the key.
    kept = stored if _has_same_addresses(backend, options) else None
    if not key:
        if kept:
            return kept.id
        if not is_on:
            return None
        if stored:
            raise BadRequest("Enter the provider's key again, since its address changed.", param="key")
        raise BadRequest("Enter the provider's key.", param="key")
    try:
        secrets = {"value": secret_value(key)}
    except ValueError as error:
        raise BadRequest(f"Invalid key: {error}.", param="key") from None
    if kept:
        vaults.update_credential(access=access, vault_id=kept.vault_id, credential_id=kept.id, secrets=secrets)
        return kept.id
    name = f"{backend.kind.label}'s key"
    vault = vaults.create_vault(access=access, project_id=backend.project_id, name=name, metadata={})
    # The credential has no variable, and nobody may attach it, so no run can use it.
    created = vaults.create_credential(
        access=access, vault_id=vault.id, name=name, auth=Auth(type="static_bearer"), secrets=secrets, attachers=[]
    )
    return created.id


def _has_same_addresses(backend: ProjectBackend, options: dict[str, str]) -> bool:
    addresses = [option.name for option in backend.kind.options if option.is_address]
    return all(options.get(name) == backend.options.get(name) for name in addresses)
