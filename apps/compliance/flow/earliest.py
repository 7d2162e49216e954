"""The earliest moment at which a run's agent can have had the data. Nothing that ended before it is drawn.

A prompt, a reply and a server's result each arrive at a known time. A file or a command's output shows only that the
data was there by then. It may have come at any time since the files were last saved without it.
"""

from collections.abc import Iterator
from datetime import datetime

from apps.compliance.flow.records import FILE_STORES, WRITES, RunRecords, Sighting, end_of
from apps.compliance.search.results import RowPart
from apps.core.ids import time_of
from apps.policy.actions import TOOL_KINDS, Action
from apps.runs.models import ToolCall, TurnStatus


def earliest(records: RunRecords) -> datetime | None:
    """Return None if the data is only where the agent can't read it, such as in the run's title or metadata."""
    sightings = [each for each in records.sightings if is_within_reach(records, each)]
    first_arrivals: dict[int | None, datetime] = {}
    for sighting in sightings:
        if arrived_at := arrival_of(records, sighting):
            first_arrivals[sighting.value] = min(arrived_at, first_arrivals.get(sighting.value, arrived_at))
    moments = list(first_arrivals.values())
    for sighting in sightings:
        if not arrival_of(records, sighting) and not _repeats(records, sighting, first_arrivals.get(sighting.value)):
            moments.append(_last_without(records, noticed_at(records, sighting)))
    return min(moments, default=None)


def is_within_reach(records: RunRecords, sighting: Sighting) -> bool:
    if sighting.row_id == records.run.id:
        return bool(sighting.found.parts)
    return sighting.store != "audit" and not sighting.row_id.startswith("hold_")


def arrival_of(records: RunRecords, sighting: Sighting) -> datetime | None:
    """Return when the data came into the place of this hit, if that is known."""
    row_id = sighting.row_id
    if row_id == records.run.id or sighting.store == "uploads":
        return records.run.created_at
    if row_id in records.items or row_id in records.decisions:
        return time_of(row_id)
    if call := records.calls.get(row_id):
        if sighting.is_in(RowPart.ARGUMENTS) or records.is_inherited(call):
            return time_of(row_id)
        if tool_action(call):
            return call.started_at
    return None


def noticed_at(records: RunRecords, sighting: Sighting) -> datetime:
    """Return the time of the row that the hit is in. A row that a fork has copied counts from the fork."""
    if sighting.store == "workspace":
        return records.traced_from
    if not sighting.row_id or sighting.store == "uploads":
        return records.run.created_at
    return max(time_of(sighting.row_id), records.run.created_at)


def tool_action(call: ToolCall) -> Action | None:
    """Return the action of a function's or an MCP server's call that was made. No other call has its action loaded."""
    if "sealed_action" in call.get_deferred_fields():
        return None
    return call.action if call.action and call.action.kind in TOOL_KINDS else None


def has_unsearched_files(records: RunRecords) -> bool:
    return bool(records.run.environment.mounted) or records.run.is_self_hosted


def _repeats(records: RunRecords, sighting: Sighting, arrived_at: datetime | None) -> bool:
    """Return whether an arrival accounts for the hit. None accounts for a file, which may be older than it."""
    if arrived_at is None or sighting.store in FILE_STORES:
        return False
    if sighting.row_id in records.calls and has_unsearched_files(records):
        return False
    return arrived_at <= noticed_at(records, sighting)


def _last_without(records: RunRecords, moment: datetime) -> datetime:
    """Return until when the saved files lacked what they had at the moment. An earlier hit goes further back."""
    run = records.run
    snapshots = records.snapshots.values()
    is_all_saved = run.has_snapshots and not run.is_expired and not any(snapshot.problem for snapshot in snapshots)
    if not is_all_saved or records.is_cut or records.has_unread_snapshots or has_unsearched_files(records):
        return run.created_at
    # A turn that completes without a snapshot has left the files as the one before has them.
    times = [turn.ended_at for turn in records.turns.values() if turn.status == TurnStatus.COMPLETED and turn.ended_at]
    times += [time_of(snapshot.id) for snapshot in snapshots]
    until = min(moment, records.traced_from)
    saved_at = max((time for time in times if run.created_at < time < until), default=None)
    if saved_at is None:
        return run.created_at
    if records.may_have_left_processes:
        return saved_at
    return min([moment, *_activity_after(records, saved_at)])


def _activity_after(records: RunRecords, moment: datetime) -> Iterator[datetime]:
    """Yield when each thing began that could bring data into the files after the moment."""
    for call in records.calls.values():
        if call.started_at and end_of(call) > moment:
            yield max(call.started_at, moment)
    for connection in records.connections.values():
        if connection.ended_at is None or connection.ended_at > moment:
            yield max(connection.created_at, moment)
    for entry in records.entries.values():
        if entry.action in WRITES and entry.time > moment:
            yield entry.time
