"""Finding vaults and credentials, and checking which of them a run may use."""

import contextlib
from collections.abc import Iterable, Sequence

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from apps.accounts.access import Access
from apps.accounts.models import Membership, Role, User
from apps.core.errors import BadRequest, Forbidden, NotFound
from apps.sealing.keys import KeyGone
from apps.vault.models import Credential, Vault


def visible_vaults(access: Access) -> QuerySet[Vault]:
    """Return the projects' vaults and the user's own. An admin sees everyone's, so as to be able to revoke them."""
    is_visible = Q(owner=None) | Q(owner=access.user) | Q(project_id__in=access.project_ids(Role.ADMIN))
    return Vault.objects.filter(is_visible, project_id__in=access.project_ids()).select_related("project", "owner")


def attachable_vaults(access: Access) -> list[Vault]:
    """Return the vaults to offer the user for a new run, with their own first."""
    vaults = visible_vaults(access).filter(project_id__in=access.project_ids(Role.MEMBER))
    return list(vaults.filter(Q(owner=None) | Q(owner=access.user)).order_by(F("owner_id").asc(nulls_last=True), "id"))


def get_vault(access: Access, vault_id: str) -> Vault:
    vault = visible_vaults(access).filter(id=vault_id).first()
    if vault is None:
        raise NotFound(f"There is no vault '{vault_id}'.")
    return vault


def why_cannot_change(access: Access, vault: Vault) -> str:
    """Return why the user can't change the vault or its credentials, or "" if they can."""
    if vault.is_personal and vault.owner_id != access.user.id:
        return "Only its owner can change a personal vault. An admin can revoke its credentials, or delete it."
    role = Role.MEMBER if vault.is_personal else Role.ADMIN
    return "" if access.has(vault.project_id, role) else f"This needs the role {role} in the project."


def get_vault_to_change(access: Access, vault_id: str) -> Vault:
    vault = get_vault(access, vault_id)
    if why_not := why_cannot_change(access, vault):
        raise Forbidden(why_not)
    return vault


def may_revoke(access: Access, vault: Vault) -> bool:
    return vault.owner_id == access.user.id or access.has(vault.project_id, Role.ADMIN)


def get_vault_to_revoke(access: Access, vault_id: str) -> Vault:
    vault = get_vault(access, vault_id)
    if not may_revoke(access, vault):
        raise Forbidden("This needs the role admin in the project.")
    return vault


def get_credential(vault: Vault, credential_id: str) -> Credential:
    credential = vault.credentials.filter(id=credential_id).first()
    if credential is None:
        raise NotFound(f"There is no credential '{credential_id}'.")
    return credential


def attacher_names(credential: Credential) -> list[str] | None:
    if credential.attacher_ids is None:
        return None
    return sorted(User.objects.filter(id__in=credential.attacher_ids).values_list("username", flat=True))


def usable_credentials(vault_ids: Sequence[str], user_id: str) -> list[Credential]:
    """Return the credentials that put a placeholder in this user's run.

    Their own come first, and then the older. The first for a variable counts, and git offers the first for a host.
    """
    if not vault_ids:
        return []
    by_variable: dict[str, Credential] = {}
    for credential in _credentials_in(vault_ids, user_id).order_by(F("vault__owner_id").asc(nulls_last=True), "id"):
        with contextlib.suppress(KeyGone):  # The credential is being deleted.
            if credential.auth.variable and credential.may_be_attached_by(user_id):
                by_variable.setdefault(credential.auth.variable, credential)
    return list(by_variable.values())


def credential_for_server(vault_ids: Sequence[str], user_id: str, url: str, wanted_id: str | None) -> Credential | None:
    """Return the credential for the MCP server at `url`. A token goes only to the address that its credential names."""
    candidates = _credentials_in(vault_ids, user_id)
    if wanted_id:
        candidates = candidates.filter(id=wanted_id)
    matching = []
    for credential in candidates:
        with contextlib.suppress(KeyGone):
            if credential.auth.is_for_server(url) and credential.may_be_attached_by(user_id):
                matching.append(credential)
    if wanted_id and not matching:
        raise BadRequest(f"No vault of this run has a credential '{wanted_id}' for this server's address.")
    if len(matching) > 1:
        raise BadRequest("Several credentials are for this server's address. Name one in its credential_id.")
    if not matching:
        return None
    credential = matching[0]
    if credential.is_expired:
        raise Forbidden(f"The credential {credential.name} has expired. It can be extended on its page, under Vaults.")
    return credential


def check_attachment(
    access: Access, project_id: str, vault_ids: Sequence[str], *, variables: Iterable[str], has_allowed_domains: bool
) -> None:
    """Raise unless the user may attach these vaults to a run. `variables` are those that the run sets itself."""
    taken = set(variables)
    for vault_id in vault_ids:
        vault = _vault_to_attach(access, project_id, vault_id)
        for credential in vault.credentials.order_by("id"):
            auth = credential.auth
            subject = f"The credential '{credential.name}'"
            if not credential.may_be_attached_by(access.user.id):
                raise Forbidden(f"{subject} doesn't name {access.user.username} among those who may attach it.")
            if not auth.variable:
                continue
            if auth.variable in taken:
                raise BadRequest(f"{subject} needs the variable {auth.variable}, which is taken.", param="vault_ids")
            if auth.hosts is None and not has_allowed_domains:
                problem = "names no hosts, so it needs the network 'restricted' with allowed_domains"
                raise BadRequest(f"{subject} {problem}.", param="vault_ids")
            taken.add(auth.variable)


def _vault_to_attach(access: Access, project_id: str, vault_id: str) -> Vault:
    vault = None
    if vault_id.isidentifier():  # Other text is no id, and Postgres would refuse a NUL in it.
        vault = visible_vaults(access).filter(project_id=project_id, id=vault_id).first()
    if vault is None:
        raise NotFound(f"There is no vault '{vault_id}'.", param="vault_ids")
    if vault.is_personal and vault.owner_id != access.user.id:
        raise Forbidden(f"The vault '{vault_id}' is personal, so only its owner can attach it.", param="vault_ids")
    return vault


def _credentials_in(vault_ids: Sequence[str], user_id: str) -> QuerySet[Credential]:
    """Leave out a personal vault unless its owner is this user, and may still start runs. A run can outlast that."""
    memberships = Membership.objects.filter(user_id=user_id, user__is_active=True, project=OuterRef("vault__project"))
    is_member = Exists(memberships.filter(roles__overlap=[Role.MEMBER, Role.ADMIN]))
    is_usable = Q(vault__owner=None) | Q(is_member, vault__owner_id=user_id)
    return Credential.objects.filter(is_usable, vault_id__in=vault_ids)
