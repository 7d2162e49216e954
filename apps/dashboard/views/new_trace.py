"""Starting a trace: the form, and the page that shows what the trace will look for."""

import hashlib
import json
from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.compliance import casework
from apps.compliance.models import DeletionRequest, Trace, officers_projects
from apps.compliance.search.spellings import describe
from apps.compliance.trace.request import MAX_VALUES, start_trace
from apps.compliance.value_lists import files
from apps.compliance.value_lists.plan import Plan, make_plan
from apps.core.errors import BadRequest
from apps.core.host_names import trimmed
from apps.core.paging import paginate
from apps.dashboard.forms import Form, Lines, Text
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.views.traces import with_counts

TRACES_SHOWN = 25
NOTHING_GIVEN = "Give a value to look for, a list, or metadata to pick runs by."
CHANGED = "What will be looked for has changed since it was shown. Check it, and press again."


def _metadata_pair(line: str) -> tuple[str, str]:
    key, equals_sign, value = line.partition("=")
    if not equals_sign or not trimmed(key):
        raise ValueError("write it as name = value")
    return trimmed(key), trimmed(value)


class TraceForm(Form):
    values = Text(
        label="Values to look for",
        required=False,
        strip=False,  # a copied row can start with an empty cell
        placeholder="An email address, a phone number, a customer id, a name",
        help_text="One on each line. Other spellings are looked for too.",
    )
    file = forms.FileField(label="Or a list, as a workbook or CSV", required=False)
    packed_file = forms.CharField(required=False, widget=forms.HiddenInput)
    metadata = Lines(
        _metadata_pair,
        label="Only runs with this metadata",
        rows=1,
        placeholder="customer = 4711",
        help_text="Without values, it picks all such runs.",
    )

    def clean_values(self) -> str:
        typed = self.cleaned_data["values"]
        return typed if trimmed(typed) else ""

    def clean_file(self) -> str:
        """Return the upload in the form in which the preview carries it."""
        upload = self.cleaned_data["file"]
        if not upload:
            return ""
        try:
            return files.pack(files.read_list_file(upload.name, upload.read(files.MAX_WORKBOOK_BYTES + 1)))
        except BadRequest as error:
            raise forms.ValidationError(error.message) from None

    @property
    def carried_file(self) -> str:
        return self.cleaned_data.get("file") or self.cleaned_data.get("packed_file", "")

    @property
    def pairs(self) -> dict[str, str]:
        return dict(self.cleaned_data.get("metadata", []))

    @property
    def is_empty(self) -> bool:
        return not (self.cleaned_data.get("values") or self.carried_file or self.pairs)


@page("GET", "POST")
def trace_list(request: PageRequest) -> HttpResponse:
    """List the traces, and take the form for a new one, which leads to its preview."""
    officers_projects(request.access)  # before any file is read
    form = TraceForm(request.POST or None, request.FILES or None)
    shown = None
    if request_id := request.POST.get("request"):
        shown = casework.get(DeletionRequest, request.access, request_id)
    if form.is_valid() and form.is_empty:
        form.add_error(None, NOTHING_GIVEN)
    if form.is_valid() or "shown_digest" in request.POST:
        return _preview(request, form, shown)
    traces = with_counts(casework.visible(Trace, request.access))
    found = paginate(traces, limit=TRACES_SHOWN, after=request.GET.get("after"), newest_first=True)
    context = {"form": form, "shown": shown, "page": found}
    return render(request, "compliance/traces.html", context, status=form.status)


def _preview(request: PageRequest, form: TraceForm, shown: DeletionRequest | None) -> HttpResponse:
    """Show what will be looked for. The page sends its form here at each change, and with `start` to start."""
    file = files.unpack(form.carried_file) if form.carried_file else None
    left_out = set(request.POST.getlist("leave_out"))
    plan = make_plan(form.cleaned_data.get("values", ""), file, request.POST, left_out)
    digest = hashlib.sha256(json.dumps([plan.values, plan.unsearchable, form.pairs]).encode()).hexdigest()
    if "start" in request.POST and form.is_valid():
        with form.showing_errors():
            if plan.obstacle:
                raise BadRequest(plan.obstacle)
            if request.POST.get("shown_digest") != digest:
                raise BadRequest(CHANGED)
            request_id = shown.id if shown else None
            started = start_trace(
                access=request.access,
                values=plan.values,
                metadata=form.pairs,
                request_id=request_id,
                unsearchable=plan.unsearchable,
            )
            return redirect("trace", started.id)
    context = {"form": form, "shown": shown, "plan": plan, "digest": digest} | _lists_to_show(plan)
    status = 400 if any(source.error for source in plan.sources) else form.status
    return render(request, "compliance/trace_preview.html", context, status=status)


def _lists_to_show(plan: Plan) -> dict[str, Any]:
    """Only a list that is too long to be traced is cut. What is left out is always shown, since its tick says so."""
    searched = set(plan.values[:MAX_VALUES])
    entries = [entry for entry in plan.entries if entry.is_left_out or entry.value in searched]
    return {
        "entries": [(entry, describe(entry.value)) for entry in entries],
        "value_count": len(plan.values),
        "unshown_count": len(plan.entries) - len(entries),
        "unsearchable": list(plan.unsearchable.items())[:MAX_VALUES],
        "unused": [table for source in plan.sources for table in source.tables if table.unused],
    }
