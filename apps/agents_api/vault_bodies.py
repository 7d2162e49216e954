"""The bodies that create and change vaults and credentials, and what they mean in Sandgate's terms."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, Field, Tag

from apps.agents_api.fields import BY_TYPE, Metadata, has_login, only_type
from apps.core.addresses import is_web_address
from apps.core.api import Body
from apps.core.errors import BadRequest
from apps.vault.services import CredentialUpdate
from apps.vault.shapes import Auth, CredentialHosts, display_name, secret_value, variable_name


def _https_address(url: str) -> str:
    is_https = is_web_address(url) and url.startswith("https://")
    if not is_https or has_login(url):
        raise ValueError("give an https:// address, without a user name or password")
    return url


Name = Annotated[str, AfterValidator(display_name)]
Secret = Annotated[str, AfterValidator(secret_value)]
Url = Annotated[str, Field(max_length=2048), AfterValidator(_https_address)]
ShortText = Annotated[str, Field(max_length=2048)]
AUTH_TYPES = only_type("environment_variable", "static_bearer", "mcp_oauth")


class VaultFields(Body):
    name: Name | None = None
    metadata: Metadata | None = None


class VaultOptions(Body):
    """The options that Sandgate adds to OpenAI's, under the key `sandgate`."""

    personal: bool | None = None  # By default, an admin's vault is the project's, and anyone else's is personal.


class NewVault(VaultFields):
    sandgate: VaultOptions = VaultOptions()


class Unrestricted(Body):
    type: Literal["unrestricted"]


class Limited(Body):
    type: Literal["limited"]
    allowed_hosts: CredentialHosts


class NewValue(Body):
    type: Literal["environment_variable"]
    secret_value: Secret


class Variable(NewValue):
    secret_name: Annotated[str, Field(max_length=256), AfterValidator(variable_name)]
    networking: Annotated[
        Annotated[Limited, Tag("<limited>")] | Annotated[Unrestricted, Tag("<unrestricted>")],
        BY_TYPE,
        only_type("limited", "unrestricted"),
    ]


class NewToken(Body):
    type: Literal["static_bearer"]
    token: Secret


class Bearer(NewToken):
    mcp_server_url: Url


class ClientAuth(Body):
    type: Literal["none", "client_secret_basic", "client_secret_post"]
    client_secret: Secret | None = None


class RefreshChanges(Body):
    refresh_token: Secret | None = None
    scope: ShortText | None = None
    token_endpoint_auth: ClientAuth | None = None


class Refresh(RefreshChanges):
    client_id: ShortText
    refresh_token: Secret
    token_endpoint: Url
    token_endpoint_auth: ClientAuth
    resource: ShortText | None = None


class OAuthChanges(Body):
    type: Literal["mcp_oauth"]
    access_token: Secret | None = None
    expires_at: ShortText | None = None
    refresh: RefreshChanges | None = None


class OAuth(OAuthChanges):
    access_token: Secret
    mcp_server_url: Url
    refresh: Refresh | None = None


class CredentialOptions(Body):
    """The options that Sandgate adds to OpenAI's, under the key `sandgate`."""

    attachable_by: list[Annotated[str, Field(max_length=150)]] | None = Field(None, max_length=200)
    expires_at: AwareDatetime | None = None
    ask_on_first_use: bool = False


class CredentialChanges(Body):
    name: Name | None = None
    metadata: Metadata | None = None
    auth: (
        Annotated[
            Annotated[NewValue, Tag("<environment_variable>")]
            | Annotated[NewToken, Tag("<static_bearer>")]
            | Annotated[OAuthChanges, Tag("<mcp_oauth>")],
            BY_TYPE,
            AUTH_TYPES,
        ]
        | None
    ) = None
    sandgate: CredentialOptions = CredentialOptions()


class NewCredential(CredentialChanges):
    name: Name
    auth: Annotated[
        Annotated[Variable, Tag("<environment_variable>")]
        | Annotated[Bearer, Tag("<static_bearer>")]
        | Annotated[OAuth, Tag("<mcp_oauth>")],
        BY_TYPE,
        AUTH_TYPES,
    ]


def changes_in(body: CredentialChanges, before: Auth | None = None) -> CredentialUpdate:
    """Return what the body sets. `before` is the credential's `auth`, if the credential exists already."""
    changes: CredentialUpdate = {}
    options = body.sandgate
    if "attachable_by" in options.model_fields_set:
        changes["attachers"] = options.attachable_by
    if "expires_at" in options.model_fields_set:
        changes["expires_at"] = options.expires_at
    if "ask_on_first_use" in options.model_fields_set:
        changes["asks_first"] = options.ask_on_first_use
    if body.name is not None:
        changes["name"] = body.name
    if body.metadata is not None:
        changes["metadata"] = body.metadata
    if body.auth:
        if before and before.type != body.auth.type:
            raise BadRequest(f"This credential's type is '{before.type}', and that can't change.", param="auth.type")
        changes["auth"] = _updated_auth(before or Auth(type=body.auth.type), body.auth)
        changes["secrets"] = _secrets_in(body.auth)
    return changes


def _updated_auth(before: Auth, given: NewValue | NewToken | OAuthChanges) -> Auth:
    """Apply the given fields, except the secrets, because the API returns all that an `Auth` holds."""
    update: dict[str, Any] = {}
    if isinstance(given, Variable):
        update["variable"] = given.secret_name
        update["hosts"] = given.networking.model_dump().get("allowed_hosts")
    if isinstance(given, Bearer | OAuth):
        update["mcp_server_url"] = given.mcp_server_url
    if isinstance(given, OAuthChanges):
        if "expires_at" in given.model_fields_set:
            update["token_expires_at"] = given.expires_at
        if given.refresh:
            is_new = isinstance(given, OAuth)
            if not is_new and not before.refresh:
                raise BadRequest("This credential was made without a 'refresh'.", param="auth.refresh")
            update["refresh"] = _updated_refresh(before.refresh, given.refresh)
    return before.model_copy(update=update)


def _updated_refresh(before: dict[str, Any] | None, given: RefreshChanges) -> dict[str, Any]:
    """Apply the given fields, except the secrets. A null removes the scope, and leaves any other field as it is."""
    fields = given.model_dump(exclude_unset=True)
    fields.pop("refresh_token", None)
    if given.token_endpoint_auth:
        fields["token_endpoint_auth"].pop("client_secret", None)
    changed = {name: value for name, value in fields.items() if value is not None or name == "scope"}
    return (before or {"scope": None, "resource": None}) | changed


def _secrets_in(given: NewValue | NewToken | OAuthChanges) -> dict[str, str]:
    secrets: dict[str, str | None] = {}
    if isinstance(given, NewValue):
        secrets["value"] = given.secret_value
    elif isinstance(given, NewToken):
        secrets["value"] = given.token
    else:
        secrets["value"] = given.access_token
        if refresh := given.refresh:
            secrets["refresh_token"] = refresh.refresh_token
            if refresh.token_endpoint_auth:
                secrets["client_secret"] = refresh.token_endpoint_auth.client_secret
    return {name: value for name, value in secrets.items() if value}
