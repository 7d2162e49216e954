"""API tokens: issuing, revoking and checking them. Only a hash of each is stored."""

import contextlib
import hashlib
import secrets
from datetime import timedelta

from allauth.mfa.models import Authenticator
from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone
from ninja.security import HttpBearer

from apps.accounts.access import Access, access_of
from apps.accounts.models import ApiToken, Membership, Project, User
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.core.errors import BadRequest, Unauthorized
from apps.core.hints import Hint, send_hint
from apps.core.outages import DATABASE_FAILURES
from apps.core.prepared import Prepared, Slot

TOKEN_BYPASSES_SECOND_FACTOR = (
    "This project requires a second factor, and this token was not made behind its owner's present one. "
    "Make a new one on the Tokens page, after signing in with a second factor."
)
LAST_USE_PRECISION = timedelta(minutes=1)
# These are prepared, because a stream checks its token again at each step of the turn that it follows.
_token = Prepared(lambda: ApiToken.objects.select_related("user").filter(secret_hash=Slot("hash")))
_membership = Prepared(
    lambda: Membership.objects.filter(user_id=Slot("user_id"), project_id=Slot("project_id"), user__is_active=True)
)


def hash_secret(secret: str) -> str:
    """Return the hash to store. Our secrets are 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(secret.encode()).hexdigest()


@transaction.atomic
def issue_token(
    *,
    user: User,
    project: Project,
    label: str,
    days: int | None,
    actor: Actor,
    second_factor: Authenticator | None = None,
) -> str:
    """Return a new token's secret. `second_factor` is the one that its owner passed to make it."""
    if project.id not in access_of(user).roles:
        raise BadRequest(f"{user.username} is not an active member of '{project.slug}'.")
    secret = "sg_" + secrets.token_urlsafe(32)
    token = ApiToken.objects.create(
        user=user,
        project=project,
        label=label,
        secret_hash=hash_secret(secret),
        secret_end=secret[-4:],
        expires_at=timezone.now() + timedelta(days=days) if days else None,
        second_factor=second_factor,
    )
    audit.record("token.created", actor=actor, project_id=project.id, subject_id=token.id, owner=user.username)
    return secret


@transaction.atomic
def revoke_token(*, token: ApiToken, actor: Actor) -> None:
    if ApiToken.objects.filter(id=token.id, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record("token.revoked", actor=actor, project_id=token.project_id, subject_id=token.id)
        send_hint(Hint.ACCESS_CHANGED, token.user_id)


def authenticate_token(secret: str) -> Access:
    """Return the access that a token gives: its owner's roles, in its one project."""
    token = _token.first(hash=hash_secret(secret))
    if token is None:
        raise Unauthorized("This is not a Sandgate API token. Make one on the Tokens page.")
    if token.revoked_at:
        raise Unauthorized("This API token was revoked.")
    if token.is_expired:
        raise Unauthorized("This API token has expired.")
    membership = _membership.first(user_id=token.user_id, project_id=token.project_id)
    if membership is None:
        raise Unauthorized("This API token's owner no longer has access to its project.")
    _record_use(token)
    return Access(
        token.user,
        {token.project_id: frozenset(membership.roles)},
        bypasses_second_factor=token.second_factor_id is None,
    )


def _record_use(token: ApiToken) -> None:
    now = timezone.now()
    if token.last_used_at is None or now - token.last_used_at > LAST_USE_PRECISION:
        with contextlib.suppress(*DATABASE_FAILURES):  # a stop must get through while Postgres can't write
            ApiToken.objects.filter(id=token.id).update(last_used_at=now)


class BearerToken(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Access:
        return authenticate_token(token)


class TokenRequest(HttpRequest):
    """The type of a request that BearerToken has authenticated. It is used only in annotations."""

    auth: Access
