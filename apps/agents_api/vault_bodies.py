"""The bodies that create and change vaults and credentials, and what they mean in Sandgate's terms."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, Field, Tag

from apps.agents_api.fields import BY_TYPE, Metadata, only_type
from apps.core.addresses import is_web_address
from apps.core.api import Body
from apps.core.errors import BadRequest
from apps.vault.services import Changes
from apps.vault.shapes import Auth, CredentialHosts, display_name, secret_value, variable_name


def _https(url: str) -> str:
    if not (is_web_address(url) and url.startswith("https://")) or "@" in url.split("/")[2]:
        raise ValueError("give an https:// address, without a user name or password")
    return url


Name = Annotated[str, AfterValidator(display_name)]
Secret = Annotated[str, AfterValidator(secret_value)]
Url = Annotated[str, Field(max_length=2048), AfterValidator(_https)]
Short = Annotated[str, Field(max_length=2048)]
AUTH_TYPES = only_type("environment_variable", "static_bearer", "mcp_oauth")


class VaultFields(Body):
    name: Name | None = None
    metadata: Metadata | None = None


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
    scope: Short | None = None
    token_endpoint_auth: ClientAuth | None = None


class Refresh(RefreshChanges):
    client_id: Short
    refresh_token: Secret
    token_endpoint: Url
    token_endpoint_auth: ClientAuth
    resource: Short | None = None


class OAuthChanges(Body):
    type: Literal["mcp_oauth"]
    access_token: Secret | None = None
    expires_at: Short | None = None
    refresh: RefreshChanges | None = None


class OAuth(OAuthChanges):
    access_token: Secret
    mcp_server_url: Url
    refresh: Refresh | None = None


class CommandContext(Body):
    """Sandgate's own."""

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
    sandgate: CommandContext = CommandContext()


class NewCredential(CredentialChanges):
    name: Name
    auth: Annotated[
        Annotated[Variable, Tag("<environment_variable>")]
        | Annotated[Bearer, Tag("<static_bearer>")]
        | Annotated[OAuth, Tag("<mcp_oauth>")],
        BY_TYPE,
        AUTH_TYPES,
    ]


def changes_in(body: CredentialChanges, before: Auth | None = None) -> Changes:
    names = {"attachable_by": "attachers", "ask_on_first_use": "asks_first"}
    changes: Any = {
        names.get(name, name): value for name, value in body.sandgate.model_dump(exclude_unset=True).items()
    }
    changes |= body.model_dump(include={"name", "metadata"}, exclude_none=True)
    if body.auth:
        if before and before.type != body.auth.type:
            raise BadRequest(f"This credential's type is '{before.type}', and that can't change.", param="auth.type")
        changes["auth"], changes["secrets"] = _apart(body.auth, before or Auth(type=body.auth.type))
    return changes


def _apart(given: NewValue | NewToken | OAuthChanges, before: Auth) -> tuple[Auth, dict[str, str]]:
    fields = given.model_dump(exclude_unset=True)
    refresh = fields.pop("refresh", None) or {}
    secrets = {
        "value": fields.get("secret_value") or fields.get("token") or fields.get("access_token"),
        "refresh_token": refresh.pop("refresh_token", None),
        "client_secret": (refresh.get("token_endpoint_auth") or {}).pop("client_secret", None),
    }
    names = {"secret_name": "variable", "mcp_server_url": "mcp_server_url", "expires_at": "token_expires_at"}
    update = {ours: fields[theirs] for theirs, ours in names.items() if theirs in fields}
    if isinstance(given, Variable):
        update["hosts"] = fields["networking"].get("allowed_hosts")
    if isinstance(given, OAuthChanges) and given.refresh:
        if not (before.refresh or isinstance(given, OAuth)):
            raise BadRequest("This credential was made without a 'refresh'.", param="auth.refresh")
        kept = {name: value for name, value in refresh.items() if value is not None or name == "scope"}
        update["refresh"] = (before.refresh or {"scope": None, "resource": None}) | kept
    return before.model_copy(update=update), {name: value for name, value in secrets.items() if value}
