"""Placeholders, which a sandbox gets instead of secrets, and swapping them for the secrets in a request's headers."""

import base64
import binascii
from collections.abc import Sequence
from dataclasses import dataclass, field

from apps.core.host_names import Destination
from apps.egress.headers import Headers
from apps.policy.network import covering_entry
from apps.runs.models import Run
from apps.sealing import keys
from apps.vault.models import Credential
from apps.vault.selectors import usable_credentials
from apps.vault.shapes import HTTPS_PORTS

PLACEHOLDER_PREFIX = "sandgate_placeholder_"
# git calls this credential helper only if the host asks for a login.
GIT_HELPER = '!f() {{ echo username=x-access-token; echo "password=${variable}"; }}; f'


@dataclass(frozen=True)
class UsableCredential:
    """A credential that a run may use with one host."""

    id: str
    name: str
    asks_first: bool
    # The other fields are set only if the sandbox has a placeholder for the credential.
    variable: str = ""
    placeholder: bytes = b""
    value: bytes = field(default=b"", repr=False)
    is_expired: bool = False


def placeholder_variables(run: Run) -> dict[str, str]:
    """Return the variables that hold the run's placeholders, and those that make git log in with them."""
    placeholders: dict[str, str] = {}
    git_helpers: dict[str, str] = {}
    for credential in _attached_credentials(run):
        placeholders[credential.auth.variable or ""] = _placeholder(run, credential)
        helper = GIT_HELPER.format(variable=credential.auth.variable)
        for host in _hosts_of(run, credential):
            git_helpers.setdefault(f"credential.https://{host}.helper", helper)
    if git_helpers and "GIT_CONFIG_COUNT" not in run.environment.variables:
        return placeholders | _git_config_variables(git_helpers)
    return placeholders


def placeholders_by_variable(run: Run) -> dict[str, str]:
    return {each.auth.variable or "": _placeholder(run, each) for each in _attached_credentials(run)}


def describe_placeholders(run: Run) -> list[str]:
    """Return a line for each placeholder, with its variable and its hosts."""
    lines = []
    for credential in _attached_credentials(run):
        hosts = ", ".join(_hosts_of(run, credential))
        lines.append(f"{credential.auth.variable} ({hosts})")
    return lines


def usable_with(run: Run, destination: Destination) -> list[UsableCredential]:
    """Return the run's credentials that may be sent to `destination`."""
    return [
        UsableCredential(
            id=credential.id,
            name=credential.name or credential.id,
            variable=credential.auth.variable or "",
            placeholder=_placeholder(run, credential).encode(),
            value=credential.secrets["value"].strip().encode(),
            is_expired=credential.is_expired,
            asks_first=credential.asks_first,
        )
        for credential in _attached_credentials(run)
        if covering_entry(_hosts_of(run, credential), destination, HTTPS_PORTS)
    ]


def named_in(headers: Headers, usable: Sequence[UsableCredential]) -> list[UsableCredential]:
    """Return the credentials whose placeholder is in one of the headers."""
    texts = [_decode_basic_login(name, value) or value for name, value in headers]
    return [credential for credential in usable if any(credential.placeholder in text for text in texts)]


def swap_placeholders(headers: Headers, used: Sequence[UsableCredential]) -> tuple[Headers, list[bytes]]:
    """Return the headers with secrets for placeholders, and the Basic tokens that now hold a secret."""
    swapped_headers = []
    basic_tokens = []
    for name, value in headers:
        login = _decode_basic_login(name, value)
        original = login or value
        swapped = original
        for credential in used:
            swapped = swapped.replace(credential.placeholder, credential.value)
        if swapped == original:
            swapped_headers.append((name, value))
        elif login:
            token = base64.b64encode(swapped)
            basic_tokens.append(token)
            swapped_headers.append((name, b"Basic " + token))
        else:
            swapped_headers.append((name, swapped))
    return swapped_headers, basic_tokens


def _decode_basic_login(name: bytes, value: bytes) -> bytes | None:
    """Return the `user:password` of an `Authorization: Basic` header, and None for any other header."""
    scheme, _, token = value.partition(b" ")
    if name.lower() != b"authorization" or scheme.lower() != b"basic":
        return None
    try:
        return base64.b64decode(token.strip(), validate=True)
    except binascii.Error:
        return None


def _git_config_variables(config: dict[str, str]) -> dict[str, str]:
    git_variables = {"GIT_CONFIG_COUNT": str(len(config))}
    for number, (key, value) in enumerate(config.items()):
        git_variables[f"GIT_CONFIG_KEY_{number}"] = key
        git_variables[f"GIT_CONFIG_VALUE_{number}"] = value
    return git_variables


def _attached_credentials(run: Run) -> list[Credential]:
    return usable_credentials(run.vault_ids, run.owner_id)


def _hosts_of(run: Run, credential: Credential) -> list[str]:
    return credential.auth.hosts or run.environment.network.allowed_domains


def _placeholder(run: Run, credential: Credential) -> str:
    """Derive the placeholder from the run's key, so that it is worth nothing in any other run."""
    digest = keys.load(run.id).digest(f"{credential.id} {run.placeholder_epoch}".encode())
    return PLACEHOLDER_PREFIX + digest[:32]
