"""A project's Model page: its endpoints, their models, and those models' prices."""

from dataclasses import asdict

from django.contrib import messages
from django.db import connection, transaction
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Project, Role
from apps.budgets.prices import NewPrice, remove_price, set_price
from apps.core.errors import NotFound
from apps.dashboard.endpoint_cards import cards_for
from apps.dashboard.endpoint_form import EndpointForm, ModelForm, with_blanks_filled
from apps.dashboard.forms import Form
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.pydantic_form import PydanticForm
from apps.llm import connecting
from apps.llm.endpoints import Endpoint, server_endpoint
from apps.llm.models import ProjectEndpoint
from apps.llm.trial import Trial, try_model

TRIAL_KEY = "model trial"  # in the session, until the page that follows a test has shown it
ONLY_LISTED_NOW = " With a second endpoint, only listed names run. You can change that under Other names."


@page("GET", "POST")
def model(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug, Role.ADMIN)
    action = request.POST.get("action", "connect") if request.POST else ""
    if request.POST and _do_simple_action(request, project, action):
        return redirect("model", slug)
    try:
        edited = connecting.get_endpoint(project, request.GET["change"]) if request.GET.get("change") else None
    except NotFound:
        if request.POST:
            raise
        return redirect("model", slug)  # a changed endpoint has a new id, and Back leads to its old one
    form = EndpointForm(request.POST if action == "connect" else None, initial=_initial_values(project, edited))
    model_form = ModelForm(request.POST if action == "test" else None)
    price_form = PydanticForm(NewPrice, request.POST if action == "price" else None, prefix="price")
    if price_form.is_valid():
        set_price(access=request.access, project_id=project.id, new=price_form.parsed)
        messages.success(request, f"The price of {price_form.parsed.model} is saved. It applies from now on.")
        return redirect("model", slug)
    if form.is_valid():
        with form.showing_errors():
            _connect(request, project, form, edited)
    if model_form.is_valid():
        with model_form.showing_errors():
            _test_at_known_endpoint(request, project, model_form)
    if form.is_valid() or model_form.is_valid():
        return redirect("model", slug)
    prices = list(project.prices.order_by("model"))
    cards = cards_for(project, prices)
    context = {
        "project": project,
        "cards": cards,
        "own_cards": [card for card in cards if card.row],
        "has_default": server_endpoint() is not None,
        "edited": edited,
        "form": form,
        "model_form": model_form,
        "tested_endpoint_id": request.POST.get("endpoint", ""),
        "trial": request.session.pop(TRIAL_KEY, None),
        "price_form": price_form,
        "prices": prices,
    }
    status = max(form.status, model_form.status, price_form.status)
    return render(request, "projects/model.html", context, status=status)


def _do_simple_action(request: PageRequest, project: Project, action: str) -> bool:
    """Do what a button without a form to fill in asks for, and return whether the request was one of those."""
    actor = request.access.user
    endpoint_id = request.POST.get("endpoint", "")
    if action == "disconnect":
        connecting.disconnect_endpoint(project=project, endpoint_id=endpoint_id, actor=actor)
        messages.success(request, "Disconnected the endpoint, and destroyed its key.")
    elif action == "others":
        connecting.route_other_models(project=project, endpoint_id=endpoint_id, actor=actor)
        messages.success(request, "Other names now go to that endpoint." if endpoint_id else "Only listed names run.")
    elif model_id := request.POST.get("unlist"):
        connecting.unlist_model(project=project, model_id=model_id, actor=actor)
        messages.success(request, "Took the model off the list.")
    elif price_id := request.POST.get("remove_price"):
        remove_price(access=request.access, project_id=project.id, price_id=price_id)
        messages.success(request, "Removed the price.")
    else:
        return False
    return True


def _initial_values(project: Project, edited: ProjectEndpoint | None) -> dict[str, object]:
    if edited is None:
        return {}
    latest = project.listed_models.filter(endpoint=edited).order_by("listed_at").last()
    values: dict[str, object] = {
        name: getattr(edited, name) for name in ("base_url", "api", "region", "retention_days")
    }
    return values | {"model": latest.name if latest else ""}


def _connect(request: PageRequest, project: Project, form: EndpointForm, edited: ProjectEndpoint | None) -> None:
    """Save what the form says, if its model passes the test. With only a name, it is for the server's endpoint."""
    name = form.cleaned_data["model"]
    default = server_endpoint()
    if default and form.names_only_a_model and not edited:
        _test_and_list(request, project, form, None, default, name)
        return
    endpoint = form.typed_endpoint
    replaced = edited or connecting.same_endpoint(project, endpoint, name)
    if replaced:
        endpoint = with_blanks_filled(endpoint, replaced, is_edited=edited is not None)
    connecting.require_name_is_free(project, name, replaced, is_new=replaced is None)
    trial = _test(request, form, endpoint, name)
    if not trial.is_usable:
        return
    takes_other_models = project.endpoints.filter(takes_other_models=True)
    had_place_for_others = takes_other_models.exists() or not project.endpoints.exists()
    with transaction.atomic():
        actor = request.access.user
        row = connecting.connect_endpoint(project=project, endpoint=endpoint, actor=actor, replaced=replaced)
        connecting.list_model(project=project, row=row, name=name, actor=actor, **trial.columns)
    remark = ONLY_LISTED_NOW if had_place_for_others and not takes_other_models.exists() else ""
    messages.success(request, f"The endpoint is connected.{remark}")


def _test_at_known_endpoint(request: PageRequest, project: Project, form: ModelForm) -> None:
    endpoint_id = request.POST.get("endpoint", "")
    row = connecting.get_endpoint(project, endpoint_id) if endpoint_id else None
    endpoint = Endpoint.of(row) if row else server_endpoint()
    if endpoint is None:
        raise NotFound("The server has no default endpoint.")
    _test_and_list(request, project, form, row, endpoint, form.cleaned_data["name"])


def _test_and_list(
    request: PageRequest, project: Project, form: Form, row: ProjectEndpoint | None, endpoint: Endpoint, name: str
) -> None:
    connecting.require_name_is_free(project, name, row)
    trial = _test(request, form, endpoint, name)
    if trial.is_usable:
        connecting.list_model(project=project, row=row, name=name, actor=request.access.user, **trial.columns)
        messages.success(request, f"{name} passed its test, and is offered for new runs.")


def _test(request: PageRequest, form: Form, endpoint: Endpoint, name: str) -> Trial:
    """Try the model, and keep the findings for the next page. If it can't be used, say so on the form."""
    connection.close()  # a slow model must not hold a database connection
    trial = try_model(endpoint, name)
    findings = [asdict(finding) for finding in trial.findings]
    request.session[TRIAL_KEY] = {"name": name, "address": endpoint.address, "findings": findings}
    if not trial.is_usable:
        form.add_error(None, f"{name} didn't pass its test. Nothing was saved.")
    return trial
