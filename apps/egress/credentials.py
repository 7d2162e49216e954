"""Placeholders: what a sandbox gets instead of a secret, and swapping them in a request's headers."""

import base64
import binascii
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from apps.core.hosts import Destination
from apps.egress.exchanges import Headers
from apps.policy.network import covering
from apps.runs.models import Run
from apps.sealing import keys
from apps.vault.models import Credential
from apps.vault.selectors import usable_credentials
from apps.vault.shapes import HTTPS_PORTS

PREFIX = "sandgate_placeholder_"
# git asks it only if the host wants a login.
GIT_HELPER = '!f() {{ echo username=x-access-token; echo "password=${variable}"; }}; f'


@dataclass(frozen=True)
class Offer:
    """A credential that a run may use with one host."""

    id: str
    name: str
    asks_first: bool
    # For one that the sandbox has a placeholder of
    variable: str = ""
    placeholder: bytes = b""
    value: bytes = field(default=b"", repr=False)
    is_expired: bool = False


def variables(run: Run) -> dict[str, str]:
    """The placeholders, which are worth nothing in any other run, and the settings with which git offers them."""
    found: dict[str, str] = {}
    logins: dict[str, str] = {}
    for each in _attached(run):
        found[each.auth.variable or ""] = _placeholder(run, each)
        for entry in each.auth.hosts or run.environment.network.allowed_domains:
            logins.setdefault(f"credential.https://{entry}.helper", GIT_HELPER.format(variable=each.auth.variable))
    if logins and "GIT_CONFIG_COUNT" not in run.environment.variables:
        found["GIT_CONFIG_COUNT"] = str(len(logins))
        for number, (key, helper) in enumerate(logins.items()):
            found |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": helper}
    return found


def describe(run: Run) -> list[str]:
    domains = run.environment.network.allowed_domains
    return [f"{each.auth.variable} ({', '.join(each.auth.hosts or domains)})" for each in _attached(run)]


def offers(run: Run, destination: Destination) -> list[Offer]:
    domains = run.environment.network.allowed_domains
    return [
        Offer(
            id=each.id,
            name=each.name or each.id,
            variable=each.auth.variable or "",
            placeholder=_placeholder(run, each).encode(),
            value=each.secrets["value"].strip().encode(),
            is_expired=each.is_expired,
            asks_first=each.asks_first,
        )
        for each in _attached(run)
        if covering(each.auth.hosts or domains, destination, HTTPS_PORTS)
    ]


def wanted(available: Sequence[Offer], headers: Headers) -> list[Offer]:
    texts = [_login(name, value) or value for name, value in headers]
    return [offer for offer in available if any(offer.placeholder in text for text in texts)]


def swapped(used: Sequence[Offer], headers: Headers) -> tuple[Headers, list[bytes]]:
    """Also returns the Basic tokens that now hold a secret."""
    result, tokens = [], []
    for name, value in headers:
        text = before = (login := _login(name, value)) or value
        for offer in used:
            text = text.replace(offer.placeholder, offer.value)
        if login and text != before:
            tokens.append(base64.b64encode(text))
            text = b"Basic " + tokens[-1]
        result.append((name, value if text == before else text))
    return result, tokens


def _login(name: bytes, value: bytes) -> bytes | None:
    scheme, _, token = value.partition(b" ")
    with contextlib.suppress(binascii.Error):
        if (name.lower(), scheme.lower()) == (b"authorization", b"basic"):
            return base64.b64decode(token.strip(), validate=True)
    return None


def _attached(run: Run) -> list[Credential]:
    return usable_credentials(run.vault_ids, run.owner_id) if run.vault_ids else []


def _placeholder(run: Run, credential: Credential) -> str:
    return PREFIX + keys.load(run.id).digest(f"{credential.id} {run.placeholder_epoch}".encode())[:32]
