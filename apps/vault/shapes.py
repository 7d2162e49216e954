"""How a credential is used. These shapes are stored, so a change must still open older values."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from apps.core.host_names import exact_entry
from apps.core.variables import CERTIFICATE_VARIABLES, PROXY_VARIABLES, check_name

HTTPS_PORTS = (443, 8443)
MAX_SECRET_LENGTH = 16384
RESERVED_VARIABLES = (*PROXY_VARIABLES, *CERTIFICATE_VARIABLES, "NO_PROXY", "no_proxy", "NODE_OPTIONS", "PATH")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")  # A secret goes in a header, which these could end.


def variable_name(name: str) -> str:
    return check_name(name.strip(), *RESERVED_VARIABLES)


def secret_value(value: str) -> str:
    if not value.strip() or len(value) > MAX_SECRET_LENGTH or _CONTROL_CHARACTER.search(value):
        raise ValueError(f"a secret has 1 to {MAX_SECRET_LENGTH:,} characters, and no line break or control character")
    return value


def display_name(name: str) -> str:
    if not 1 <= len(name.strip().encode()) <= 256:
        raise ValueError("a name has 1 to 256 bytes")
    return name.strip()


CredentialHosts = Annotated[
    list[Annotated[str, AfterValidator(exact_entry)]],
    Field(min_length=1, max_length=16),
    AfterValidator(lambda hosts: list(dict.fromkeys(hosts))),
]


class Auth(BaseModel):
    """All of a credential but its secrets."""

    type: Literal["environment_variable", "static_bearer", "mcp_oauth"] = "environment_variable"
    variable: str | None = None
    hosts: CredentialHosts | None = None  # Without any, it goes to the run's allowed domains.
    mcp_server_url: str | None = None
    token_expires_at: str | None = None
    refresh: dict[str, Any] | None = None

    def is_for_server(self, url: str) -> bool:
        return self.mcp_server_url is not None and self.mcp_server_url.rstrip("/") == url.rstrip("/")
