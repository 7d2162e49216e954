"""Changing vaults and credentials. Only a project's admins may."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, TypedDict, Unpack

from django.db import transaction
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role, User
from apps.audit import log as audit
from apps.core.errors import BadRequest, Conflict
from apps.sealing.owners import under_new_key
from apps.vault.models import Credential, Labelled, Vault
from apps.vault.selectors import get_credential, get_vault
from apps.vault.shapes import Auth

MAX_CREDENTIALS = 100
AUDITED_CHANGES = ("attachers", "expires_at", "asks_first")  # The audit log gets their new values.


class CredentialUpdate(TypedDict, total=False):
    name: str | None
    metadata: dict[str, str]
    auth: Auth
    secrets: dict[str, str]  # Each replaces the secret of the same name, and the others stay.
    attachers: Sequence[str] | None  # user names
    expires_at: datetime | None
    asks_first: bool


def create_vault(*, access: Access, project_id: str, name: str | None, metadata: dict[str, str]) -> Vault:
    access.require(project_id, Role.ADMIN)
    vault = Vault(project_id=project_id)
    with under_new_key(vault.id):
        vault.name = name
        vault.metadata = metadata
        vault.save(force_insert=True)
        _audit("vault.created", access, vault, vault)
    return vault


def update_vault(*, access: Access, vault_id: str, **changes: Any) -> Vault:
    with _lock_as_admin(access, vault_id) as vault:
        for field, value in changes.items():
            setattr(vault, field, value)
        vault.save()
        _audit("vault.updated", access, vault, vault, changed=sorted(changes))
    return vault


def delete_vault(*, access: Access, vault_id: str) -> None:
    with _lock_as_admin(access, vault_id) as vault:
        for credential in vault.credentials.all():
            _revoke(access, vault, credential)
        _audit("vault.deleted", access, vault, vault)
        vault.erase()


def create_credential(*, access: Access, vault_id: str, **given: Unpack[CredentialUpdate]) -> Credential:
    credential = Credential(vault=get_vault(access, vault_id, Role.ADMIN))
    with under_new_key(credential.id), _lock_as_admin(access, vault_id) as vault:
        others = vault.credentials.all()
        variable = given["auth"].variable
        if len(others) >= MAX_CREDENTIALS:
            raise Conflict(f"A vault holds {MAX_CREDENTIALS} credentials at most.")
        if variable and any(other.auth.variable == variable for other in others):
            raise Conflict(f"This vault has a credential for {variable} already. Rotate or delete that one.")
        _apply_changes(vault, credential, given)
        credential.save(force_insert=True)
        _audit("credential.created", access, vault, credential, variable=variable, hosts=credential.auth.hosts)
    return credential


def update_credential(
    *, access: Access, vault_id: str, credential_id: str, **changes: Unpack[CredentialUpdate]
) -> Credential:
    """Change a credential. The proxy reads it for each request, so this applies to running sandboxes at once."""
    with _lock_as_admin(access, vault_id) as vault:
        credential = get_credential(vault, credential_id)
        _apply_changes(vault, credential, changes)
        credential.save()
        action = "credential.rotated" if changes.get("secrets") else "credential.updated"
        details = {name: str(value) for name, value in changes.items() if name in AUDITED_CHANGES}
        _audit(action, access, vault, credential, **details)
    return credential


def delete_credential(*, access: Access, vault_id: str, credential_id: str) -> None:
    with _lock_as_admin(access, vault_id) as vault:
        _revoke(access, vault, get_credential(vault, credential_id))


@contextlib.contextmanager
def _lock_as_admin(access: Access, vault_id: str) -> Iterator[Vault]:
    with transaction.atomic():
        get_vault(access, vault_id, Role.ADMIN)
        Vault.objects.select_for_update().filter(id=vault_id).first()
        yield get_vault(access, vault_id)  # It is read again, since it may have changed while we waited.


def _apply_changes(vault: Vault, credential: Credential, changes: CredentialUpdate) -> None:
    for field, value in changes.items():
        if field not in ("secrets", "attachers"):
            setattr(credential, field, value)
    credential.secrets = credential.secrets | changes.get("secrets", {})
    if "attachers" in changes:
        names = changes["attachers"]
        credential.attacher_ids = None if names is None else _user_ids(vault, names)
    credential.updated_at = timezone.now()


def _user_ids(vault: Vault, names: Sequence[str]) -> list[str]:
    members = User.objects.filter(memberships__project_id=vault.project_id)
    ids_by_name = dict(members.values_list("username", "id"))
    ids = set()
    for typed_name in names:
        name = typed_name.strip().lower()
        if name not in ids_by_name:
            raise BadRequest(f"Nobody in the project is named '{name}'.", param="sandgate.attachable_by")
        ids.add(ids_by_name[name])
    return sorted(ids)


def _revoke(access: Access, vault: Vault, credential: Credential) -> None:
    _audit("credential.revoked", access, vault, credential)
    credential.erase()


def _audit(action: str, access: Access, vault: Vault, subject: Labelled, **details: Any) -> None:
    audit.record(
        action, actor=access.user, project_id=vault.project_id, subject_id=subject.id, name=subject.name, **details
    )
