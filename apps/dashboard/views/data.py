"""A run's data map, and the settings of a project that shape it."""

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.backends import catalog
from apps.backends.selectors import backends_of
from apps.compliance import retention
from apps.compliance.data_map import data_map
from apps.compliance.documents import Owners, Retention
from apps.compliance.outside_stores import NewStore, add_store, remove_store
from apps.compliance.stores.interface import Place
from apps.compliance.worksheet import EVIDENCE_DAYS, members_of, worksheet_of
from apps.dashboard.document_form import ModelBackedForm
from apps.dashboard.forms import Form, same
from apps.dashboard.guard import PageRequest, page
from apps.dashboard.steps import run_context
from apps.lifecycle.models import answering_hosts
from apps.llm.endpoints import endpoint_for
from apps.llm.residency import Residency, spoken_retention
from apps.runs.opening import open_run
from apps.runs.selectors import require_may_delete


@page("GET")
def run_data(request: PageRequest, run_id: str) -> HttpResponse:
    require_may_delete(request.access, run := open_run(request.access, run_id))
    holdings = data_map(run)
    zones = [(place, [each for each in holdings if each.store.place is place]) for place in Place]
    context = {"holdings": holdings, "zones": zones, "holds": run.hold_set.order_by("id")}
    return render(request, "runs/data.html", run_context(request.access, run) | context)


@page("GET", "POST")
def project_data(request: PageRequest, slug: str) -> HttpResponse:
    access, sent = request.access, request.POST.get("document")
    project = access.project(slug, Role.COMPLIANCE)
    if store_id := request.POST.get("remove"):
        remove_store(access=access, project_id=project.id, store_id=store_id)
        messages.success(request, "Removed the store.")
        return redirect("project_data", slug)
    residency, kept = Residency.of(project.id), Retention.of(project.id)
    placing = ModelBackedForm(
        Residency, request.POST if sent == "residency" else None, prefix="residency", current=residency
    )
    keeping = ModelBackedForm(
        Retention, request.POST if sent == "retention" else None, prefix="retention", current=kept
    )
    adding = ModelBackedForm(NewStore, request.POST if sent == "store" else None, prefix="store")
    due = 0
    if keeping.is_valid() and (days := keeping.parsed.days) and request.POST.get("confirmed") != str(days):
        due = retention.due_runs(project.id, days).count() + retention.due_uploads(project.id, days).count()
    if adding.is_valid():
        add_store(access=access, project_id=project.id, new=adding.parsed)
        messages.success(request, "The store is on each run's data map, and will be on each receipt.")
        return redirect("project_data", slug)
    if placing.is_valid() or (keeping.is_valid() and not due):
        (placing.parsed if placing.is_bound else keeping.parsed).save(access=access, project_id=project.id)
        messages.success(request, f"The {sent} is saved.")
        return redirect("project_data", slug)
    endpoint = endpoint_for(project.id)
    context = {
        "project": project,
        "placing": placing,
        "keeping": keeping,
        "adding": adding,
        "due": due,
        "stores": project.outside_stores.order_by("id"),
        "region": settings.REGION,
        "worker_regions": sorted(
            {each or "not declared" for each in answering_hosts().values_list("region", flat=True)}
        ),
        "remote_backends": [
            each for each in backends_of(project.id).values() if each.is_on and each.kind.place != catalog.Place.WORKER
        ],
        "endpoint": endpoint,
        "endpoint_retention": endpoint and spoken_retention(endpoint.retention_days),
        "refusal": residency.refusal(endpoint),
    }
    return render(request, "projects/data.html", context, status=max(placing.status, keeping.status, adding.status))


@page("GET", "POST")
def owners(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug, Role.COMPLIANCE)
    sheet, form, members = worksheet_of(project), Form(request.POST or None), members_of(project)
    for row in sheet.rows:
        choices = [("", "Nobody"), *same(sorted({*members, row.owner} - {""}))]
        form.fields[row.duty] = forms.ChoiceField(label=row.title, choices=choices, initial=row.owner, required=False)
    if form.is_valid():
        Owners(**form.cleaned_data).save(access=request.access, project_id=project.id)
        messages.success(request, "The owners are saved.")
        return redirect("owners", slug)
    rows = [(row, form[row.duty]) for row in sheet.rows]
    context = {"project": project, "sheet": sheet, "rows": rows, "days": EVIDENCE_DAYS}
    return render(request, "projects/owners.html", context, status=form.status)
