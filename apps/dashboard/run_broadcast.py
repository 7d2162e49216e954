"""What a run's page is sent: the steps that have changed, and the regions around the transcript that have."""

import json
from collections.abc import Callable
from typing import NamedTuple

from django.template.loader import render_to_string

from apps.accounts.access import Access
from apps.core.hints import Hint
from apps.dashboard.broadcast import ACCESS_ENDED, Broadcast, Update, Viewer
from apps.dashboard.run_context import run_context
from apps.dashboard.steps import shown_items, steps_for
from apps.runs.models import CallStatus, Event, Run, ToolCall
from apps.runs.selectors import may_see
from apps.runs.step_queries import find_run

EVENTS_PER_MESSAGE = 1000
REGIONS = ("header", "banner", "facts")


class RunViewer(Viewer):
    last_event = 0  # the number of the last event that its page shows
    regions: tuple[str, ...] = ("",) * len(REGIONS)  # their HTML, as last sent


class RunBroadcast(Broadcast):
    """The one subject is a run. A viewer is sent every step that changed after its last event."""

    hint = Hint.NEW_EVENTS

    def read_updates(self, viewers: list[RunViewer]) -> dict[Viewer, Update]:
        run = find_run(self.subject_ids[0])
        if run is None:
            return dict.fromkeys(viewers, ACCESS_ENDED)
        renderer = _SharedRenderer(run)
        updates: dict[Viewer, Update] = {}
        for viewer in viewers:
            if not may_see(viewer.access, run):
                updates[viewer] = ACCESS_ENDED
            elif viewer.last_event < run.last_event:
                updates[viewer] = renderer.next_message(viewer)
            viewer.may_be_behind = viewer.last_event < run.last_event
        return updates


class _Rendering(NamedTuple):
    html: tuple[str, ...]
    is_personal: bool  # it holds a pending request or a preview's link, which differ from person to person


class _SharedRenderer:
    """Renders one round's messages. People with the same roles share each rendering that is not personal."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._html: dict[tuple[object, ...], tuple[str, ...]] = {}
        self._messages: dict[tuple[object, ...], str] = {}  # shared too, since one can be megabytes long

    def next_message(self, viewer: RunViewer) -> str:
        """Return the viewer's next message, and note on the viewer what it has then been sent."""
        access = viewer.access
        after = viewer.last_event
        last = min(self._run.last_event, after + EVENTS_PER_MESSAGE)
        steps = self._render_once(access, ("steps", after), lambda: self._render_steps(access, after, last))
        regions = self._render_once(access, ("regions",), lambda: self._render_regions(access))
        key = (last, steps, regions, viewer.regions)
        if key not in self._messages:
            changed = _changed_regions(viewer.regions, regions)
            self._messages[key] = json.dumps({"after": last, "regions": changed, "steps": steps})
        viewer.last_event = last
        viewer.regions = regions
        return self._messages[key]

    def _render_once(
        self, access: Access, part: tuple[object, ...], render: Callable[[], _Rendering]
    ) -> tuple[str, ...]:
        is_owner = self._run.owner_id == access.user.id
        shared_key = (*part, access.roles[self._run.project_id], is_owner)
        personal_key = (*part, access.user.id)
        for key in (shared_key, personal_key):
            if key in self._html:
                return self._html[key]
        rendering = render()
        key = personal_key if rendering.is_personal else shared_key
        self._html[key] = rendering.html
        return rendering.html

    def _render_steps(self, access: Access, after: int, last: int) -> _Rendering:
        run = self._run
        changed_ids = _changed_item_ids(run, after, last)
        items = list(shown_items(run).filter(id__in=changed_ids).order_by("position"))
        steps = steps_for(access, run, items)
        html = tuple(render_to_string("runs/step.html", {"run": run, "step": step}) for step in steps)
        has_pending_request = any(step.request and step.request.approval.is_pending for step in steps)
        return _Rendering(html, is_personal=has_pending_request)

    def _render_regions(self, access: Access) -> _Rendering:
        context = run_context(access, self._run)
        html = tuple(render_to_string(f"runs/{name}.html", context) for name in REGIONS)
        return _Rendering(html, is_personal=bool(context["previews"]))


def _changed_regions(before: tuple[str, ...], now: tuple[str, ...]) -> dict[str, str]:
    """Return the new HTML of each region that differs, by its element's id."""
    changed = {}
    for name, old_html, new_html in zip(REGIONS, before, now, strict=True):
        if new_html != old_html:
            changed[f"run-{name}"] = new_html
    return changed


def _changed_item_ids(run: Run, after: int, last: int) -> set[str]:
    events = Event.objects.filter(run=run, number__gt=after, number__lte=last)
    item_ids = set(events.values_list("item_id", flat=True))
    if "" in item_ids:  # an event of the whole run, such as a pause, changes how its running calls are shown
        item_ids.update(ToolCall.objects.filter(run=run, status=CallStatus.RUNNING).values_list("item_id", flat=True))
    return item_ids
