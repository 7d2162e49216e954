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
from apps.dashboard.forms import Form
from apps.dashboard.guard import PageRequest, page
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
    # Never another person: a token would let an admin decide in their name.
    mine = Q(user=access.user) | Q(user__is_service=True, project_id__in=access.project_ids(Role.ADMIN))
    memberships = Membership.objects.filter(mine, user__is_active=True).select_related("user", "project")
    holders = {f"{each.user.username} in {each.project.slug}": each for each in memberships.order_by("id")}
    form = TokenForm(request.POST or None)
    form.offer("holder", [(name, name) for name in holders])
    if form.is_valid():
        given = form.cleaned_data
        holder = holders[given["holder"]]
        secret = issue_token(
            user=holder.user,
            project=holder.project,
            label=given["label"],
            days=given["days"],
            actor=access.user,
            second_factor=second_factor_passed_by(access.user) if holder.user == access.user else None,
        )
        usage = f"For the openai package, set OPENAI_API_KEY to it, and OPENAI_BASE_URL to {settings.PUBLIC_URL}/v1."
        return redirect_with_secret(request, request.path, intro="Copy this token now.", secret=secret, usage=usage)
    listed = list(_managed(access).order_by("-id"))
    project_ids = {token.project_id for token in listed}
    context = {
        "form": form,
        "tokens": listed,
        "requiring_second_factor": {id for id in project_ids if current_policy(id)[1].require_second_factor},
    }
    return render(request, "projects/tokens.html", context, status=form.status)


@page("POST")
def revoke(request: PageRequest, token_id: str) -> HttpResponse:
    token = _managed(request.access).filter(id=token_id).first()
    if token is None:
        raise NotFound("There is no such token.")
    revoke_token(token=token, actor=request.access.user)
    messages.success(request, f"Revoked the token '{token.label}'.")
    return redirect("tokens")


def _managed(access: Access) -> QuerySet[ApiToken]:
    mine = Q(user=access.user) | Q(project_id__in=access.project_ids(Role.ADMIN))
    return ApiToken.objects.filter(mine, revoked_at=None).select_related("user", "project")
