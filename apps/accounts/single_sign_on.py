"""OpenID Connect, through allauth. It signs in people whom an admin has added, and makes no account."""

from typing import Any, NoReturn

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialAccount, SocialLogin
from django.conf import settings
from django.http import HttpRequest
from django.shortcuts import render

from apps.accounts.access import people


class SingleSignOnAdapter(DefaultSocialAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        return False

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        """The name is matched each time, so no stored link outlives a change of provider."""
        account, claim = sociallogin.account, settings.OIDC_NAME_CLAIM
        claims = {**account.extra_data.get("id_token", {}), **account.extra_data.get("userinfo", {})}
        name = str(claims.get(claim) or "")
        if not name or (claim == "email" and claims.get("email_verified") not in (True, "true")):
            refuse(request, f"{settings.OIDC_NAME} did not send a verified {claim}.")
        user = people().filter(username=name.lower()).first() if name.isascii() and name.isprintable() else None
        if user is None:
            refuse(request, f"No active account is named {name}. Ask an admin to add you under that name.")
        sociallogin.state["process"], sociallogin.user = "login", user
        sociallogin.account, _ = SocialAccount.objects.update_or_create(
            provider=account.provider, uid=account.uid, defaults={"user": user, "extra_data": {}}
        )

    def on_authentication_error(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        refuse(request, f"Signing in with {settings.OIDC_NAME} was cancelled, or failed. Try again from the start.")


def refuse(request: HttpRequest, message: str) -> NoReturn:
    raise ImmediateHttpResponse(
        render(request, "error.html", {"heading": "You are not signed in", "message": message}, status=403)
    )
