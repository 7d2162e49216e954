"""A run's Network, Files and Changes tabs."""

from pathlib import PurePosixPath
from typing import Any

from django.db.models import Count, Sum
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render

from apps.approvals.deciders import refusal
from apps.core.errors import Conflict, Forbidden, SandgateError
from apps.core.paging import paginate
from apps.core.paths import is_within, relative_path
from apps.dashboard.guard import PageRequest, page
from apps.dashboard.highlighting import Highlighter
from apps.dashboard.steps import run_context
from apps.egress.models import Connection, Outcome
from apps.exports import workspace
from apps.exports.artifacts import review_states
from apps.runs.models import Run
from apps.runs.opening import open_run

PAGE_SIZE = 100


@page("GET")
def network(request: PageRequest, run_id: str) -> HttpResponse:
    run, verdict = open_run(request.access, run_id), request.GET.get("verdict", "")
    rows = Connection.objects.filter(run=run)
    counts = dict(rows.values_list("verdict").annotate(Count("id")))
    found = paginate(
        rows.filter(verdict=verdict) if verdict else rows,
        limit=PAGE_SIZE,
        after=request.GET.get("after"),
        newest_first=True,
    )
    context = {
        "page": found,
        "verdict": verdict,
        "counts": [(each, counts[each]) for each in Outcome.values if each in counts],
        "totals": rows.aggregate(count=Count("id"), sent=Sum("sent_bytes"), received=Sum("received_bytes")),
    }
    return render(request, "runs/network.html", run_context(request.access, run) | context)


@page("GET")
def files(request: PageRequest, run_id: str) -> HttpResponse:
    """`?path=` is a folder to list, and `?file=` a file to show."""
    access, run = request.access, open_run(request.access, run_id)
    file = request.GET.get("file")
    path = PurePosixPath(request.GET.get("path") or PurePosixPath(file or ".").parent)
    context: dict[str, Any] = {
        "file": file,
        "trail": [*reversed(path.parents), path],
        "up": path.parent if path.name else None,
    }
    try:
        context["listing"] = workspace.folder(access=access, run=run, path=str(path))
        if file:
            context["preview"] = preview = workspace.preview(access=access, run=run, path=file)
            context["lines"] = Highlighter().file(file, preview.text) if preview.text else []
    except SandgateError as error:
        context["problem"] = error
    return _tab(request, "runs/files.html", run, context)


@page("GET")
def file(request: PageRequest, run_id: str) -> HttpResponseBase:
    run = open_run(request.access, run_id)
    return workspace.file_response(access=request.access, run=run, path=request.GET.get("path", ""))


@page("GET")
def changes(request: PageRequest, run_id: str) -> HttpResponse:
    access, run = request.access, open_run(request.access, run_id)
    submitted = list(workspace.submitted_patches(run)[:10])
    reviews = review_states(run, submitted)
    roots = {relative_path(entry.path) for entry in run.environment.entries} | set(run.repositories)
    context: dict[str, Any] = {
        "submitted": [(each, reviews[each.id]) for each in submitted],
        "can_review": not refusal(access, run),
    }
    try:
        found, highlighter = workspace.changes(access=access, run=run), Highlighter()
        context |= {
            "changes": [(each, list(highlighter.diff(each.diff))) for each in found.changes],
            "has_more": found.has_more,
            "counts": found.counts.items(),
        }
        roots = {root for root in roots if any(is_within(each.path, root) for each in found.changes)}
    except SandgateError as error:
        context["problem"] = error
    return _tab(request, "runs/changes.html", run, context | {"roots": sorted(roots - {"."})})


@page("GET", "POST")
def patch(request: PageRequest, run_id: str) -> HttpResponseBase:
    access, run = request.access, open_run(request.access, run_id)
    if request.method == "POST":
        return redirect(
            "approval", workspace.submit_changes(access=access, run=run, root=request.POST.get("root", "")).id
        )
    return workspace.patch_response(access=access, run=run, root=request.GET.get("root", ""))


def _tab(request: PageRequest, template: str, run: Run, context: dict[str, Any]) -> HttpResponse:
    """The page itself is this person's to see, even when the workspace isn't, or isn't there yet."""
    problem = context.get("problem")
    status = 200 if problem is None or isinstance(problem, Conflict | Forbidden) else problem.status
    return render(request, template, run_context(request.access, run) | context, status=status)
