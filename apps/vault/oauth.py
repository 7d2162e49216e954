"""Renewing an MCP server's access token with its refresh token, as in RFC 6749."""

import base64
from datetime import UTC, datetime, timedelta
from urllib.parse import quote_plus

import httpx2
from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel, Field, ValidationError

from apps.audit import log as audit
from apps.core.errors import Conflict
from apps.vault.models import Credential
from apps.vault.shapes import MAX_SECRET_LENGTH

RENEWAL_MARGIN = timedelta(seconds=30)  # before the token expires


class _Tokens(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$", max_length=MAX_SECRET_LENGTH)
    refresh_token: str | None = Field(None, pattern=r"^[ -~]*$", max_length=MAX_SECRET_LENGTH)
    expires_in: float | None = Field(None, ge=0, le=10**9)


def needs_renewal(credential: Credential) -> bool:
    """Return whether the credential can be renewed, and its token has expired or soon will."""
    try:
        expiry = datetime.fromisoformat(credential.auth.token_expires_at or "")
    except ValueError:
        return False
    if expiry.tzinfo is None:
        expiry = expiry.replace(tzinfo=UTC)
    return bool(credential.auth.refresh) and expiry < timezone.now() + RENEWAL_MARGIN


def renewal_request(credential: Credential) -> httpx2.Request:
    """Return the request that asks the token endpoint for a new token."""
    refresh = credential.auth.refresh or {}
    client_secret = credential.secrets.get("client_secret", "")
    headers = {"Accept": "application/json"}
    form = {"grant_type": "refresh_token", "refresh_token": credential.secrets["refresh_token"]}
    for name in ("scope", "resource"):
        if refresh.get(name):
            form[name] = refresh[name]
    auth_method = refresh["token_endpoint_auth"]["type"]
    if auth_method == "client_secret_basic":
        login = f"{quote_plus(refresh['client_id'])}:{quote_plus(client_secret)}"
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    else:
        form["client_id"] = refresh["client_id"]
        if auth_method == "client_secret_post":
            form["client_secret"] = client_secret
    return httpx2.Request("POST", refresh["token_endpoint"], data=form, headers=headers)


@transaction.atomic
def store_renewal(stale: Credential, response: httpx2.Response) -> Credential | None:
    """Store the new token, and return the credential as it is now, or None if it was deleted.

    If a person or another worker has changed its secrets meanwhile, that change stands.
    """
    credential = Credential.objects.select_for_update().filter(id=stale.id).first()
    if credential is None or credential.secrets != stale.secrets:
        return credential
    tokens = _tokens_in(response)
    if tokens is None:
        problem = f"its token endpoint answered {response.status_code}, with no usable token"
        raise Conflict(f"The credential {credential.name} could not be renewed: {problem}.")
    expiry = None
    if tokens.expires_in:
        expiry = (timezone.now() + timedelta(seconds=tokens.expires_in)).isoformat()
    renewed = {"value": tokens.access_token, "refresh_token": tokens.refresh_token or stale.secrets["refresh_token"]}
    credential.secrets = credential.secrets | renewed
    credential.updated_at = timezone.now()
    credential.auth = credential.auth.model_copy(update={"token_expires_at": expiry})
    credential.save()
    audit.record(
        "credential.renewed", actor=audit.SYSTEM, project_id=credential.vault.project_id, subject_id=credential.id
    )
    return credential


def _tokens_in(response: httpx2.Response) -> _Tokens | None:
    if not response.is_success:
        return None
    try:
        return _Tokens.model_validate_json(response.content)
    except ValidationError:
        return None
