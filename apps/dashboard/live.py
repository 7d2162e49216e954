"""What the pages' sockets send. It is rendered state, not changes, so a repeat is harmless and a gap impossible."""

import json
from collections.abc import Callable
from typing import Any

from django.template.loader import render_to_string

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals.selectors import count_awaiting
from apps.core.hints import Hint
from apps.dashboard.audiences import ACCESS_ENDED, Audience, Outcome, Viewer
from apps.dashboard.steps import run_context, shown_items, steps_for
from apps.dashboard.stop_banner import stop_banner_for
from apps.operations.alerts import count_unacknowledged
from apps.runs.models import CallStatus, Event, Run, ToolCall
from apps.runs.selectors import may_see
from apps.runs.step_queries import find_run

EVENT_BATCH = 1000
RUN_REGIONS = ("header", "banner", "facts")
Rendered = tuple[tuple[str, ...], bool]  # the HTML, and whether it is for that person alone


class CountsViewer(Viewer):
    counts = ""


class ProjectsAudience(Audience):
    """Sends a page its counts and the banner of Stop everything, and says that its list may have changed."""

    hint = Hint.PROJECT_CHANGED
    pause_seconds = 0.3

    def read(self, viewers: list[CountsViewer]) -> dict[Viewer, Outcome]:
        by_person = {viewer.access.user.id: viewer.access for viewer in viewers}
        counts = {user_id: _counts(access) for user_id, access in by_person.items()}
        outcomes: dict[Viewer, Outcome] = {}
        for viewer in viewers:
            before, viewer.counts = viewer.counts, counts[viewer.access.user.id]
            if viewer.may_be_behind or viewer.counts != before:
                outcomes[viewer], viewer.may_be_behind = viewer.counts, False
        return outcomes


def _counts(access: Access) -> str:
    counts: dict[str, int | str] = {"pending": count_awaiting(access)}
    if access.project_ids(Role.OPERATOR):
        counts["alerts"] = count_unacknowledged(access)
    if banner := stop_banner_for(access):
        counts["stop_banner"] = render_to_string("operations/stop_banner.html", {"banner": banner})
    return json.dumps(counts)


class RunViewer(Viewer):
    after = 0
    regions: tuple[str, ...] = ("",) * len(RUN_REGIONS)


class RunAudience(Audience):
    """Sends every step that changed after a viewer's last event."""

    hint = Hint.NEW_EVENTS

    def read(self, viewers: list[RunViewer]) -> dict[Viewer, Outcome]:
        outcomes: dict[Viewer, Outcome] = {}
        if (run := find_run(self.subject_ids[0])) is None:
            return dict.fromkeys(viewers, ACCESS_ENDED)
        renderings = _Renderings(run)
        for viewer in viewers:
            if not may_see(viewer.access, run):
                outcomes[viewer] = ACCESS_ENDED
            elif viewer.after < run.last_event:
                outcomes[viewer] = renderings.message_for(viewer)
            viewer.may_be_behind = viewer.after < run.last_event
        return outcomes


def _changed_item_ids(run: Run, after: int, last: int) -> set[str]:
    events = Event.objects.filter(run=run, number__gt=after, number__lte=last)
    item_ids = set(events.values_list("item_id", flat=True))
    if "" in item_ids:  # an event of the whole run, such as a pause, changes how its running calls are shown
        item_ids.update(ToolCall.objects.filter(run=run, status=CallStatus.RUNNING).values_list("item_id", flat=True))
    return item_ids


class _Renderings:
    """People with the same roles share each, unless it holds a pending request or a preview's link."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._kept: dict[tuple[object, ...], Any] = {}

    def message_for(self, viewer: RunViewer) -> str:
        run, access, after = self._run, viewer.access, viewer.after
        last = min(run.last_event, after + EVENT_BATCH)
        steps = self._shared(access, ("steps", after), lambda: self._steps(access, after, last))
        regions = self._shared(access, ("regions",), lambda: self._regions(access))
        if (key := (last, steps, regions, viewer.regions)) not in self._kept:
            pairs = zip(RUN_REGIONS, regions, viewer.regions, strict=True)
            changed = {f"run-{name}": html for name, html, before in pairs if html != before}
            self._kept[key] = json.dumps({"after": last, "regions": changed, "steps": steps})
        viewer.after, viewer.regions = last, regions
        return self._kept[key]

    def _shared(self, access: Access, what: tuple[object, ...], render: Callable[[], Rendered]) -> tuple[str, ...]:
        alike = (*what, access.roles[self._run.project_id], self._run.owner_id == access.user.id)
        if (html := self._kept.get(alike, self._kept.get((*what, access.user.id)))) is None:
            html, is_personal = render()
            self._kept[(*what, access.user.id) if is_personal else alike] = html
        return html

    def _steps(self, access: Access, after: int, last: int) -> Rendered:
        run = self._run
        changed = _changed_item_ids(run, after, last)
        steps = steps_for(access, run, list(shown_items(run).filter(id__in=changed).order_by("position")))
        html = tuple(render_to_string("runs/step.html", {"run": run, "step": step}) for step in steps)
        return html, any(step.request and step.request.approval.is_pending for step in steps)

    def _regions(self, access: Access) -> Rendered:
        context = run_context(access, self._run)
        return tuple(render_to_string(f"runs/{name}.html", context) for name in RUN_REGIONS), bool(context["previews"])
