"""Reading a run: its transcript, one step, its search and its downloads."""

from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render

from apps.core.errors import NotFound
from apps.core.text import decode
from apps.dashboard.ansi import html_lines, split_lines
from apps.dashboard.page_views import PageRequest, page
from apps.dashboard.query_values import whole_number
from apps.dashboard.run_context import run_context
from apps.dashboard.search import search_run
from apps.dashboard.steps import CALL_KINDS, shown_items, steps_for
from apps.exports.artifacts import artifact_response
from apps.exports.transcript import output_response
from apps.exports.workspace import may_browse
from apps.runs.models import Item, Run
from apps.runs.opening import open_run
from apps.runs.output import stored_output
from apps.runs.selectors import get_artifact

STEPS_PER_PAGE = 100
LINES_PER_PAGE = 5000


@page("GET")
def transcript(request: PageRequest, run_id: str) -> HttpResponse:
    # The run is read first, so its socket resumes from no later than the steps shown.
    run = open_run(request.access, run_id)
    return render(request, "runs/detail.html", run_context(request.access, run) | _steps_context(request, run))


@page("GET")
def earlier(request: PageRequest, run_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    before = whole_number(request.GET.get("before", ""))
    return render(request, "runs/steps.html", {"run": run} | _steps_context(request, run, before))


@page("GET")
def search(request: PageRequest, run_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    words = request.GET.get("q", "").strip()
    hits, has_more = search_run(run, words) if words else ([], False)
    return render(request, "runs/hits.html", {"run": run, "words": words, "hits": hits, "has_more": has_more})


@page("GET")
def step(request: PageRequest, run_id: str, item_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    [shown] = steps_for(request.access, run, [_get_item(run, item_id)])
    lines = split_lines(decode(stored_output(shown.call))) if shown.call else []
    wanted_line = whole_number(request.GET.get("line", "")) or 1
    pages_before = (wanted_line - 1) // LINES_PER_PAGE
    start = pages_before * LINES_PER_PAGE
    end = min(start + LINES_PER_PAGE, len(lines))
    context = {
        "run": run,
        "step": shown,
        "is_whole": True,
        "may_see_files": lambda: may_browse(request.access, run),  # asked only for a picture that the agent viewed
        "numbered": list(enumerate(html_lines(lines[start:end]), start=start + 1)),
        "lines": {"before": start, "last": end, "total": len(lines)},
    }
    return render(request, "runs/step_page.html", context)


@page("GET")
def output(request: PageRequest, run_id: str, item_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    item = _get_item(run, item_id)
    if item.kind not in CALL_KINDS:
        raise NotFound("This step has no output.")
    return output_response(access=request.access, run=run, call=item.call)


@page("GET")
def artifact(request: PageRequest, run_id: str, artifact_id: str) -> HttpResponseBase:
    run = open_run(request.access, run_id)
    return artifact_response(access=request.access, run=run, artifact=get_artifact(run, artifact_id))


def _steps_context(request: PageRequest, run: Run, before: int | None = None) -> dict[str, Any]:
    """Return the run's last page of steps, or the page before the position `before`."""
    items = shown_items(run).order_by("-position")
    if before:
        items = items.filter(position__lt=before)
    latest = list(items[: STEPS_PER_PAGE + 1])
    shown = list(reversed(latest[:STEPS_PER_PAGE]))
    return {"steps": steps_for(request.access, run, shown), "has_earlier": len(latest) > STEPS_PER_PAGE}


def _get_item(run: Run, item_id: str) -> Item:
    item = shown_items(run).filter(id=item_id).first()
    if item is None:
        raise NotFound(f"This run has no step '{item_id}'.")
    return item
