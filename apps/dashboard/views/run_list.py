import re
from collections.abc import Callable
from typing import Any

from django import forms
from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from apps.accounts.access import Access, people_with
from apps.accounts.models import ApiToken, Role, User
from apps.approvals.selectors import visible_approvals
from apps.core.ids import ID_BODY
from apps.core.paging import paginate
from apps.dashboard.forms import Form, same
from apps.dashboard.guard import PageRequest, go_to, page
from apps.llm.endpoints import endpoint_for
from apps.operations.alerts import with_stuck_reason
from apps.runs.models import Artifact, Item, Run, RunState, ToolCall, Turn
from apps.runs.selectors import visible_runs, visible_to

PAGE_SIZE = 50
SCAN_LIMIT = 5000
PASTED_ID = re.compile(rf"\b(run|turn|item|call|artifact|approval)_{ID_BODY}\b")
LOOKUPS = {
    "state": "state",
    "owner": "owner__username",
    "project": "project__slug",
    "since": "created_at__date__gte",
    "until": "created_at__date__lte",
}


class Filters(Form):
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
    owners = User.objects.filter(memberships__project_id__in=access.project_ids()).order_by("username").distinct()
    filters.offer("owner", [("", "Anyone"), *same(owners.values_list("username", flat=True))])
    filters.offer("project", [("", "All"), *same(access.projects().values_list("slug", flat=True))])
    runs = with_stuck_reason(visible_runs(access))
    context: dict[str, Any] = {"filters": filters}
    if not runs.exists():
        context["checklist"] = _checklist(access)
    elif filters.is_valid():
        context["page"] = paginate(
            _narrowed(runs, filters.cleaned_data),
            limit=PAGE_SIZE,
            after=request.GET.get("after"),
            newest_first=True,
            keep=_matcher(filters.cleaned_data["q"], filters.cleaned_data["metadata"]),
            scan_limit=SCAN_LIMIT,
        )
    return render(request, "runs/list.html", context)


@page("GET")
def start(request: PageRequest) -> HttpResponse:
    return render(request, "runs/start.html", {"checklist": _checklist(request.access)})


def _narrowed(runs: QuerySet[Run], wanted: dict[str, Any]) -> QuerySet[Run]:
    return runs.filter(**{lookup: wanted[name] for name, lookup in LOOKUPS.items() if wanted[name]})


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
    return {
        "project": project,
        "is_admin": access.has(project.id, Role.ADMIN),
        "took_tour": Run.objects.filter(owner=access.user, is_tour=True).exists(),
        "endpoint": endpoint_for(project.id),
        "has_reviewer": people_with(Role.REVIEWER, project.id).exclude(id=access.user.id).exists(),
        "has_token": ApiToken.objects.filter(user=access.user, revoked_at=None).exists(),
        "base_url": f"{settings.PUBLIC_URL}/v1",
    }
