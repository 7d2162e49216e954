import re
from collections.abc import Callable
from typing import Any

from django import forms
from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from apps.accounts.access import Access, people_with
from apps.accounts.models import ApiToken, Role
from apps.approvals.selectors import visible_approvals
from apps.core.ids import ID_BODY, made_on_days
from apps.core.paging import paginate
from apps.dashboard.guard import PageRequest, go_to, page
from apps.dashboard.run_filters import RunFilters
from apps.llm.endpoints import endpoint_for
from apps.operations.alerts import with_stuck_reason
from apps.runs.models import Artifact, Item, Run, RunState, ToolCall, Turn
from apps.runs.selectors import visible_runs, visible_to

PAGE_SIZE = 50
SCAN_LIMIT = 5000
PASTED_ID = re.compile(rf"\b(run|turn|item|call|artifact|approval)_{ID_BODY}\b")


class Filters(RunFilters):
    q = forms.CharField(
        label="Title or id", required=False, widget=forms.SearchInput({"placeholder": "Search titles, or paste an id"})
    )
    state = forms.ChoiceField(required=False, choices=[("", "Any"), *RunState.choices])
    owner = forms.ChoiceField(required=False)
    project = forms.ChoiceField(required=False)
    metadata = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "key=value"}))
    since = forms.DateField(label="From (UTC)", required=False, widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To (UTC)", required=False, widget=forms.DateInput({"type": "date"}))


@page("GET")
def run_list(request: PageRequest) -> HttpResponse:
    access, filters = request.access, Filters(request.GET)
    if destination := _pasted(access, request.GET.get("q", "")):
        return go_to(request, destination)
    filters.offer_those_of(access)
    runs, found = with_stuck_reason(visible_runs(access)), None
    if filters.is_valid():
        found = paginate(
            _narrowed(runs, filters),
            limit=PAGE_SIZE,
            after=request.GET.get("after"),
            newest_first=True,
            keep=_matcher(filters.cleaned_data["q"], filters.cleaned_data["metadata"]),
            scan_limit=SCAN_LIMIT,
        )
    checklist = None if (found and found.rows) or runs.exists() else _checklist(access)
    return render(request, "runs/list.html", {"filters": filters, "page": found, "checklist": checklist})


@page("GET")
def start(request: PageRequest) -> HttpResponse:
    return render(request, "runs/start.html", {"checklist": _checklist(request.access)})


def _narrowed(runs: QuerySet[Run], filters: Filters) -> QuerySet[Run]:
    wanted = filters.cleaned_data
    runs = runs.filter(filters.whose(), made_on_days(Run.id_prefix, "created_at", wanted["since"], wanted["until"]))
    return runs.filter(state=wanted["state"]) if wanted["state"] else runs


def _matcher(title: str, metadata: str) -> Callable[[Run], bool] | None:
    """Titles and metadata are sealed, so they are compared here and not in SQL."""
    key, is_pair, value = (part.strip().casefold() for part in metadata.partition("="))

    def matches(run: Run) -> bool:
        if title.casefold() not in run.title.casefold():
            return False
        pairs = ((name.casefold(), text.casefold()) for name, text in run.metadata.items())
        return not metadata or any(
            (name == key and value in text) if is_pair else (key in name or key in text) for name, text in pairs
        )

    return matches if title or metadata else None


def _pasted(access: Access, text: str) -> str | None:
    match = PASTED_ID.search(text)
    if match is None:
        return None
    pasted, kind = match[0], match[1]
    if kind == "run":
        return reverse("run", args=[pasted]) if visible_runs(access).filter(id=pasted).exists() else None
    if kind == "approval":
        return reverse("approval", args=[pasted]) if visible_approvals(access).filter(id=pasted).exists() else None
    kinds: dict[str, Any] = {"turn": Turn, "item": Item, "call": ToolCall, "artifact": Artifact}
    row = kinds[kind].objects.filter(visible_to(access, "run__"), id=pasted).first()
    if isinstance(row, ToolCall):
        return reverse("step", args=[row.run_id, row.item_id])
    return reverse("run", args=[row.run_id]) if row else None


def _checklist(access: Access) -> dict[str, Any]:
    project = access.projects(Role.ADMIN).first() or access.projects().first()
    if project is None:
        return {"project": None}
    tokens = ApiToken.objects.filter(user=access.user, revoked_at=None)
    return {
        "project": project,
        "is_admin": access.has(project.id, Role.ADMIN),
        "took_tour": Run.objects.filter(owner=access.user, is_tour=True).exists(),
        "endpoint": endpoint_for(project.id),
        "has_reviewer": people_with(Role.REVIEWER, project.id).exclude(id=access.user.id).exists(),
        "has_token": tokens.exclude(expires_at__lte=timezone.now()).exists(),
        "base_url": f"{settings.PUBLIC_URL}/v1",
    }
