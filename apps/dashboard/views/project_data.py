"""A project's settings on data: where it may go, how long it is kept, which other stores hold it, and who owns what."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.backends import catalog
from apps.backends.selectors import backends_of
from apps.compliance import retention
from apps.compliance.documents import Owners, Retention
from apps.compliance.outside_stores import NewStore, add_store, remove_store
from apps.compliance.worksheet import EVIDENCE_DAYS, members_of, worksheet_of
from apps.dashboard.forms import Form, as_choices
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.pydantic_form import M, PydanticForm
from apps.lifecycle.models import answering_hosts
from apps.llm.endpoints import endpoints_in_use
from apps.llm.residency import describe_retention, refusal
from apps.project_settings.residency import Residency


@page("GET", "POST")
def project_data(request: PageRequest, slug: str) -> HttpResponse:
    access = request.access
    project = access.project(slug, Role.COMPLIANCE)
    if store_id := request.POST.get("remove"):
        remove_store(access=access, project_id=project.id, store_id=store_id)
        messages.success(request, "Removed the store.")
        return redirect("project_data", slug)

    residency = Residency.of(project.id)
    residency_form = _form(request, Residency, "residency", current=residency)
    retention_form = _form(request, Retention, "retention", current=Retention.of(project.id))
    store_form = _form(request, NewStore, "store")
    if residency_form.is_valid():
        residency_form.parsed.save(access=access, project_id=project.id)
        messages.success(request, "The residency is saved.")
        return redirect("project_data", slug)
    due = 0
    if retention_form.is_valid():
        due = _count_unconfirmed_erasures(request, project.id, retention_form.parsed.days)
        if not due:
            retention_form.parsed.save(access=access, project_id=project.id)
            messages.success(request, "The retention is saved.")
            return redirect("project_data", slug)
    if store_form.is_valid():
        add_store(access=access, project_id=project.id, new=store_form.parsed)
        messages.success(request, "The store is on each run's data map, and will be on each receipt.")
        return redirect("project_data", slug)

    context = {
        "project": project,
        "residency_form": residency_form,
        "retention_form": retention_form,
        "store_form": store_form,
        "due": due,
        "stores": project.outside_stores.order_by("id"),
        **_where_data_goes(project.id, residency),
    }
    status = max(residency_form.status, retention_form.status, store_form.status)
    return render(request, "projects/data.html", context, status=status)


def _form(request: PageRequest, model: type[M], name: str, *, current: M | None = None) -> PydanticForm[M]:
    """Return one of the page's forms. It is bound only if it is the one that was sent."""
    data = request.POST if request.POST.get("document") == name else None
    return PydanticForm(model, data, prefix=name, current=current)


def _count_unconfirmed_erasures(request: PageRequest, project_id: str, days: int | None) -> int:
    """Count the runs and uploads that this retention would erase at once, unless the person has confirmed it."""
    if not days or request.POST.get("confirmed") == str(days):
        return 0
    return retention.due_runs(project_id, days).count() + retention.due_uploads(project_id, days).count()


def _where_data_goes(project_id: str, residency: Residency) -> dict[str, Any]:
    endpoints = endpoints_in_use(project_id)
    refusals = [refusal(residency, endpoint) for endpoint in endpoints] or [refusal(residency, None)]
    worker_regions = {region or "not declared" for region in answering_hosts().values_list("region", flat=True)}
    backends = backends_of(project_id).values()
    return {
        "region": settings.REGION,
        "worker_regions": sorted(worker_regions),
        "remote_backends": [each for each in backends if each.is_on and each.kind.place != catalog.Place.WORKER],
        "endpoints": [(endpoint, describe_retention(endpoint.retention_days)) for endpoint in endpoints],
        "refusal": " ".join(dict.fromkeys(filter(None, refusals))),
        "refuses_every_model": all(refusals),
        "refuses_storing": bool(residency.refusal_of_server),
    }


@page("GET", "POST")
def owners(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug, Role.COMPLIANCE)
    sheet = worksheet_of(project)
    members = members_of(project)
    form = Form(request.POST or None)
    for row in sheet.rows:
        names = {*members, row.owner}  # the owner may have left the project
        names.discard("")
        choices = [("", "Nobody"), *as_choices(sorted(names))]
        form.fields[row.duty] = forms.ChoiceField(label=row.title, choices=choices, initial=row.owner, required=False)
    if form.is_valid():
        Owners(**form.cleaned_data).save(access=request.access, project_id=project.id)
        messages.success(request, "The owners are saved.")
        return redirect("owners", slug)
    rows = [(row, form[row.duty]) for row in sheet.rows]
    context = {"project": project, "sheet": sheet, "rows": rows, "days": EVIDENCE_DAYS}
    return render(request, "projects/owners.html", context, status=form.status)
