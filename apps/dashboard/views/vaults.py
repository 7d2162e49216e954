"""Vaults and credentials. No page ever shows a value, not even one that was just typed."""

from datetime import datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from apps.accounts.models import Project, Role
from apps.core.errors import NotFound
from apps.core.host_names import exact_entry
from apps.core.paging import paginate
from apps.dashboard.forms import Form, Lines, Parsed, as_choices
from apps.dashboard.page_views import PageRequest, page
from apps.egress.models import CredentialUse
from apps.runs.selectors import visible_runs
from apps.vault import services
from apps.vault.models import Vault
from apps.vault.selectors import attacher_names, get_credential, get_vault
from apps.vault.shapes import Auth, display_name, secret_value, variable_name

PAGE_SIZE = 50
EVERYONE = "*"


def _secret_field(label: str, **options: Any) -> Parsed:
    return Parsed(secret_value, label=label, widget=forms.PasswordInput({"autocomplete": "new-password"}), **options)


class VaultForm(Form):
    name = Parsed(display_name)


class CredentialForm(Form):
    """The fields that the forms for a new credential and for a change share."""

    name = Parsed(display_name)
    attachers = forms.MultipleChoiceField(
        label="Who may attach it", widget=forms.CheckboxSelectMultiple, required=False
    )
    expires_at = forms.DateTimeField(
        label="Expires (UTC)", required=False, widget=forms.DateTimeInput({"type": "datetime-local"}, "%Y-%m-%dT%H:%M")
    )
    asks_first = forms.BooleanField(label="Ask a reviewer on its first use in each run", required=False)

    def set_attacher_choices(self, vault: Vault) -> None:
        members = vault.project.memberships.filter(roles__overlap=[Role.MEMBER, Role.ADMIN]).order_by("user__username")
        self.set_choices(
            "attachers", [(EVERYONE, "Every member"), *as_choices(members.values_list("user__username", flat=True))]
        )

    def clean_attachers(self) -> list[str]:
        ticked = self.cleaned_data["attachers"]
        if EVERYONE in ticked and len(ticked) > 1:
            raise forms.ValidationError("Tick either 'Every member' or some people, not both.")
        return ticked

    def clean_expires_at(self) -> datetime | None:
        moment = self.cleaned_data["expires_at"]
        is_new_credential = not self.initial.get("name")
        if is_new_credential and moment and moment < timezone.now():
            raise forms.ValidationError("That time has passed.")
        return moment

    def service_arguments(self) -> dict[str, Any]:
        """Return the fields as the vault's services take them."""
        arguments = dict(self.cleaned_data)
        value = arguments.pop("value")
        if value:
            arguments["secrets"] = {"value": value}
        if EVERYONE in arguments["attachers"]:
            arguments["attachers"] = None
        return arguments


class NewCredentialForm(CredentialForm):
    variable = Parsed(
        variable_name,
        max_length=256,
        help_text="In the sandbox it holds a placeholder.",
        widget=forms.TextInput({"placeholder": "API_TOKEN"}),
    )
    value = _secret_field("Value", help_text="Stored encrypted, and never shown again.")
    hosts = Lines(
        exact_entry,
        commas=True,
        required=True,
        rows=2,
        placeholder="api.example.com",
        help_text="The value goes only to these, over HTTPS. They must also be reachable for the run.",
    )


class ChangeCredentialForm(CredentialForm):
    value = _secret_field("New value", required=False, help_text="Running sandboxes use it from their next request.")


@page("GET", "POST")
def vaults(request: PageRequest, slug: str) -> HttpResponse:
    project = _get_project(request, slug)
    form = VaultForm(request.POST or None)
    if form.is_valid():
        made = services.create_vault(
            access=request.access, project_id=project.id, name=form.cleaned_data["name"], metadata={}
        )
        return redirect("vault", slug, made.id)
    listed = project.vaults.order_by("id").prefetch_related("credentials")
    return render(request, "vaults/list.html", {"project": project, "vaults": listed, "form": form}, status=form.status)


@page("GET", "POST")
def vault(request: PageRequest, slug: str, vault_id: str) -> HttpResponse:
    access = request.access
    shown = _get_vault(request, slug, vault_id)
    if request.POST.get("action") == "delete":
        services.delete_vault(access=access, vault_id=vault_id)
        messages.success(request, "Deleted the vault, and revoked its credentials.")
        return redirect("vaults", slug)
    form = NewCredentialForm(request.POST or None, initial={"attachers": [access.user.username]})
    form.set_attacher_choices(shown)
    if form.is_valid():
        with form.showing_errors():
            arguments = form.service_arguments()
            auth = Auth(variable=arguments.pop("variable"), hosts=arguments.pop("hosts"))
            services.create_credential(access=access, vault_id=vault_id, auth=auth, **arguments)
            messages.success(request, "Added the credential.")
            return redirect("vault", slug, vault_id)
    context = {"project": shown.project, "vault": shown, "form": form}
    return render(request, "vaults/vault.html", context, status=form.status)


@page("GET", "POST")
def credential(request: PageRequest, slug: str, vault_id: str, credential_id: str) -> HttpResponse:
    access = request.access
    its_vault = _get_vault(request, slug, vault_id)
    shown = get_credential(its_vault, credential_id)
    if request.POST.get("action") == "revoke":
        name = shown.name  # it is sealed under the key that the revocation destroys
        services.delete_credential(access=access, vault_id=vault_id, credential_id=credential_id)
        messages.success(
            request, f"Revoked {name}. Its placeholders are worth nothing now. The audit log keeps its uses."
        )
        return redirect("vault", slug, vault_id)
    attachers = attacher_names(shown)
    initial = {
        "name": shown.name,
        "expires_at": shown.expires_at,
        "asks_first": shown.asks_first,
        "attachers": [EVERYONE] if attachers is None else attachers,
    }
    form = ChangeCredentialForm(request.POST or None, initial=initial)
    form.set_attacher_choices(its_vault)
    if form.is_valid():
        with form.showing_errors():
            arguments = form.service_arguments()
            services.update_credential(access=access, vault_id=vault_id, credential_id=credential_id, **arguments)
            has_new_value = bool(form.cleaned_data["value"])
            messages.success(request, "Rotated the credential." if has_new_value else "Saved the credential.")
            return redirect("credential", slug, vault_id, credential_id)
    uses = CredentialUse.objects.filter(credential_id=credential_id)
    runs = paginate(
        visible_runs(access).filter(id__in=uses.values("run_id")),
        limit=PAGE_SIZE,
        after=request.GET.get("after"),
        newest_first=True,
    )
    by_run = {use.run_id: use for use in uses.filter(run__in=runs.rows)}
    context: dict[str, Any] = {
        "project": its_vault.project,
        "vault": its_vault,
        "credential": shown,
        "attachers": attachers,
        "form": form,
        "page": runs,
        "uses": [(run, by_run[run.id]) for run in runs.rows],
    }
    return render(request, "vaults/credential.html", context, status=form.status)


def _get_project(request: PageRequest, slug: str) -> Project:
    """Anyone in the project can read these pages, but only an admin can send their forms."""
    if request.method == "POST":
        return request.access.project(slug, Role.ADMIN)
    return request.access.project(slug)


def _get_vault(request: PageRequest, slug: str, vault_id: str) -> Vault:
    project = _get_project(request, slug)
    found = get_vault(request.access, vault_id)
    if found.project_id != project.id:
        raise NotFound(f"There is no vault '{vault_id}'.")
    return found
