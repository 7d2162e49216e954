"""Comparing a project's backends, and one backend's settings, waivers and reports."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.accounts.models import Role
from apps.backends import services
from apps.backends.catalog import Control, Place
from apps.backends.models import ProjectBackend, Report, Waiver
from apps.backends.selectors import backends_of, default_among, get_backend, latest_reports
from apps.dashboard.forms import Form
from apps.dashboard.page_views import PageRequest, page
from apps.lifecycle.models import answering_hosts
from apps.proving import reports
from apps.proving.advice import advise
from apps.proving.checks import TITLES
from apps.proving.comparisons import hourly_dollars, visible_comparisons

SHOWN_REPORTS = 10
SHOWN_COMPARISONS = 10
OPTION_PREFIX = "option_"  # of the field for each of a backend's own options
PLACES = {
    Place.WORKER: "On your workers",
    Place.EXECUTOR: "On a machine of the run's owner",
    Place.PROVIDER: "At a provider. Experimental: none has been run against its live service.",
}
MEANINGS = {
    Control.ISOLATION: "Commands can't reach the machine's other files and processes.",
    Control.NETWORK: "Nothing connects out except through Sandgate's proxy.",
    Control.CREDENTIALS: "Commands use a vault's credentials without seeing them.",
    Control.PROTECTED_PATHS: "Writing to a protected path takes an escalation.",
    Control.PERSISTENCE: "The workspace outlasts idle time and restarts.",
    Control.REHEARSAL: "A reviewer sees what a command did on a throwaway copy.",
    Control.PORTS: "People can open a page that the agent serves.",
    Control.DELETION: "An erasure confirms that the run's files are gone.",
}


class AdviceForm(Form):
    shell = forms.ChoiceField(
        label="Does the task need a shell?",
        initial="yes",
        choices=[
            ("no", "No, only functions and MCP tools"),
            ("yes", "Yes"),
            ("packages", "Yes, with its own image or system packages"),
            ("kernel", "Yes, and the code is hostile enough to need its own kernel"),
            ("containers", "Yes, and it builds or runs containers"),
        ],
    )
    state = forms.ChoiceField(
        label="Must its files survive idle time and crashes?", choices=[("yes", "Yes"), ("no", "No")]
    )
    operator = forms.ChoiceField(
        label="Who operates the machine?",
        choices=[("us", "We do: our workers"), ("developer", "The run's owner"), ("provider", "A provider")],
    )
    reach = forms.ChoiceField(
        label="Where may the data go?",
        choices=[("ours", "Only to our own machines"), ("anywhere", "Also to a provider")],
    )


class SettingsForm(Form):
    is_on = forms.BooleanField(label="Members can use it", required=False)
    is_default = forms.BooleanField(label="It is the project's default", required=False)
    key = forms.CharField(
        label="The provider's key",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="It goes into a vault that no run can attach. Leave it empty to keep the one that is there.",
    )
    region = forms.CharField(
        label="Declared region", required=False, max_length=50, help_text="For the project's rule on where data may go."
    )
    hourly_dollars = forms.DecimalField(
        label="Price of an hour, in dollars",
        required=False,
        min_value=0,
        max_digits=12,
        decimal_places=6,
        help_text="Only for comparisons. By default, the project's rate for a sandbox.",
    )

    def __init__(self, data: Any, backend: ProjectBackend) -> None:
        initial = {
            "is_on": backend.is_on,
            "is_default": backend.is_default,
            "region": backend.region,
            "hourly_dollars": backend.hourly_dollars,
        }
        for name, value in backend.options.items():
            initial[OPTION_PREFIX + name] = value
        super().__init__(data, initial=initial)
        for option in backend.kind.options:
            needed = "Needed to turn it on." if option.is_required else "Optional."
            self.fields[OPTION_PREFIX + option.name] = forms.CharField(
                label=option.label, required=False, help_text=f"{needed} {option.hint}".strip()
            )
        place = backend.kind.place
        if place is not Place.PROVIDER:
            del self.fields["key"]
        if place is Place.WORKER:
            del self.fields["region"]
        if place is Place.EXECUTOR:
            del self.fields["is_default"]
        option_fields = [OPTION_PREFIX + option.name for option in backend.kind.options]
        self.order_fields(["is_on", "is_default", "key", *option_fields])


@dataclass(frozen=True)
class Cell:
    """How one backend stands on one control."""

    control: Control
    is_enforced: bool
    note: str
    waiver: Waiver | None

    @property
    def meaning(self) -> str:
        return MEANINGS[self.control]


@page("GET")
def backends(request: PageRequest, slug: str) -> HttpResponse:
    project = request.access.project(slug)
    by_name = backends_of(project.id)
    latest_report_by_name = latest_reports(project.id)
    waivers = _waivers(project.id)
    questions = AdviceForm(request.GET or None)
    advice = None
    if questions.is_valid():
        answers = questions.cleaned_data
        advice = advise(
            by_name,
            shell=answers["shell"],
            must_persist=answers["state"] == "yes",
            operator=answers["operator"],
            reach=answers["reach"],
        )
    rows_by_place: dict[Place, list[tuple[object, ...]]] = {place: [] for place in PLACES}
    for name, each in by_name.items():
        row = (each, _cells(each, waivers), hourly_dollars(each), latest_report_by_name.get(name))
        rows_by_place[each.kind.place].append(row)
    context = {
        "project": project,
        "unavailable": _on_but_on_no_worker(by_name),
        "controls": [(control, MEANINGS[control]) for control in Control],
        "default": default_among(by_name),
        "places": [(title, rows_by_place[place]) for place, title in PLACES.items()],
        "questions": questions,
        "advice": advice,
        "comparisons": visible_comparisons(request.access).filter(project=project).order_by("-id")[:SHOWN_COMPARISONS],
        "may_compare": request.access.has(project.id, Role.MEMBER),
    }
    return render(request, "backends/list.html", context)


@page("GET", "POST")
def backend(request: PageRequest, slug: str, name: str) -> HttpResponse:
    access = request.access
    project = access.project(slug)
    found = get_backend(project.id, name)
    if request.method == "POST":
        if _handle_button(request, project.id, name):
            return redirect("backend", slug, name)
        access.require(project.id, Role.ADMIN)
    form = SettingsForm(request.POST if request.method == "POST" else None, found)
    if form.is_valid():
        with form.showing_errors():
            values = form.cleaned_data
            options = {each.name: values.pop(OPTION_PREFIX + each.name) for each in found.kind.options}
            services.configure(access=access, project_id=project.id, name=name, options=options, **values)
            messages.success(request, "Saved. It applies to new runs.")
            return redirect("backend", slug, name)
    history = list(Report.objects.filter(project=project, backend=name).order_by("-id")[:SHOWN_REPORTS])
    is_operator = access.has(project.id, Role.OPERATOR)
    context = {
        "project": project,
        "backend": found,
        "cells": _cells(found, _waivers(project.id)),
        "form": form if access.has(project.id, Role.ADMIN) else None,
        "reports": history,
        "is_checking": bool(history) and history[0].finished_at is None,
        "check_count": len(TITLES),
        "is_operator": is_operator,
        "offers": [(host, *host.offers[name]) for host in answering_hosts() if is_operator and name in host.offers],
    }
    return render(request, "backends/detail.html", context, status=form.status)


def _handle_button(request: PageRequest, project_id: str, name: str) -> bool:
    """Check the backend, or change a waiver. Return False if the POST asks for neither, and so holds the settings."""
    access = request.access
    if "check" in request.POST:
        reports.request_check(access=access, project_id=project_id, name=name)
        messages.success(request, "The checks are queued.")
    elif control := request.POST.get("waive"):
        reason = request.POST.get("reason", "")
        services.waive(access=access, project_id=project_id, name=name, control=control, reason=reason)
        messages.success(request, "The waiver is saved.")
    elif control := request.POST.get("withdraw"):
        services.withdraw_waiver(access=access, project_id=project_id, name=name, control=control)
        messages.success(request, "The waiver is withdrawn.")
    else:
        return False
    return True


def _on_but_on_no_worker(by_name: dict[str, ProjectBackend]) -> set[str]:
    hosts = list(answering_hosts())
    turned_on = [name for name, each in by_name.items() if each.is_on]
    return {name for name in turned_on if all(host.lacks(name) for host in hosts)}


def _waivers(project_id: str) -> dict[tuple[str, str], Waiver]:
    waivers = Waiver.objects.filter(project_id=project_id).select_related("admin")
    return {(waiver.backend, waiver.control): waiver for waiver in waivers}


def _cells(backend: ProjectBackend, waivers: dict[tuple[str, str], Waiver]) -> list[Cell]:
    kind = backend.kind
    return [Cell(each, kind.enforces(each), kind.note_on(each), waivers.get((kind.name, each))) for each in Control]
