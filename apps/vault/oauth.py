"""Renewing an MCP server's access token with its refresh token, as in RFC 6749."""

import base64
import contextlib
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

MARGIN = timedelta(seconds=30)


class _Tokens(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$", max_length=MAX_SECRET_LENGTH)
    refresh_token: str | None = Field(None, pattern=r"^[ -~]*$", max_length=MAX_SECRET_LENGTH)
    expires_in: float | None = Field(None, ge=0, le=10**9)


def is_due(credential: Credential) -> bool:
    with contextlib.suppress(ValueError):
        expiry = datetime.fromisoformat(credential.auth.token_expires_at or "")
        return bool(credential.auth.refresh) and expiry.replace(tzinfo=expiry.tzinfo or UTC) < timezone.now() + MARGIN
    return False


def renewal(credential: Credential) -> httpx2.Request:
    refresh, secret = credential.auth.refresh or {}, credential.secrets.get("client_secret", "")
    form = {"grant_type": "refresh_token", "refresh_token": credential.secrets["refresh_token"]}
    form |= {name: refresh[name] for name in ("scope", "resource") if refresh.get(name)}
    headers, how = {"Accept": "application/json"}, refresh["token_endpoint_auth"]["type"]
    if how == "client_secret_basic":
        login = f"{quote_plus(refresh['client_id'])}:{quote_plus(secret)}"
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    else:
        form |= {"client_id": refresh["client_id"]} | ({"client_secret": secret} if how == "client_secret_post" else {})
    return httpx2.Request("POST", refresh["token_endpoint"], data=form, headers=headers)


@transaction.atomic
def store_renewal(stale: Credential, response: httpx2.Response) -> Credential | None:
    """If an admin or another worker has changed it meanwhile, that stands."""
    credential = Credential.objects.select_for_update().filter(id=stale.id).first()
    if credential is None or credential.secrets != stale.secrets:
        return credential
    try:
        tokens = _Tokens.model_validate_json(response.content if response.is_success else b"")
    except ValidationError:
        problem = f"its token endpoint answered {response.status_code}, with no usable token"
        raise Conflict(f"The credential {credential.name} could not be renewed: {problem}.") from None
    expiry = tokens.expires_in and (timezone.now() + timedelta(seconds=tokens.expires_in)).isoformat()
    renewed = {"value": tokens.access_token, "refresh_token": tokens.refresh_token or stale.secrets["refresh_token"]}
    credential.secrets, credential.updated_at = credential.secrets | renewed, timezone.now()
    credential.auth = credential.auth.model_copy(update={"token_expires_at": expiry or None})
    credential.save()
    audit.record(
        "credential.renewed", actor=audit.SYSTEM, project_id=credential.vault.project_id, subject_id=credential.id
    )
    return credential
