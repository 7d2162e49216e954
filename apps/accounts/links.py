"""One-time links that set a password and sign in: invitations, resets, and the first admin."""

import secrets
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.accounts import signals
from apps.accounts.access import is_link_valid, people
from apps.accounts.members import create_user, record_for_user
from apps.accounts.models import ApiToken, Project, Role, SignInLink, User
from apps.accounts.second_factor import has_second_factor
from apps.accounts.tokens import hash_secret, revoke_token
from apps.audit.log import SYSTEM, Actor
from apps.core.errors import BadRequest, NotFound

LINK_LIFETIME = timedelta(days=3)


@transaction.atomic
def issue_link(*, user: User | None, issuer: User | None) -> str:
    """Return the URL of a new link, which replaces the user's earlier ones."""
    if user and not people().filter(id=user.id).exists():
        raise BadRequest(f"{user.username} is a service account, deactivated or in no project, and can't sign in.")
    secret = secrets.token_urlsafe(32)
    SignInLink.objects.filter(user=user).delete()
    SignInLink.objects.create(
        secret_hash=hash_secret(secret), user=user, issuer=issuer, expires_at=timezone.now() + LINK_LIFETIME
    )
    if user:
        record_for_user("user.link_issued", user, actor=issuer or SYSTEM)
    # The secret goes in the query string, because Sandgate never logs that.
    return f"{settings.PUBLIC_URL}/accounts/link/?token={secret}"


def find_link(secret: str) -> SignInLink:
    link = SignInLink.objects.filter(secret_hash=hash_secret(secret), expires_at__gt=timezone.now()).first()
    if link is None or not is_link_valid(link):
        raise NotFound("This link was already used, or has lapsed. Ask an admin, or run `sandgate login_link NAME`.")
    return link


def could_admit_its_issuer(link: SignInLink) -> bool:
    """Return whether the admin who made the link could use it themselves, and so act as someone else."""
    if link.user is None or link.issuer in (None, link.user):
        return False
    return not has_second_factor(link.user)


@transaction.atomic
def redeem_link(*, secret: str, password: str, name: str, first_project: Callable[[], Project]) -> User:
    """Set the password of the link's user. The first admin's link makes the user too, in `first_project`."""
    # The lock keeps two requests from both using the link.
    SignInLink.objects.select_for_update().filter(secret_hash=hash_secret(secret)).first()
    link = find_link(secret)
    user = link.user
    if user is None:
        user = create_user(name=name, project=first_project(), roles=[Role.ADMIN], actor=SYSTEM)
    if could_admit_its_issuer(link):
        signals.trust_ended.send(User, user=user, actor=SYSTEM, cause="an admin's link reset its owner's password")
        # Otherwise a token that an admin made as this person would reach the credentials that they store later.
        for token in ApiToken.objects.filter(user=user, revoked_at=None):
            revoke_token(token=token, actor=SYSTEM)
    link.delete()
    set_password(user=user, password=password, actor=user)
    return user


@transaction.atomic
def set_password(*, user: User, password: str, actor: Actor) -> None:
    user.set_password(password)
    user.save(update_fields=["password"])
    user.links.all().delete()
    record_for_user("user.password_set", user, actor=actor)
