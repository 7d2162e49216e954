"""A run's Files and Changes tabs, which read its workspace."""

from pathlib import PurePosixPath
from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render

from apps.approvals.eligibility import why_cannot_decide
from apps.core.errors import Conflict, Forbidden, SandgateError
from apps.core.paths import is_within, relative_path
from apps.dashboard.highlighting import Highlighter
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.run_context import run_context
from apps.exports import workspace
from apps.exports.artifacts import review_states
from apps.lifecycle.ask_host.messages import Changes
from apps.policy.actions import ActionKind
from apps.runs.models import Run
from apps.runs.opening import open_run

SHOWN_PATCHES = 10


@page("GET")
def files(request: PageRequest, run_id: str) -> HttpResponse:
    """List the folder in `?path=`, and show the file in `?file=`."""
    access = request.access
    run = open_run(access, run_id)
    file = request.GET.get("file")
    folder_of_file = PurePosixPath(file or ".").parent
    path = PurePosixPath(request.GET.get("path") or folder_of_file)
    context: dict[str, Any] = {
        "file": file,
        "trail": [*reversed(path.parents), path],
        "up": path.parent if path.name else None,
    }
    try:
        context["listing"] = workspace.list_folder(access=access, run=run, path=str(path))
        if file:
            preview = workspace.preview_file(access=access, run=run, path=file)
            context["preview"] = preview
            context["lines"] = Highlighter().file(file, preview.text) if preview.text else []
    except SandgateError as error:
        context["problem"] = error
    return _render_tab(request, "runs/files.html", run, context)


@page("GET")
def file(request: PageRequest, run_id: str) -> HttpResponseBase:
    run = open_run(request.access, run_id)
    return workspace.file_response(access=request.access, run=run, path=request.GET.get("path", ""))


@page("GET")
def changes(request: PageRequest, run_id: str) -> HttpResponse:
    access = request.access
    run = open_run(access, run_id)
    submitted = list(workspace.submitted_patches(run)[:SHOWN_PATCHES])
    reviews = review_states(run, submitted)
    roots = {relative_path(entry.path) for entry in run.environment.entries} | set(run.repositories)
    roots.update(relative_path(folder) for folder in run.environment.top_folders)
    context: dict[str, Any] = {
        "submitted": [(each, reviews[each.id]) for each in submitted],
        "can_review": not why_cannot_decide(access, run, ActionKind.EXPORT),
    }
    try:
        found = workspace.list_changes(access=access, run=run)
        highlighter = Highlighter()
        context["changes"] = [(each, list(highlighter.diff(each.diff))) for each in found.changes]
        context["has_more"] = found.has_more
        context["counts"] = found.counts.items()
        roots = {root for root in roots if any(is_within(each.path, root) for each in found.changes)}
        context |= _top_folder_context(run, found)
    except SandgateError as error:
        context["problem"] = error
    context["roots"] = sorted(roots - {".", context.get("patch_root")})
    return _render_tab(request, "runs/changes.html", run, context)


@page("GET", "POST")
def patch(request: PageRequest, run_id: str) -> HttpResponseBase:
    access = request.access
    run = open_run(access, run_id)
    if request.method == "POST":
        approval = workspace.submit_changes(access=access, run=run, root=request.POST.get("root", ""))
        return redirect("approval", approval.id)
    return workspace.patch_response(access=access, run=run, root=request.GET.get("root", ""))


def _top_folder_context(run: Run, found: Changes) -> dict[str, str]:
    """A forge's archive has the repository in a top folder, which a clone lacks. So the patch's paths start inside that
    folder, unless this would leave a change out.
    """
    environment = run.environment
    if len(environment.entries) != 1 or not environment.top_folders:
        return {}
    folder = relative_path(environment.top_folders[0])
    are_inside = [is_within(each.path, folder) for each in found.changes]
    if not any(are_inside):
        return {}
    return {"patch_root": folder} if all(are_inside) and not found.has_more else {"top_folder": folder}


def _render_tab(request: PageRequest, template: str, run: Run, context: dict[str, Any]) -> HttpResponse:
    """Render a tab. The person may see the page even if the workspace is closed to them, or isn't there yet."""
    problem = context.get("problem")
    status = 200
    if problem is not None and not isinstance(problem, Conflict | Forbidden):
        status = problem.status
    return render(request, template, run_context(request.access, run) | context, status=status)
