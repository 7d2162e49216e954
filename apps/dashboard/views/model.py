"""A project's Model page: connecting an endpoint, and the prices of its models."""

import dataclasses
from typing import Any

from django import forms
from django.contrib import messages
from django.core.validators import RegexValidator
from django.db import connection
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Project, Role
from apps.budgets.prices import NewPrice, remove_price, set_price
from apps.core.addresses import is_web_address
from apps.dashboard.forms import Form
from apps.dashboard.model_choice import TestedModel
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.pydantic_form import PydanticForm
from apps.llm.conversation import ModelError
from apps.llm.endpoints import (
    OPENAI_URL,
    Endpoint,
    connect_endpoint,
    disconnect_endpoint,
    project_endpoint,
    server_endpoint,
)
from apps.llm.models import Api
from apps.llm.residency import refusal
from apps.project_settings.residency import Residency


def _validate_web_address(url: str) -> None:
    if not is_web_address(url) or "@" in url:
        raise forms.ValidationError("Enter an http or https address, with a valid port and no user name.")


class EndpointForm(Form):
    base_url = forms.CharField(
        label="Base URL",
        required=False,
        max_length=500,
        validators=[_validate_web_address],
        widget=forms.TextInput({"placeholder": OPENAI_URL}),
        help_text="For Ollama on this machine: http://127.0.0.1:11434/v1",
    )
    api = forms.ChoiceField(
        label="Protocol",
        choices=Api.choices,
        help_text="Responses for OpenAI. Chat Completions for Ollama, vLLM and llama.cpp.",
    )
    api_key = forms.CharField(
        label="API key",
        required=False,
        validators=[RegexValidator(r"^[!-~]+\Z", "A key has no spaces or accented letters.")],
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="Stored encrypted, and never shown again. Left empty, the stored key stays while the URL does.",
    )
    default_model = forms.CharField(label="Model", max_length=200, help_text="Tested now, and suggested for new runs.")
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


@page("GET", "POST")
def model(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug, Role.ADMIN)
    actor = request.access.user
    if request.POST.get("action") == "disconnect":
        disconnect_endpoint(project=project, actor=actor)
        messages.success(request, "Disconnected the endpoint, and destroyed its key.")
        return redirect("model", slug)
    if price_id := request.POST.get("remove_price"):
        remove_price(access=request.access, project_id=project.id, price_id=price_id)
        messages.success(request, "Removed the price.")
        return redirect("model", slug)
    is_price = request.POST.get("action") == "price"
    price_form = PydanticForm(NewPrice, request.POST if is_price else None, prefix="price")
    if price_form.is_valid():
        set_price(access=request.access, project_id=project.id, new=price_form.parsed)
        messages.success(request, f"The price of {price_form.parsed.model} is saved. It applies from now on.")
        return redirect("model", slug)
    own = project_endpoint(project.id)
    default = server_endpoint()
    is_endpoint = bool(request.POST) and not is_price
    form = EndpointForm(request.POST if is_endpoint else None, initial=_initial_values(own))
    if form.is_valid() and _test_and_save(request, project, form, own=own, default=default):
        return redirect("model", slug)
    context = {
        "project": project,
        "form": form,
        "own": own,
        "default": default,
        "refusal": refusal(Residency.of(project.id), own or default),
        "price_form": price_form,
        "prices": project.prices.order_by("model"),
    }
    return render(request, "projects/model.html", context, status=max(form.status, price_form.status))


def _initial_values(endpoint: Endpoint | None) -> dict[str, Any]:
    if endpoint is None:
        return {}
    values = dataclasses.asdict(endpoint)
    del values["api_key"]
    return values


def _test_and_save(
    request: PageRequest, project: Project, form: EndpointForm, *, own: Endpoint | None, default: Endpoint | None
) -> bool:
    """Save what the form says if its model answers, and return whether it did.

    Without an address and a key, the form only names a model at the server's default endpoint.
    """
    typed = Endpoint(**form.cleaned_data)
    model_name = typed.default_model
    if default and not typed.base_url and not typed.api_key:
        if not _test_endpoint(form, dataclasses.replace(default, default_model=model_name)):
            return False
        TestedModel(model=model_name).save(access=request.access, project_id=project.id)
        messages.success(request, f"{model_name} answered at the server's default endpoint.")
        return True
    endpoint = _with_blanks_filled(typed, own)
    if not _test_endpoint(form, endpoint):
        return False
    connect_endpoint(project=project, endpoint=endpoint, actor=request.access.user)
    messages.success(request, f"{model_name} answered. The endpoint is connected.")
    return True


def _with_blanks_filled(endpoint: Endpoint, stored: Endpoint | None) -> Endpoint:
    endpoint = dataclasses.replace(endpoint, base_url=endpoint.base_url or OPENAI_URL)
    # A stored key never goes to a new address, or changing the address would reveal it.
    if stored and not endpoint.api_key and stored.base_url == endpoint.base_url:
        return dataclasses.replace(endpoint, api_key=stored.api_key)
    return endpoint


def _test_endpoint(form: EndpointForm, endpoint: Endpoint) -> bool:
    """Return whether the endpoint's model answers. If it doesn't, put the reason on the form."""
    from apps.llm.remote import try_endpoint  # the openai package is large, and no other page needs it

    connection.close()  # a slow model must not hold a database connection
    try:
        try_endpoint(endpoint)
    except ModelError as error:
        form.add_error(None, f"{error.message} Nothing was saved.")
    return not form.errors
