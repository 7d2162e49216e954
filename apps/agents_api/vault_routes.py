"""`/v1/vaults`. No route returns a secret."""

from django.db.models import QuerySet
from ninja import Query, Router

from apps.accounts.models import Role
from apps.accounts.tokens import TokenRequest
from apps.agents_api.listing import OrderedQuery, metadata_filter
from apps.agents_api.resources import Json, unix_seconds
from apps.agents_api.vault_bodies import CredentialChanges, NewCredential, NewVault, VaultFields, changes_in
from apps.core.errors import BadRequest
from apps.core.paging import M
from apps.vault import services
from apps.vault.masking import is_masked_everywhere
from apps.vault.models import Credential, Vault
from apps.vault.selectors import attacher_names, get_credential, get_vault, get_vault_to_change, visible_vaults
from apps.vault.shapes import Auth

router = Router()
VAULT = "/vaults/{vault_id}"
CREDENTIAL = VAULT + "/credentials/{credential_id}"


@router.post("/vaults")
def create_vault(request: TokenRequest, body: NewVault = NewVault()) -> Json:  # noqa: B008  (the body is optional)
    access = request.auth
    project_id = access.project_ids()[0]
    is_personal = body.sandgate.personal
    if is_personal is None:
        is_personal = not access.has(project_id, Role.ADMIN)
    vault = services.create_vault(
        access=access, project_id=project_id, name=body.name, metadata=body.metadata or {}, is_personal=is_personal
    )
    return _vault_resource(vault)


@router.get("/vaults")
def list_vaults(request: TokenRequest, query: Query[OrderedQuery]) -> Json:
    keep = metadata_filter(request, "status", "status[]")
    vaults = _filter_by_status(request, visible_vaults(request.auth))
    return query.listing(vaults, _vault_resource, keep=keep)


@router.get(VAULT)
def retrieve_vault(request: TokenRequest, vault_id: str) -> Json:
    return _vault_resource(get_vault(request.auth, vault_id))


@router.post(VAULT)
def update_vault(request: TokenRequest, vault_id: str, body: VaultFields) -> Json:
    changes = body.model_dump(exclude_unset=True)
    if "metadata" in changes:
        changes["metadata"] = body.metadata or {}
    return _vault_resource(services.update_vault(access=request.auth, vault_id=vault_id, **changes))


@router.delete(VAULT)
def delete_vault(request: TokenRequest, vault_id: str) -> Json:
    services.delete_vault(access=request.auth, vault_id=vault_id)
    return {"id": vault_id, "object": "vault.deleted", "deleted": True}


@router.post(VAULT + "/credentials")
def create_credential(request: TokenRequest, vault_id: str, body: NewCredential) -> Json:
    credential = services.create_credential(access=request.auth, vault_id=vault_id, **changes_in(body))
    return _credential_resource(credential)


@router.get(VAULT + "/credentials")
def list_credentials(request: TokenRequest, vault_id: str, query: Query[OrderedQuery]) -> Json:
    vault = get_vault(request.auth, vault_id)
    credentials = _filter_by_status(request, vault.credentials.all())
    keep = metadata_filter(request, "status", "status[]")
    return query.listing(credentials, _credential_resource, keep=keep)


@router.get(CREDENTIAL)
def retrieve_credential(request: TokenRequest, vault_id: str, credential_id: str) -> Json:
    vault = get_vault(request.auth, vault_id)
    return _credential_resource(get_credential(vault, credential_id))


@router.post(CREDENTIAL)
def update_credential(request: TokenRequest, vault_id: str, credential_id: str, body: CredentialChanges) -> Json:
    vault = get_vault_to_change(request.auth, vault_id)
    changes = changes_in(body, before=get_credential(vault, credential_id).auth)
    updated = services.update_credential(access=request.auth, vault_id=vault_id, credential_id=credential_id, **changes)
    return _credential_resource(updated)


@router.delete(CREDENTIAL)
def delete_credential(request: TokenRequest, vault_id: str, credential_id: str) -> Json:
    services.delete_credential(access=request.auth, vault_id=vault_id, credential_id=credential_id)
    return {"id": credential_id, "object": "vault.credential.deleted", "deleted": True}


def _filter_by_status(request: TokenRequest, rows: QuerySet[M]) -> QuerySet[M]:
    """Apply the `status` filter. Sandgate deletes and never archives, so every row is active."""
    wanted = {*request.GET.getlist("status"), *request.GET.getlist("status[]")}
    if not wanted <= {"active", "archived"}:
        raise BadRequest("'status' is 'active' or 'archived'.", param="status")
    return rows.none() if wanted == {"archived"} else rows


def _vault_resource(vault: Vault) -> Json:
    return {
        "id": vault.id,
        "object": "vault",
        "name": vault.name,
        "metadata": vault.metadata,
        "created_at": unix_seconds(vault.created_at),
        "sandgate": {"owner": vault.owner.username if vault.owner else None},
    }


def _credential_resource(credential: Credential) -> Json:
    return {
        "id": credential.id,
        "object": "vault.credential",
        "vault_id": credential.vault_id,
        "name": credential.name,
        "metadata": credential.metadata,
        "auth": {"type": credential.auth.type, **_auth_fields(credential.auth)},
        "created_at": unix_seconds(credential.created_at),
        "updated_at": unix_seconds(credential.updated_at),
        "sandgate": {
            "attachable_by": attacher_names(credential),
            "expires_at": unix_seconds(credential.expires_at),
            "ask_on_first_use": credential.asks_first,
            "is_masked_everywhere": is_masked_everywhere(credential),
        },
    }


def _auth_fields(auth: Auth) -> Json:
    if auth.type == "environment_variable":
        networking = {"type": "limited", "allowed_hosts": auth.hosts} if auth.hosts else {"type": "unrestricted"}
        return {"secret_name": auth.variable, "networking": networking}
    if auth.type == "mcp_oauth":
        return {"mcp_server_url": auth.mcp_server_url, "expires_at": auth.token_expires_at, "refresh": auth.refresh}
    return {"mcp_server_url": auth.mcp_server_url}
