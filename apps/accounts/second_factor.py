"""The second factor of a sign-in: one-time codes (TOTP), which allauth checks."""

import base64
from typing import Any

from allauth.mfa import signals
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.mfa.models import Authenticator
from django.contrib.auth import update_session_auth_hash
from django.db import transaction
from django.db.models import QuerySet
from django.dispatch import receiver
from django.http import HttpRequest

from apps.accounts.members import record_for_user
from apps.accounts.models import User
from apps.audit.log import Actor
from apps.audit.models import INSTALLATION_KEY
from apps.sealing.values import seal, unseal

SEAL_PLACE = "mfa_authenticator/secret"


class SecondFactorAdapter(DefaultMFAAdapter):
    def encrypt(self, text: str) -> str:
        return base64.b64encode(seal(text.encode(), key_id=INSTALLATION_KEY, place=SEAL_PLACE)).decode()

    def decrypt(self, encrypted_text: str) -> str:
        return unseal(base64.b64decode(encrypted_text), key_id=INSTALLATION_KEY, place=SEAL_PLACE).decode()


def has_second_factor(user: User) -> bool:
    return Authenticator.objects.filter(user=user, type=Authenticator.Type.TOTP).exists()


def second_factor_passed_by(signed_in: User) -> Authenticator | None:
    """Return the factor that this sign-in passed. Adding one raises the epoch, which ends every earlier sign-in."""
    factors = Authenticator.objects.filter(user=signed_in, type=Authenticator.Type.TOTP)
    return factors.filter(user__sign_in_epoch=signed_in.sign_in_epoch).first()


def with_second_factor(users: QuerySet[User]) -> QuerySet[User]:
    return users.filter(id__in=Authenticator.objects.filter(type=Authenticator.Type.TOTP).values("user_id"))


@transaction.atomic
def reset_second_factor(*, user: User, actor: Actor) -> None:
    Authenticator.objects.filter(user=user).delete()
    record_for_user("user.second_factor_removed", user, actor=actor)


@receiver(signals.authenticator_added)
def _on_added(request: HttpRequest, user: User, authenticator: Authenticator, **_: Any) -> None:
    """End the account's other sign-ins, because none of them passed the new factor."""
    if authenticator.type == Authenticator.Type.TOTP:
        with transaction.atomic():
            user.sign_in_epoch += 1
            user.save(update_fields=["sign_in_epoch"])
            record_for_user("user.second_factor_added", user, actor=user)
        update_session_auth_hash(request, user)


@receiver(signals.authenticator_removed)
def _on_removed(user: User, authenticator: Authenticator, **_: Any) -> None:
    if authenticator.type == Authenticator.Type.TOTP:
        with transaction.atomic():
            record_for_user("user.second_factor_removed", user, actor=user)
