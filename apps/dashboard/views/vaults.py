"""Vaults and credentials. No page ever shows a value, not even one that was just typed."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Project, Role
from apps.core.errors import NotFound
from apps.core.paging import paginate
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.vault_forms import EVERYONE, ChangeCredentialForm, NewCredentialForm, TokenForm, VaultForm
from apps.egress.models import CredentialUse
from apps.runs.selectors import visible_runs
from apps.vault import forge_tokens, services
from apps.vault.masking import is_masked_everywhere
from apps.vault.models import Credential, Vault
from apps.vault.selectors import (
    attacher_names,
    get_credential,
    get_vault,
    get_vault_to_change,
    may_revoke,
    visible_vaults,
    why_cannot_change,
)
from apps.vault.shapes import Auth

PAGE_SIZE = 50
NOT_MASKED = (
    "Its value doesn't look like a token, so it is masked only in the responses of its hosts. "
    "If a file brings it into a run, it will show."
)


@page("GET", "POST")
def vaults(request: PageRequest, slug: str) -> HttpResponse:
    """List the vaults. Anyone who starts runs can add a token of their own, and an admin can make a project's vault."""
    access = request.access
    project = access.project(slug)
    adds_token = request.POST.get("adds") == "token"
    if request.method == "POST":
        access.require(project.id, Role.MEMBER if adds_token else Role.ADMIN)
    token_form = TokenForm(request.POST if adds_token else None)
    form = VaultForm(None if adds_token else request.POST or None)
    if token_form.is_valid():
        with token_form.showing_errors():
            _add_token(request, project, token_form)
            return redirect("vaults", slug)
    if form.is_valid():
        made = services.create_vault(access=access, project_id=project.id, name=form.cleaned_data["name"], metadata={})
        return redirect("vault", slug, made.id)
    listed = visible_vaults(access).filter(project=project).order_by("id").prefetch_related("credentials")
    context = {
        "project": project,
        "own_vaults": [each for each in listed if each.owner_id == access.user.id],
        "project_vaults": [each for each in listed if not each.is_personal],
        "others_vaults": [each for each in listed if each.is_personal and each.owner_id != access.user.id],
        "is_member": access.has(project.id, Role.MEMBER),
        "token_form": token_form,
        "form": form,
    }
    return render(request, "vaults/list.html", context, status=max(form.status, token_form.status))


def _add_token(request: PageRequest, project: Project, form: TokenForm) -> None:
    values = form.cleaned_data
    added, was_replaced = forge_tokens.add_token(
        access=request.access,
        project_id=project.id,
        entry=values["host"],
        token=values["token"],
        variable=values["variable"],
    )
    outcome = f"{'Replaced' if was_replaced else 'Added'} your token for {added.name}, as {added.auth.variable}."
    _report_new_value(request, added, f"{outcome} To use it, tick {forge_tokens.VAULT_NAME} when you start a run.")


def _report_new_value(request: PageRequest, stored: Credential, outcome: str) -> None:
    if is_masked_everywhere(stored):
        messages.success(request, outcome)
    else:
        messages.warning(request, f"{outcome} {NOT_MASKED}")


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
            made = services.create_credential(access=access, vault_id=vault_id, auth=auth, **arguments)
            _report_new_value(request, made, "Added the credential.")
            return redirect("vault", slug, vault_id)
    context = {**_vault_context(request, shown), "form": form}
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
        **_vault_context(request, its_vault),
        "credential": shown,
        "attachers": attachers,
        "not_masked": "" if is_masked_everywhere(shown) else NOT_MASKED,
        "form": form,
        "page": runs,
        "uses": [(run, by_run[run.id]) for run in runs.rows],
    }
    return render(request, "vaults/credential.html", context, status=form.status)


def _vault_context(request: PageRequest, shown: Vault) -> dict[str, Any]:
    return {
        "project": shown.project,
        "vault": shown,
        "may_change": not why_cannot_change(request.access, shown),
        "may_revoke": may_revoke(request.access, shown),
    }


def _get_vault(request: PageRequest, slug: str, vault_id: str) -> Vault:
    """Return the vault. Refuse a form from someone who can't change it, before its fields are checked."""
    project = request.access.project(slug)
    found = get_vault(request.access, vault_id)
    if found.project_id != project.id:
        raise NotFound(f"There is no vault '{vault_id}'.")
    if request.method == "POST" and request.POST.get("action") not in ("delete", "revoke"):
        return get_vault_to_change(request.access, vault_id)
    return found
