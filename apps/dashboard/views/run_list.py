"""The list of runs, with its filters."""

import re
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from apps.accounts.access import Access
from apps.approvals.selectors import visible_approvals
from apps.core.ids import ID_BODY, made_on_days
from apps.core.paging import paginate
from apps.dashboard.forms import Day
from apps.dashboard.page_views import PageRequest, go_to, page
from apps.dashboard.run_filters import RunFilters
from apps.dashboard.views.getting_started import checklist_for
from apps.operations.alerts import with_stuck_reason
from apps.runs.models import Artifact, Item, Run, RunState, ToolCall, Turn
from apps.runs.selectors import visible_runs, visible_to

PAGE_SIZE = 50
SCAN_LIMIT = 5000
PARTS_OF_A_RUN: dict[str, Any] = {"turn": Turn, "item": Item, "call": ToolCall, "artifact": Artifact}
PASTED_ID = re.compile(rf"\b(run|turn|item|call|artifact|approval)_{ID_BODY}\b")


class RunListFilters(RunFilters):
    q = forms.CharField(
        label="Title or id", required=False, widget=forms.SearchInput({"placeholder": "Search titles, or paste an id"})
    )
    state = forms.ChoiceField(required=False, choices=[("", "Any"), *RunState.choices])
    owner = forms.ChoiceField(required=False)
    project = forms.ChoiceField(required=False)
    metadata = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "key=value"}))
    since = Day(label="From (UTC)", required=False)
    until = Day(label="To (UTC)", required=False)

    @property
    def has_sealed_filter(self) -> bool:
        return bool(self.cleaned_data["q"] or self.cleaned_data["metadata"])

    def apply_in_sql(self, runs: QuerySet[Run]) -> QuerySet[Run]:
        wanted = self.cleaned_data
        in_period = made_on_days(Run.id_prefix, "created_at", wanted["since"], wanted["until"])
        runs = runs.filter(self.owner_and_project(), in_period)
        if wanted["state"]:
            runs = runs.filter(state=wanted["state"])
        return runs

    def matches_sealed(self, run: Run) -> bool:
        """Apply the filters on the title and the metadata. Those are sealed, so SQL can't compare them."""
        if self.cleaned_data["q"].casefold() not in run.title.casefold():
            return False
        search = self.cleaned_data["metadata"]
        return not search or _metadata_matches(run.metadata, search)


@page("GET")
def run_list(request: PageRequest) -> HttpResponse:
    access = request.access
    if destination := _url_of_pasted_id(access, request.GET.get("q", "")):
        return go_to(request, destination)
    filters = RunListFilters(request.GET)
    filters.set_choices_for(access)
    runs = with_stuck_reason(visible_runs(access))
    found = None
    if filters.is_valid():
        found = paginate(
            filters.apply_in_sql(runs),
            limit=PAGE_SIZE,
            after=request.GET.get("after"),
            newest_first=True,
            keep=filters.matches_sealed if filters.has_sealed_filter else None,
            scan_limit=SCAN_LIMIT,
        )
    has_runs = bool(found and found.rows) or runs.exists()
    checklist = None if has_runs else checklist_for(access)
    return render(request, "runs/list.html", {"filters": filters, "page": found, "checklist": checklist})


def _metadata_matches(metadata: dict[str, str], search: str) -> bool:
    """`key=words` looks for the words in that key's value. Words alone are looked for in every key and value."""
    left, equals_sign, right = search.casefold().partition("=")
    left = left.strip()
    right = right.strip()
    pairs = [(key.casefold(), value.casefold()) for key, value in metadata.items()]
    if equals_sign:
        return any(key == left and right in value for key, value in pairs)
    return any(left in key or left in value for key, value in pairs)


def _url_of_pasted_id(access: Access, text: str) -> str | None:
    """Return the page that shows the id in the text, if there is one that the person may see."""
    match = PASTED_ID.search(text)
    if match is None:
        return None
    pasted_id = match[0]
    kind = match[1]
    if kind == "run":
        is_visible = visible_runs(access).filter(id=pasted_id).exists()
        return reverse("run", args=[pasted_id]) if is_visible else None
    if kind == "approval":
        is_visible = visible_approvals(access).filter(id=pasted_id).exists()
        return reverse("approval", args=[pasted_id]) if is_visible else None
    row = PARTS_OF_A_RUN[kind].objects.filter(visible_to(access, "run__"), id=pasted_id).first()
    if row is None:
        return None
    if isinstance(row, ToolCall):
        return reverse("step", args=[row.run_id, row.item_id])
    return reverse("run", args=[row.run_id])
