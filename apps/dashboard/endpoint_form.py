"""The form that connects a model endpoint, or changes one."""

import json
from dataclasses import replace
from typing import Any

from django import forms
from django.core.validators import RegexValidator

from apps.core.addresses import is_web_address
from apps.core.host_names import trimmed
from apps.dashboard.forms import Form
from apps.llm import playbook
from apps.llm.endpoints import Endpoint
from apps.llm.models import Api, ProjectEndpoint
from apps.llm.presets import ANTHROPIC_URL, OPENAI_URL, PRESETS

REQUEST_PATHS = ("/chat/completions", "/responses", "/messages")  # people paste these along from a provider's example


class Trimmed(forms.CharField):
    """A value that is pasted, often with invisible characters around it."""

    def to_python(self, value: Any) -> str:
        return trimmed(super().to_python(value) or "")


class ModelName(Trimmed):
    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=200, **options)

    def validate(self, value: str) -> None:
        super().validate(value)
        if value == playbook.NAME:
            raise forms.ValidationError(f"{playbook.NAME} is built in, so no endpoint can have that name.")


class ModelForm(Form):
    name = ModelName()


class EndpointForm(Form):
    preset = forms.ChoiceField(
        label="Provider",
        required=False,
        choices=[("", "Another, or none"), *((name, preset.label) for name, preset in PRESETS.items())],
        help_text="Choose one to fill in its address and protocol.",
    )
    base_url = Trimmed(
        label="Base URL",
        required=False,
        max_length=500,
        widget=forms.TextInput({"placeholder": OPENAI_URL}),
        help_text="Any address that Sandgate's server and workers can reach.",
    )
    api = forms.ChoiceField(label="Protocol", choices=Api.choices, help_text="Codex as the harness needs Responses.")
    api_key = Trimmed(
        label="API key",
        required=False,
        validators=[RegexValidator(r"^[!-~]+\Z", "A key has no spaces or accented letters.")],
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="Stored encrypted, and never shown again. Left empty, the stored key stays while the URL does.",
    )
    model = ModelName(label="Model", help_text="It is tested now, and then offered for new runs. You can add more.")
    region = forms.CharField(
        required=False, max_length=50, help_text="Where the provider processes requests, by your contract, such as eu."
    )
    retention_days = forms.IntegerField(
        label="Days that the provider keeps requests",
        required=False,
        min_value=0,
        max_value=36500,
        help_text="0 for zero retention. Leave it empty if you don't know.",
    )

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # With this, page.js fills in the form when a provider is chosen.
        presets = {name: [each.base_url, each.api, each.advice] for name, each in PRESETS.items()}
        self.fields["preset"].widget.attrs["data-presets"] = json.dumps(presets)

    def clean_base_url(self) -> str:
        url = self.cleaned_data["base_url"].rstrip("/")
        if url and (not is_web_address(url) or "@" in url):
            raise forms.ValidationError("Enter an http or https address, with a valid port and no user name.")
        if "?" in url or "#" in url:
            raise forms.ValidationError(
                "Enter the address without what follows ? or #. For Azure, it ends in /openai/v1."
            )
        if url == PRESETS["azure"].base_url:
            raise forms.ValidationError("Put the name of your Azure resource in place of RESOURCE.")
        for path in REQUEST_PATHS:
            url = url.removesuffix(path)
        return url

    @property
    def names_only_a_model(self) -> bool:
        return not any(self.cleaned_data[name] for name in ("preset", "base_url", "api_key"))

    @property
    def typed_endpoint(self) -> Endpoint:
        values = self.cleaned_data
        endpoint = Endpoint(values["base_url"], values["api"], values["api_key"], values["region"])
        endpoint = replace(endpoint, retention_days=values["retention_days"])
        if endpoint.base_url:
            return endpoint
        if preset := PRESETS.get(values["preset"]):
            return replace(endpoint, base_url=preset.base_url, api=preset.api)
        return replace(endpoint, base_url=ANTHROPIC_URL if endpoint.api == Api.MESSAGES else OPENAI_URL)


def with_blanks_filled(typed: Endpoint, stored: ProjectEndpoint, *, is_edited: bool) -> Endpoint:
    """Keep what the form leaves out. In a form that was opened with the stored terms, a blank one was removed."""
    # A stored key never goes to a new address, or changing the address would reveal it.
    if not typed.api_key and stored.base_url.rstrip("/") == typed.base_url:
        typed = replace(typed, api_key=stored.api_key)
    if not is_edited and not typed.region:
        typed = replace(typed, region=stored.region)
    if not is_edited and typed.retention_days is None:
        typed = replace(typed, retention_days=stored.retention_days)
    return typed
