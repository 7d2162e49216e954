"""Finding vaults and credentials, and checking which of them a run may use."""

import contextlib
import functools
from collections.abc import Iterable, Sequence

from django.db.models import QuerySet

from apps.accounts.access import Access
from apps.accounts.models import Role, User
from apps.core.errors import BadRequest, Forbidden, NotFound
from apps.core.masking import Secrets
from apps.core.prepared import Prepared, Slot
from apps.sealing.keys import KeyGone
from apps.vault.models import Credential, Vault

_credential_versions = Prepared(
    lambda: Credential.objects.filter(vault__project_id=Slot("id")).order_by("id").values_list("id", "updated_at")
)


def visible_vaults(access: Access) -> QuerySet[Vault]:
    return Vault.objects.filter(project_id__in=access.project_ids()).select_related("project")


def get_vault(access: Access, vault_id: str, *any_of: Role) -> Vault:
    """Return a vault that the user can see. If roles are given, the user must have one of them."""
    vault = visible_vaults(access).filter(id=vault_id).first()
    if vault is None:
        raise NotFound(f"There is no vault '{vault_id}'.")
    if any_of:
        access.require(vault.project_id, *any_of)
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
    """Return the credentials that put a placeholder in this user's run. Of two with one variable, the older counts."""
    if not vault_ids:
        return []
    by_variable: dict[str, Credential] = {}
    for credential in Credential.objects.filter(vault_id__in=vault_ids).order_by("id"):
        with contextlib.suppress(KeyGone):  # The credential is being deleted.
            if credential.auth.variable and credential.may_be_attached_by(user_id):
                by_variable.setdefault(credential.auth.variable, credential)
    return list(by_variable.values())


def credential_for_server(vault_ids: Sequence[str], user_id: str, url: str, wanted_id: str | None) -> Credential | None:
    """Return the credential for the MCP server at `url`. A token goes only to the address that its credential names."""
    candidates = Credential.objects.filter(vault_id__in=vault_ids)
    if wanted_id:
        candidates = candidates.filter(id=wanted_id)
    matching = []
    for credential in candidates:
        with contextlib.suppress(KeyGone):
            server_url = credential.auth.mcp_server_url or ""
            if server_url.rstrip("/") == url.rstrip("/") and credential.may_be_attached_by(user_id):
                matching.append(credential)
    if wanted_id and not matching:
        raise BadRequest(f"No vault of this run has a credential '{wanted_id}' for this server's address.")
    if len(matching) > 1:
        raise BadRequest("Several credentials are for this server's address. Name one in its credential_id.")
    if not matching:
        return None
    credential = matching[0]
    if credential.is_expired:
        raise Forbidden(f"The credential {credential.name} has expired. An admin can extend it.")
    return credential


def check_attachment(
    access: Access, project_id: str, vault_ids: Sequence[str], *, variables: Iterable[str], has_allowed_domains: bool
) -> None:
    """Raise unless the user may attach these vaults to a run. `variables` are those that the run sets itself."""
    taken = set(variables)
    for vault_id in vault_ids:
        vault = _vault_to_attach(project_id, vault_id)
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


def _vault_to_attach(project_id: str, vault_id: str) -> Vault:
    vault = None
    if vault_id.isidentifier():  # Other text is no id, and Postgres would refuse a NUL in it.
        vault = Vault.objects.filter(project_id=project_id, id=vault_id).first()
    if vault is None:
        raise NotFound(f"There is no vault '{vault_id}'.", param="vault_ids")
    return vault


def known_secrets(project_id: str) -> Secrets:
    """Return every secret in the project's vaults, attached or not, because a file can bring one into any run."""
    versions = tuple(_credential_versions.all(id=project_id))
    return _unseal_secrets(versions)


@functools.lru_cache(maxsize=64)
def _unseal_secrets(versions: tuple[tuple[str, object], ...]) -> Secrets:
    """Unseal the credentials. `versions` has each one's id and `updated_at`, so that a change misses the cache."""
    ids = [credential_id for credential_id, _ in versions]
    values: list[str] = []
    for credential in Credential.objects.filter(id__in=ids):
        with contextlib.suppress(KeyGone):
            values += [value.strip() for value in credential.secrets.values()]
    return Secrets(values)
