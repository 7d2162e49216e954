"""Making a credential of one's own from no more than a token and a pasted address."""

import re
from urllib.parse import urlsplit

from apps.accounts.access import Access
from apps.core.host_names import authority, exact_entry, is_address, split_port, trimmed
from apps.vault import services
from apps.vault.models import Credential, Vault
from apps.vault.shapes import Auth
from apps.vault.token_shape import looks_like_token

VAULT_NAME = "My tokens"
GITHUB_HOSTS = ["github.com", "api.github.com"]
# These are the names that the forges' own command-line tools and libraries read.
VARIABLES = {
    "github": "GITHUB_TOKEN",
    "gitlab": "GITLAB_TOKEN",
    "gitea": "GITEA_TOKEN",
    "forgejo": "FORGEJO_TOKEN",
}
_SCP_ADDRESS = re.compile(r"[^/@:]+@(?P<host>[^/@:]+):.*")  # git@example.com:team/app.git


def pasted_host(text: str) -> str:
    """Return the host of a host name, a web address or a git address. Raise ValueError, which quotes no login."""
    text = trimmed(text)
    if "." not in text and looks_like_token(text) and "/" not in text:
        raise ValueError("this looks like a token, and not like a host such as github.com")
    if match := _SCP_ADDRESS.fullmatch(text):
        return exact_entry(match["host"])
    if "/" not in text and "@" not in text:
        return exact_entry(text)
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        port = parts.port if parts.scheme == "https" else None  # the port of SSH says nothing of that of HTTPS
    except ValueError:
        raise ValueError("this is not an address such as https://github.com/team/app") from None
    if parts.scheme == "http":
        raise ValueError("a token is sent only over HTTPS, so give the host's https:// address")
    if not parts.hostname:
        raise ValueError("this address names no host")
    return exact_entry(authority(parts.hostname, None if port == 443 else port))


def hosts_for(entry: str) -> list[str]:
    return GITHUB_HOSTS if entry.removeprefix("www.") in GITHUB_HOSTS else [entry]


def variable_for(entry: str, taken: set[str | None]) -> str:
    """Return the forge's usual variable, or else one that is named after the host."""
    host, _ = split_port(entry)
    for label in host.split("."):
        if label in VARIABLES and VARIABLES[label] not in taken:
            return VARIABLES[label]
    name = re.sub(r"[^A-Z0-9]+", "_", entry.upper()).strip("_")
    # A variable can't start with a digit, and Sandgate keeps some first words for itself.
    is_usable = name[0].isalpha() and not is_address(host) and not name.startswith(("CODEX", "SANDGATE"))
    return f"{name}_TOKEN" if is_usable else f"TOKEN_{name}"


def add_token(
    *, access: Access, project_id: str, entry: str, token: str, variable: str = ""
) -> tuple[Credential, bool]:
    """Store the token in the person's vault for tokens. Return its credential, and whether that replaced a value."""
    vault = _vault_for_tokens(access, project_id)
    hosts = hosts_for(entry)
    credentials = list(vault.credentials.order_by("id"))
    secrets = {"value": token}
    for credential in credentials:
        if credential.auth.hosts == hosts and variable in ("", credential.auth.variable):
            renewed = services.update_credential(
                access=access, vault_id=vault.id, credential_id=credential.id, secrets=secrets, expires_at=None
            )
            return renewed, True
    variable = variable or variable_for(hosts[0], {each.auth.variable for each in credentials})
    auth = Auth(variable=variable, hosts=hosts)
    return services.create_credential(
        access=access, vault_id=vault.id, name=hosts[0], auth=auth, secrets=secrets
    ), False


def _vault_for_tokens(access: Access, project_id: str) -> Vault:
    for vault in Vault.objects.filter(project_id=project_id, owner=access.user).order_by("id"):
        if vault.name == VAULT_NAME:
            return vault
    return services.create_vault(access=access, project_id=project_id, name=VAULT_NAME, metadata={}, is_personal=True)
