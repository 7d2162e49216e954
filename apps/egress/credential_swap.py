"""Putting the run's credentials into the requests of one connection, each after any approval that it needs."""

import functools

from apps.core.host_names import Destination
from apps.core.masking import Secrets
from apps.egress import credentials
from apps.egress.admission import AdmissionControl
from apps.egress.blocked import Blocked
from apps.egress.credentials import UsableCredential
from apps.egress.headers import Headers
from apps.egress.models import Cause, Connection
from apps.egress.peer import HttpPeer
from apps.policy.actions import Action, ActionKind


class CredentialSwap:
    def __init__(self, control: AdmissionControl, row: Connection, destination: Destination, client: HttpPeer) -> None:
        self._control = control
        self._records = control.records
        self._row = row
        self._destination = destination
        self._client = client
        # These are kept for the connection's life, since a later response can echo an earlier request.
        self._masked_values: set[bytes] = set()

    async def swap(self, headers: Headers) -> tuple[Headers, Secrets]:
        """Return the headers with secrets for their placeholders, and what to mask in the response."""
        usable, project_secrets = await self._load_approved(headers)
        used = credentials.named_in(headers, usable)
        if used:
            await self._record_use(used)
        headers, basic_tokens = credentials.swap_placeholders(headers, used)
        self._masked_values.update(project_secrets.forms)
        self._masked_values.update(credential.value for credential in usable)
        return headers, Secrets(map(bytes.decode, basic_tokens), verbatim=[*self._masked_values, *basic_tokens])

    async def admit_and_record(self, credential: UsableCredential) -> None:
        """Let Sandgate's own client send this credential on the connection."""
        if credential.asks_first:
            await self._admit_first_use(credential)
        await self._record_use([credential])

    async def _load_approved(self, headers: Headers) -> tuple[list[UsableCredential], Secrets]:
        """Return the usable credentials and the project's secrets, once all that the headers name may be used."""
        approved_ids: set[str] = set()
        while True:  # During a wait for a reviewer, a credential may have been rotated or revoked.
            usable, secrets = await self._control.query_in_order(self._records.load_credentials, self._destination)
            used = credentials.named_in(headers, usable)
            _require_unexpired(used)
            unapproved = [each for each in used if each.asks_first and each.id not in approved_ids]
            if not unapproved:
                return usable, secrets
            await self._admit_first_use(unapproved[0])
            approved_ids.add(unapproved[0].id)

    async def _admit_first_use(self, credential: UsableCredential) -> None:
        action = Action(
            kind=ActionKind.NETWORK,
            credential=credential.id,
            name=credential.name,
            host=self._destination.host,
            port=self._destination.port,
        )
        await self._control.admit(functools.partial(self._records.admit, self._row, action), self._client)

    async def _record_use(self, used: list[UsableCredential]) -> None:
        await self._control.query_in_order(self._records.record_credential_use, self._row, used)


def _require_unexpired(used: list[UsableCredential]) -> None:
    for credential in used:
        if credential.is_expired:
            remedy = "It can be extended on its page, under Vaults."
            raise Blocked(Cause.CREDENTIAL, f"The credential {credential.name} has expired.", remedy)
