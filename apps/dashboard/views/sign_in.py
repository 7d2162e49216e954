"""The parts of signing in that allauth lacks: links that set a password, and an identity provider's outages."""

from collections.abc import Callable

import requests
from allauth.account.utils import perform_login
from django import forms
from django.conf import settings
from django.contrib.auth.password_validation import validate_password
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from apps.accounts.links import could_admit_its_issuer, find_link, redeem_link
from apps.accounts.members import DEFAULT_PROJECT
from apps.accounts.models import ApiToken
from apps.core.errors import NotFound, Unavailable
from apps.dashboard.errors import error_page
from apps.dashboard.forms import Form
from apps.policy.new_projects import ensure_project
from apps.vault.models import Credential


class LinkForm(Form):
    username = forms.CharField(initial="admin", max_length=150, widget=forms.TextInput({"autocomplete": "username"}))
    password = forms.CharField(
        label="New password",
        strip=False,
        validators=[validate_password],
        widget=forms.PasswordInput({"autocomplete": "new-password", "autofocus": True}),
        help_text="At least 10 characters.",
    )


@never_cache
@require_http_methods(["GET", "POST"])
def link(request: HttpRequest) -> HttpResponse:
    """Set a password through a sign-in link. Only a POST spends the link, so a chat program's preview can't."""
    secret = request.GET.get("token", "")
    try:
        found = find_link(secret)
        user = found.user
        form = LinkForm(request.POST or None, initial={"username": user.username} if user else None)
        form.fields["username"].disabled = user is not None
        if form.is_valid():
            with form.showing_errors():
                values = form.cleaned_data
                signed_in = redeem_link(
                    secret=secret,
                    password=values["password"],
                    name=values["username"],
                    first_project=lambda: ensure_project(DEFAULT_PROJECT),
                )
                return perform_login(request, signed_in)  # this asks for any second factor
    except NotFound as error:
        return error_page(request, error)
    has_tokens = ApiToken.objects.filter(user=user, revoked_at=None).exists()
    has_credentials = Credential.objects.filter(vault__owner=user).exists()
    revokes_credentials = could_admit_its_issuer(found) and (has_tokens or has_credentials)
    context = {"form": form, "is_first": user is None, "revokes_credentials": revokes_credentials}
    return render(request, "account/link.html", context, status=form.status)


def with_provider(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Wrap a view of allauth's that speaks to the identity provider, so that it says so when the provider is down."""

    def guarded(request: HttpRequest, provider_id: str) -> HttpResponse:
        try:
            return view(request, provider_id)
        except (requests.RequestException, KeyError):
            problem = "did not answer as an OpenID provider. Try again, or ask an admin to check SANDGATE_OIDC_ISSUER."
            return error_page(request, Unavailable(f"{settings.OIDC_NAME} {problem}"))

    return guarded
