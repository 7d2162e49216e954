"""The Tokens page: issuing and revoking API tokens."""

from django import forms
from django.conf import settings
from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.access import Access
from apps.accounts.models import ApiToken, Membership, Role
from apps.accounts.second_factor import second_factor_passed_by
from apps.accounts.tokens import issue_token, revoke_token
from apps.core.errors import NotFound
from apps.dashboard.forms import Form, as_choices
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.submissions.new_secrets import redirect_with_secret
from apps.policy.versions import current_policy


class TokenForm(Form):
    label = forms.CharField(max_length=100, help_text="What will use it.")
    holder = forms.ChoiceField(label="Acts as")
    days = forms.TypedChoiceField(
        label="Expires",
        coerce=int,
        initial=90,
        choices=[(7, "In 7 days"), (30, "In 30 days"), (90, "In 90 days"), (365, "In a year"), (0, "Never")],
    )


@page("GET", "POST")
def tokens(request: PageRequest) -> HttpResponse:
    access = request.access
    holders = _possible_holders(access)
    form = TokenForm(request.POST or None)
    form.set_choices("holder", as_choices(holders))
    if form.is_valid():
        values = form.cleaned_data
        holder = holders[values["holder"]]
        secret = issue_token(
            user=holder.user,
            project=holder.project,
            label=values["label"],
            days=values["days"],
            actor=access.user,
            second_factor=second_factor_passed_by(access.user) if holder.user == access.user else None,
        )
        usage = f"For the openai package, set OPENAI_API_KEY to it, and OPENAI_BASE_URL to {settings.PUBLIC_URL}/v1."
        return redirect_with_secret(request, request.path, intro="Copy this token now.", secret=secret, usage=usage)
    listed = list(_revocable_tokens(access).order_by("-id"))
    project_ids = {token.project_id for token in listed}
    context = {
        "form": form,
        "tokens": listed,
        "requiring_second_factor": {each for each in project_ids if _requires_second_factor(each)},
    }
    return render(request, "projects/tokens.html", context, status=form.status)


@page("POST")
def revoke(request: PageRequest, token_id: str) -> HttpResponse:
    token = _revocable_tokens(request.access).filter(id=token_id).first()
    if token is None:
        raise NotFound("There is no such token.")
    revoke_token(token=token, actor=request.access.user)
    messages.success(request, f"Revoked the token '{token.label}'.")
    return redirect("tokens")


def _possible_holders(access: Access) -> dict[str, Membership]:
    """Return whom a new token can act as, by label: the person, or a service account of a project that they manage.

    It is never another person, because the token would let an admin decide in their name.
    """
    is_own = Q(user=access.user)
    is_managed_service = Q(user__is_service=True, project_id__in=access.project_ids(Role.ADMIN))
    memberships = Membership.objects.filter(is_own | is_managed_service, user__is_active=True)
    memberships = memberships.select_related("user", "project").order_by("id")
    return {f"{each.user.username} in {each.project.slug}": each for each in memberships}


def _revocable_tokens(access: Access) -> QuerySet[ApiToken]:
    is_own_or_managed = Q(user=access.user) | Q(project_id__in=access.project_ids(Role.ADMIN))
    return ApiToken.objects.filter(is_own_or_managed, revoked_at=None).select_related("user", "project")


def _requires_second_factor(project_id: str) -> bool:
    _, policy = current_policy(project_id)
    return policy.require_second_factor
