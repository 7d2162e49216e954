"""Which values are masked in a run.

An admin chose the project's values, so all of them are. Any member can store values of their own, and could choose ones
that hide text from a reviewer or spoil a colleague's output. So those are masked only in that member's runs, and only
if they look like tokens.
"""

import contextlib
import functools
from collections.abc import Sequence
from datetime import datetime

from django.db.models import CharField, Q, QuerySet, Value
from django.db.models.functions import Cast

from apps.core.masking import Secrets
from apps.core.prepared import Prepared, Slot
from apps.forges.models import Forge
from apps.sealing.keys import KeyGone
from apps.vault.models import Credential
from apps.vault.token_shape import looks_like_token


def _forge_versions() -> QuerySet[Forge, tuple[str, datetime, str | None]]:
    """A forge's token is masked as one of the project's credentials is."""
    forges = Forge.objects.filter(project_id=Slot("project_id"))
    return forges.values_list("id", "updated_at", Cast(Value(None), CharField()))


_credential_versions = Prepared(
    lambda: (
        Credential.objects.filter(Q(vault__owner=None) | Q(vault__owner_id=Slot("owner_id")))
        .filter(vault__project_id=Slot("project_id"))
        .values_list("id", "updated_at", "vault__owner_id")
        .union(_forge_versions(), all=True)
        .order_by("id")
    )
)


def known_secrets(project_id: str, owner_id: str) -> Secrets:
    """Return what to mask in this person's runs. Unattached values count, since a file can bring one in."""
    return _unseal_secrets(tuple(_credential_versions.all(project_id=project_id, owner_id=owner_id)))


def own_secrets(project_id: str, owner_id: str) -> Secrets:
    """Return the part of `known_secrets` that this person chose."""
    versions = _credential_versions.all(project_id=project_id, owner_id=owner_id)
    return _unseal_secrets(tuple((credential_id, time, owner) for credential_id, time, owner in versions if owner))


def is_masked_everywhere(credential: Credential) -> bool:
    """Return False if the credential has a value that is masked only in the responses of its hosts."""
    return not credential.vault.is_personal or all(looks_like_token(value) for value in _values_of(credential))


def values_for_server(vault_ids: Sequence[str], url: str) -> list[str]:
    """Return the values that this MCP server may have been sent. They are masked in its answers, whatever they are."""
    values = []
    for credential in Credential.objects.filter(vault_id__in=vault_ids):
        with contextlib.suppress(KeyGone):
            if credential.auth.is_for_server(url):
                values += _values_of(credential)
    return values


@functools.lru_cache(maxsize=256)
def _unseal_secrets(versions: tuple[tuple[str, object, str | None], ...]) -> Secrets:
    """Unseal the credentials. `versions` has each one's id, `updated_at` and owner, so a change misses the cache."""
    owner_ids = {credential_id: owner_id for credential_id, _, owner_id in versions}
    values: list[str] = []
    for credential in Credential.objects.filter(id__in=owner_ids):
        with contextlib.suppress(KeyGone):
            is_personal = bool(owner_ids[credential.id])
            values += [value for value in _values_of(credential) if not is_personal or looks_like_token(value)]
    for forge in Forge.objects.filter(id__in=owner_ids):
        with contextlib.suppress(KeyGone):
            values.append(forge.token)
    return Secrets(values)


def _values_of(credential: Credential) -> list[str]:
    return [value.strip() for value in credential.secrets.values()]
