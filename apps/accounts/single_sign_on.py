"""OpenID Connect, through allauth. It signs in people whom an admin has added, and makes no account."""

from typing import Any, NoReturn

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialAccount, SocialLogin
from django.conf import settings
from django.http import HttpRequest
from django.shortcuts import render

from apps.accounts.access import people
from apps.accounts.models import User


class SingleSignOnAdapter(DefaultSocialAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        return False

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        """Find the user by name at every sign-in, so that no stored link outlives a change of provider."""
        account = sociallogin.account
        name = _verified_name(account)
        if not name:
            refuse_sign_in(request, f"{settings.OIDC_NAME} did not send a verified {settings.OIDC_NAME_CLAIM}.")
        user = _person_named(name)
        if user is None:
            refuse_sign_in(request, f"No active account is named {name}. Ask an admin to add you under that name.")
        sociallogin.state["process"] = "login"
        sociallogin.user = user
        sociallogin.account, _ = SocialAccount.objects.update_or_create(
            provider=account.provider, uid=account.uid, defaults={"user": user, "extra_data": {}}
        )

    def on_authentication_error(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        refuse_sign_in(
            request, f"Signing in with {settings.OIDC_NAME} was cancelled, or failed. Try again from the start."
        )


def refuse_sign_in(request: HttpRequest, message: str) -> NoReturn:
    raise ImmediateHttpResponse(
        render(request, "error.html", {"heading": "You are not signed in", "message": message}, status=403)
    )


def _verified_name(account: SocialAccount) -> str:
    """Return the name that the provider sent, or "" if it is missing or is an unverified email address."""
    claims = {**account.extra_data.get("id_token", {}), **account.extra_data.get("userinfo", {})}
    if settings.OIDC_NAME_CLAIM == "email" and claims.get("email_verified") not in (True, "true"):
        return ""
    return str(claims.get(settings.OIDC_NAME_CLAIM) or "")


def _person_named(name: str) -> User | None:
    # Lowering the case of some other letters gives ASCII ones, which would match someone else's name.
    if not name.isascii() or not name.isprintable():
        return None
    return people().filter(username=name.lower()).first()
