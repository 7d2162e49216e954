"""A project's Forges page: connecting one, replacing its token, and disconnecting it."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.dashboard.forms import Form, Parsed
from apps.dashboard.page_views import PageRequest, page
from apps.forges.models import ForgeKind
from apps.pull_requests import connecting


class ForgeForm(Form):
    kind = forms.ChoiceField(choices=ForgeKind.choices)
    url = Parsed(
        connecting.forge_url,
        label="Address",
        max_length=400,
        widget=forms.TextInput({"placeholder": "https://github.com"}),
        help_text="Of its front page. Enter a connected one again to replace its token.",
    )
    token = Parsed(
        connecting.forge_token,
        max_length=4000,
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="GitHub: write access to contents and pull requests. GitLab: the scope api. Gitea and Forgejo: "
        "write:repository and read:user. It is stored encrypted, and never shown again.",
    )


@page("GET", "POST")
def forges(request: PageRequest, slug: str) -> HttpResponse:
    access = request.access
    project = access.project(slug, Role.ADMIN)
    if forge_id := request.POST.get("disconnect"):
        connecting.disconnect_forge(access=access, project_id=project.id, forge_id=forge_id)
        messages.success(request, "Disconnected the forge, and destroyed its token.")
        return redirect("forges", slug)
    form = ForgeForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with form.showing_errors():
            new = connecting.NewForge(**form.cleaned_data)
            forge = connecting.connect_forge(access=access, project_id=project.id, new=new)
            unchecked = "Whether it may push to a repository is checked each time that a pull request is asked for."
            messages.success(request, f"The forge took the token. Its account is {forge.account}. {unchecked}")
            return redirect("forges", slug)
    context = {"project": project, "form": form, "forges": project.forges.order_by("url")}
    return render(request, "projects/forges.html", context, status=form.status)
