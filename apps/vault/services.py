"""Changing vaults and credentials.

Admins change the project's vaults. Only its owner changes a personal vault, but an admin can revoke what is in it.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, TypedDict, Unpack

from django.db import transaction
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Project, Role, User
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.core.errors import BadRequest, Conflict
from apps.sealing.owners import under_new_key
from apps.vault.models import Credential, Labelled, Vault
from apps.vault.selectors import get_credential, get_vault_to_change, get_vault_to_revoke
from apps.vault.shapes import Auth

MAX_CREDENTIALS = 100  # in one vault, and in all of one person's vaults in a project
MAX_PERSONAL_VAULTS = 100
AUDITED_CHANGES = ("attachers", "expires_at", "asks_first")  # The audit log gets their new values.


class CredentialUpdate(TypedDict, total=False):
    name: str | None
    metadata: dict[str, str]
    auth: Auth
    secrets: dict[str, str]  # Each replaces the secret of the same name, and the others stay.
    attachers: Sequence[str] | None  # user names
    expires_at: datetime | None
    asks_first: bool


def create_vault(
    *, access: Access, project_id: str, name: str | None, metadata: dict[str, str], is_personal: bool = False
) -> Vault:
    access.require(project_id, Role.MEMBER if is_personal else Role.ADMIN)
    if is_personal and Vault.objects.filter(project_id=project_id, owner=access.user).count() >= MAX_PERSONAL_VAULTS:
        raise Conflict(f"You can have {MAX_PERSONAL_VAULTS} vaults of your own in a project. Delete one first.")
    vault = Vault(project_id=project_id, owner=access.user if is_personal else None)
    with under_new_key(vault.id):
        vault.name = name
        vault.metadata = metadata
        vault.save(force_insert=True)
        _audit("vault.created", access.user, vault, vault)
    return vault


def update_vault(*, access: Access, vault_id: str, **changes: Any) -> Vault:
    with _locked(get_vault_to_change, access, vault_id) as vault:
        for field, value in changes.items():
            setattr(vault, field, value)
        vault.save()
        _audit("vault.updated", access.user, vault, vault, changed=sorted(changes))
    return vault


def delete_vault(*, access: Access, vault_id: str) -> None:
    with _locked(get_vault_to_revoke, access, vault_id) as vault:
        _delete(access.user, vault)


def create_credential(*, access: Access, vault_id: str, **given: Unpack[CredentialUpdate]) -> Credential:
    credential = Credential(vault=get_vault_to_change(access, vault_id))
    with under_new_key(credential.id), _locked(get_vault_to_change, access, vault_id) as vault:
        others = vault.credentials.all()
        variable = given["auth"].variable
        if len(others) >= MAX_CREDENTIALS:
            raise Conflict(f"A vault holds {MAX_CREDENTIALS} credentials at most.")
        if vault.is_personal:
            _check_new_personal_credential(vault, given["auth"])
        if variable and any(other.auth.variable == variable for other in others):
            raise Conflict(f"This vault has a credential for {variable} already. Rotate or delete that one.")
        _apply_changes(vault, credential, given)
        credential.save(force_insert=True)
        _audit("credential.created", access.user, vault, credential, variable=variable, hosts=credential.auth.hosts)
    return credential


def update_credential(
    *, access: Access, vault_id: str, credential_id: str, **changes: Unpack[CredentialUpdate]
) -> Credential:
    """Change a credential. The proxy reads it for each request, so this applies to running sandboxes at once."""
    with _locked(get_vault_to_change, access, vault_id) as vault:
        credential = get_credential(vault, credential_id)
        _apply_changes(vault, credential, changes)
        credential.save()
        action = "credential.rotated" if changes.get("secrets") else "credential.updated"
        details = {name: str(value) for name, value in changes.items() if name in AUDITED_CHANGES}
        _audit(action, access.user, vault, credential, **details)
    return credential


def delete_credential(*, access: Access, vault_id: str, credential_id: str) -> None:
    with _locked(get_vault_to_revoke, access, vault_id) as vault:
        _revoke(access.user, vault, get_credential(vault, credential_id))


def delete_vaults_of(*, user: User, project: Project, actor: Actor, **_: Any) -> None:
    """Delete the personal vaults of someone who is being removed from the project."""
    for vault in Vault.objects.filter(project=project, owner=user).select_for_update():
        _delete(actor, vault, cause="its owner was removed from the project")


def revoke_credentials_of(*, user: User, actor: Actor, cause: str, **_: Any) -> None:
    """Revoke someone's own credentials in every project. Their vaults stay, since programs and runs have the ids."""
    for vault in Vault.objects.filter(owner=user).order_by("id").select_for_update():
        for credential in vault.credentials.all():
            _revoke(actor, vault, credential, cause=cause)


@contextlib.contextmanager
def _locked(get_vault: Callable[[Access, str], Vault], access: Access, vault_id: str) -> Iterator[Vault]:
    with transaction.atomic():
        get_vault(access, vault_id)
        Vault.objects.select_for_update().filter(id=vault_id).first()
        yield get_vault(access, vault_id)  # It is read again, since it may have changed while we waited.


def _apply_changes(vault: Vault, credential: Credential, changes: CredentialUpdate) -> None:
    for field, value in changes.items():
        if field not in ("secrets", "attachers"):
            setattr(credential, field, value)
    credential.secrets = credential.secrets | changes.get("secrets", {})
    if vault.owner:
        _require_only_owner(vault.owner, changes.get("attachers"))
        credential.attacher_ids = [vault.owner.id]
    elif "attachers" in changes:
        names = changes["attachers"]
        credential.attacher_ids = None if names is None else _user_ids(vault, names)
    credential.updated_at = timezone.now()


def _check_new_personal_credential(vault: Vault, auth: Auth) -> None:
    if auth.variable and not auth.hosts:
        # A run's allowed domains can come from a template, and whoever edits that could have the value sent to them.
        raise BadRequest("A credential of your own must name its hosts.", param="auth.networking")
    owned = Credential.objects.filter(vault__project_id=vault.project_id, vault__owner_id=vault.owner_id)
    if owned.count() >= MAX_CREDENTIALS:
        raise Conflict(f"You can have {MAX_CREDENTIALS} credentials of your own in a project. Revoke one first.")


def _require_only_owner(owner: User, names: Sequence[str] | None) -> None:
    if names is not None and {name.strip().lower() for name in names} != {owner.username}:
        raise BadRequest("Only its owner can attach a personal vault.", param="sandgate.attachable_by")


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


def _delete(actor: Actor, vault: Vault, **details: str) -> None:
    for credential in vault.credentials.all():
        _revoke(actor, vault, credential, **details)
    _audit("vault.deleted", actor, vault, vault, **details)
    vault.erase()


def _revoke(actor: Actor, vault: Vault, credential: Credential, **details: str) -> None:
    _audit("credential.revoked", actor, vault, credential, **details)
    credential.erase()


def _audit(action: str, actor: Actor, vault: Vault, subject: Labelled, **details: Any) -> None:
    if vault.owner:
        details["owner"] = vault.owner.username
    audit.record(action, actor=actor, project_id=vault.project_id, subject_id=subject.id, name=subject.name, **details)
