"""The forms of the Vaults pages. None sends a value back to the browser."""

from datetime import datetime
from typing import Any

from django import forms
from django.utils import timezone

from apps.accounts.models import Role
from apps.dashboard.forms import Form, Lines, Parsed, as_choices
from apps.vault.forge_tokens import pasted_host
from apps.vault.models import Vault
from apps.vault.shapes import display_name, secret_value, variable_name

EVERYONE = "*"


def _secret_field(label: str, **options: Any) -> Parsed:
    return Parsed(secret_value, label=label, widget=forms.PasswordInput({"autocomplete": "new-password"}), **options)


class VaultForm(Form):
    name = Parsed(display_name)


class TokenForm(Form):
    host = Parsed(
        pasted_host,
        label="Forge",
        max_length=2048,
        help_text="Its host, or the address of any repository there. The token goes nowhere else.",
        widget=forms.TextInput({"placeholder": "github.com", "autocomplete": "off"}),
    )
    token = _secret_field("Token", help_text="Stored encrypted, and never shown again.")
    variable = Parsed(
        variable_name,
        required=False,
        max_length=256,
        label="Variable (optional)",
        help_text="By default the usual one, such as GITHUB_TOKEN. git needs none: it logs in by itself.",
    )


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
        if vault.is_personal:
            del self.fields["attachers"]
            return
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
        if EVERYONE in arguments.get("attachers", ()):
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
        pasted_host,
        commas=True,
        required=True,
        rows=2,
        placeholder="api.example.com",
        help_text="The value goes only to these, over HTTPS. They must also be reachable for the run.",
    )


class ChangeCredentialForm(CredentialForm):
    value = _secret_field("New value", required=False, help_text="Running sandboxes use it from their next request.")
