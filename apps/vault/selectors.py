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

_versions = Prepared(
    lambda: Credential.objects.filter(vault__project_id=Slot("id")).order_by("id").values_list("id", "updated_at")
)


def visible_vaults(access: Access) -> QuerySet[Vault]:
    return Vault.objects.filter(project_id__in=access.project_ids()).select_related("project")


def get_vault(access: Access, vault_id: str, *any_of: Role) -> Vault:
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
    """Those that put a placeholder in the sandbox of this user's run. Of two with one variable, the older counts."""
    usable: dict[str, Credential] = {}
    for credential in Credential.objects.filter(vault_id__in=vault_ids).order_by("id") if vault_ids else ():
        with contextlib.suppress(KeyGone):  # it is being deleted
            if credential.auth.variable and credential.may_be_attached_by(user_id):
                usable.setdefault(credential.auth.variable, credential)
    return list(usable.values())


def credential_for_server(vault_ids: Sequence[str], user_id: str, url: str, wanted_id: str | None) -> Credential | None:
    """A token goes only to the address that its credential names."""
    found = []
    for each in Credential.objects.filter(vault_id__in=vault_ids, **({"id": wanted_id} if wanted_id else {})):
        with contextlib.suppress(KeyGone):
            if (each.auth.mcp_server_url or "").rstrip("/") == url.rstrip("/") and each.may_be_attached_by(user_id):
                found.append(each)
    if wanted_id and not found:
        raise BadRequest(f"No vault of this run has a credential '{wanted_id}' for this server's address.")
    if len(found) > 1:
        raise BadRequest("Several credentials are for this server's address. Name one in its credential_id.")
    if found and found[0].is_expired:
        raise Forbidden(f"The credential {found[0].name} has expired. An admin can extend it.")
    return found[0] if found else None


def check_attachment(
    access: Access, project_id: str, vault_ids: Sequence[str], *, variables: Iterable[str], has_allowed_domains: bool
) -> None:
    """`variables` are those that the run sets itself."""
    taken = set(variables)
    for vault_id in vault_ids:
        vault = Vault.objects.filter(project_id=project_id, id=vault_id).first() if vault_id.isidentifier() else None
        if vault is None:
            raise NotFound(f"There is no vault '{vault_id}'.", param="vault_ids")
        for credential in vault.credentials.order_by("id"):
            auth, named = credential.auth, f"The credential '{credential.name}'"
            if not credential.may_be_attached_by(access.user.id):
                raise Forbidden(f"{named} doesn't name {access.user.username} among those who may attach it.")
            if auth.variable in taken:
                raise BadRequest(f"{named} needs the variable {auth.variable}, which is taken.", param="vault_ids")
            if auth.variable and auth.hosts is None and not has_allowed_domains:
                problem = "names no hosts, so it needs the network 'restricted' with allowed_domains"
                raise BadRequest(f"{named} {problem}.", param="vault_ids")
            taken.update(filter(None, [auth.variable]))


def known_secrets(project_id: str) -> Secrets:
    """Every value in the project's vaults, attached or not: a file can bring one into any run."""
    return _secrets(tuple(_versions.all(id=project_id)))


@functools.lru_cache(maxsize=64)
def _secrets(versions: tuple[tuple[str, object], ...]) -> Secrets:
    values: list[str] = []
    for credential in Credential.objects.filter(id__in=[id for id, _ in versions]):
        with contextlib.suppress(KeyGone):
            values += (value.strip() for value in credential.secrets.values())
    return Secrets(values)
