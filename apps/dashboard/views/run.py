"""Reading a run: its transcript, one step, its search and its downloads."""

from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render

from apps.core.errors import NotFound
from apps.core.text import decode
from apps.dashboard.ansi import html_lines, split_lines
from apps.dashboard.guard import PageRequest, page
from apps.dashboard.search import search_run
from apps.dashboard.steps import CALL_KINDS, run_context, shown_items, steps_for
from apps.exports.artifacts import artifact_response
from apps.exports.transcript import output_response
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
    return render(request, "runs/detail.html", run_context(request.access, run) | _steps(request, run))


@page("GET")
def earlier(request: PageRequest, run_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    return render(request, "runs/steps.html", {"run": run} | _steps(request, run, _number(request, "before")))


@page("GET")
def search(request: PageRequest, run_id: str) -> HttpResponse:
    run, words = open_run(request.access, run_id), request.GET.get("q", "").strip()
    hits, has_more = search_run(run, words) if words else ([], False)
    return render(request, "runs/hits.html", {"run": run, "words": words, "hits": hits, "has_more": has_more})


@page("GET")
def step(request: PageRequest, run_id: str, item_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    [shown] = steps_for(request.access, run, [_item(run, item_id)])
    lines = split_lines(decode(stored_output(shown.call))) if shown.call else []
    start = (max(_number(request, "line"), 1) - 1) // LINES_PER_PAGE * LINES_PER_PAGE
    end = min(start + LINES_PER_PAGE, len(lines))
    context = {
        "run": run,
        "step": shown,
        "is_whole": True,
        "numbered": list(enumerate(html_lines(lines[start:end]), start=start + 1)),
        "lines": {"before": start, "last": end, "total": len(lines)},
    }
    return render(request, "runs/step_page.html", context)


@page("GET")
def output(request: PageRequest, run_id: str, item_id: str) -> HttpResponse:
    run = open_run(request.access, run_id)
    item = _item(run, item_id)
    if item.kind not in CALL_KINDS:
        raise NotFound("This step has no output.")
    return output_response(access=request.access, run=run, call=item.call)


@page("GET")
def artifact(request: PageRequest, run_id: str, artifact_id: str) -> HttpResponseBase:
    run = open_run(request.access, run_id)
    return artifact_response(access=request.access, run=run, artifact=get_artifact(run, artifact_id))


def _steps(request: PageRequest, run: Run, before: int = 0) -> dict[str, Any]:
    items = shown_items(run).order_by("-position")
    latest = list((items.filter(position__lt=before) if before else items)[: STEPS_PER_PAGE + 1])
    shown = latest[:STEPS_PER_PAGE][::-1]
    return {"steps": steps_for(request.access, run, shown), "has_earlier": len(latest) > STEPS_PER_PAGE}


def _item(run: Run, item_id: str) -> Item:
    item = shown_items(run).filter(id=item_id).first()
    if item is None:
        raise NotFound(f"This run has no step '{item_id}'.")
    return item


def _number(request: PageRequest, name: str) -> int:
    text = request.GET.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else 0
