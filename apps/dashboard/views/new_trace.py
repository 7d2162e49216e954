"""Starting a trace, which searches the stored data for a person's values."""

from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect, render

from apps.compliance import casework, value_lists
from apps.compliance.models import DeletionRequest, Trace
from apps.compliance.trace.request import start_trace
from apps.compliance.value_lists import Column
from apps.core.errors import BadRequest
from apps.core.host_names import trimmed
from apps.core.paging import paginate
from apps.dashboard.forms import Form, Lines, Text
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.views.traces import with_counts

TRACES_SHOWN = 25


def _metadata_pair(line: str) -> tuple[str, str]:
    key, equals_sign, value = line.partition("=")
    if not equals_sign or not trimmed(key):
        raise ValueError("write it as name = value")
    return trimmed(key), trimmed(value)


class TraceForm(Form):
    values = Text(
        label="Values to look for",
        required=False,
        placeholder="An email address, a customer id, a name",
        help_text="One on each line. Letter case doesn't matter.",
    )
    file = forms.FileField(label="Or a list from a spreadsheet, as CSV", required=False)
    metadata = Lines(
        _metadata_pair,
        label="Only runs with this metadata",
        rows=1,
        placeholder="customer = 4711",
        help_text="Without values, it picks all such runs.",
    )

    def columns(self) -> list[Column]:
        pasted = value_lists.from_pasted(self.cleaned_data["values"])
        file = self.cleaned_data["file"]
        if not file:
            return pasted
        from_file = value_lists.from_file(file.read(value_lists.MAX_FILE_BYTES + 1))
        if not from_file:
            raise BadRequest("The file has no values.")
        return [*pasted, *from_file]


@page("GET", "POST")
def trace_list(request: PageRequest) -> HttpResponse:
    """List the traces, and start one.

    A file, or a list with several columns, takes two steps. The page first shows the columns, and the person ticks
    those to search for and sends them back as `checked`.
    """
    visible = casework.visible(Trace, request.access)
    form = TraceForm(request.POST or None, request.FILES or None)
    context: dict[str, Any] = {"form": form, "shown": None}
    if request_id := request.POST.get("request"):
        context["shown"] = casework.get(DeletionRequest, request.access, request_id)
    if form.is_valid():
        with form.showing_errors():
            if "checked" in request.POST:
                columns = _checked_columns(request)
                ticked_numbers = request.POST.getlist("use")
                context["columns"] = columns
                context["used"] = ticked_numbers
                return _start_trace(request, form, _ticked_values(columns, ticked_numbers))
            columns = form.columns()
            if not form.cleaned_data["file"] and len(columns) <= 1:
                return _start_trace(request, form, columns[0].values if columns else [])
            context["columns"] = columns
            context["used"] = ["0"] if len(columns) == 1 else []
    after = request.GET.get("after")
    context["page"] = paginate(with_counts(visible), limit=TRACES_SHOWN, after=after, newest_first=True)
    return render(request, "compliance/traces.html", context, status=form.status)


def _start_trace(request: PageRequest, form: TraceForm, values: list[str]) -> HttpResponse:
    started = start_trace(
        access=request.access,
        values=values,
        metadata=dict(form.cleaned_data["metadata"]),
        request_id=request.POST.get("request", ""),
    )
    return redirect("trace", started.id)


def _checked_columns(request: PageRequest) -> list[Column]:
    columns = []
    for heading, text in zip(request.POST.getlist("heading"), request.POST.getlist("column"), strict=False):
        values = [line for line in text.splitlines() if trimmed(line)]
        columns.append(Column(heading, values))
    return columns


def _ticked_values(columns: list[Column], ticked_numbers: list[str]) -> list[str]:
    values: list[str] = []
    for number, column in enumerate(columns):
        if str(number) in ticked_numbers:
            values += column.values
    if not values:
        raise BadRequest("Tick the columns to search for.")
    return values
