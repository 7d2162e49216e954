"""When the data went from a run to a host, a forge, an MCP server, a program or another machine."""

from collections.abc import Iterator
from datetime import datetime

from apps.backends import catalog
from apps.compliance.flow.earliest import tool_action
from apps.compliance.flow.records import FILE_STORES, RunRecords, end_of
from apps.compliance.flow.shapes import Passage, Place, PlaceKind
from apps.compliance.search.results import RowPart
from apps.core.host_names import Destination
from apps.core.text import shorten
from apps.egress.models import Connection, RequestRecord
from apps.policy.actions import Action, ActionKind
from apps.pull_requests.models import Arrival
from apps.runs.models import CallStatus, Harness, Run

REGISTRIES = Place(PlaceKind.REGISTRY, "The package registries")
MAX_ACTION_CHARS = 200


def to_network(records: RunRecords, since: datetime) -> Iterator[Passage]:
    yield from _connections(records, since)
    yield from _requests(records, since)
    yield from _pull_requests(records, since)
    yield from _tools(records, since)
    yield from _driving_program(records, since)
    yield from _machines(records, since)


def host_place(connection: Connection) -> Place:
    details = connection.details
    if details.is_registry and not details.is_writable_registry:
        return REGISTRIES
    return Place(PlaceKind.HOST, details.host)


def program_place(run: Run) -> Place:
    return Place(PlaceKind.PROGRAM, f"The program of {run.owner.username}")


def tool_place(run: Run, action: Action) -> Place:
    return _server_place(run, action.server or "") if action.kind is ActionKind.MCP else program_place(run)


def _server_place(run: Run, label: str) -> Place:
    host = next((server.host for server in run.agent.servers if server.label == label), None)
    return Place(PlaceKind.MCP_SERVER, f"{label} at {host}" if host else f"{label}, in the sandbox")


def _connections(records: RunRecords, since: datetime) -> Iterator[Passage]:
    run = records.run
    environment = run.environment
    only_clones = not environment.setup_commands and not any(environment.packages.model_dump().values())
    for connection in records.connections.values():
        moment = connection.created_at
        if records.holds(connection.id, RowPart.SENT):
            host = Place(PlaceKind.HOST, connection.details.host)
            yield records.went_out(host, "It was in the name of the host that was called.", moment, is_seen=True)
        elif (connection.ended_at and connection.ended_at < since) or (connection.in_setup and only_clones):
            continue
        elif not connection.details.server:
            what = "A connection was open while the data was in the run. Sandgate doesn't keep all that one carries."
            yield records.went_out(host_place(connection), what, max(moment, since), is_seen=False)
        elif records.holds(run.id, RowPart.AGENT):  # beside the calls, a server gets only its own settings
            server = _server_place(run, connection.details.server)
            yield records.went_out(server, "The server was sent its own settings.", moment, is_seen=False)


def _requests(records: RunRecords, since: datetime) -> Iterator[Passage]:
    """Yield the pushes, and the requests that are known to have had the data. Their connections cover the others."""
    for request in records.requests.values():
        is_seen = records.holds(request.id, RowPart.SENT) or records.approval_holds(request.approval_id, RowPart.SENT)
        if not is_seen and (not request.is_git or request.is_read):
            continue
        action = request.action
        sent_at = _sent_at(records, request)
        words = shorten(action.summary, MAX_ACTION_CHARS)
        if action.kind is not ActionKind.PUSH:
            if is_seen:
                host = Place(PlaceKind.HOST, action.destination.host)
                yield records.went_out(host, f"It was in the request {words}.", sent_at, is_seen=True)
        elif is_seen or request.created_at >= since:
            what = f"It was in the {words}." if is_seen else f"The {words} was made after the data was in the run."
            yield records.went_out(Place(PlaceKind.FORGE, action.destination.host), what, sent_at, is_seen=is_seen)


def _sent_at(records: RunRecords, request: RequestRecord) -> datetime:
    approval = records.approvals.get(request.approval_id)
    if approval and approval.closed_at:
        return max(approval.closed_at, request.created_at)
    return request.created_at


def _pull_requests(records: RunRecords, since: datetime) -> Iterator[Passage]:
    entries = records.entries.values()
    pushed_at = {entry.subject_id: entry.time for entry in entries if entry.action == "pull_request.pushing"}
    for request in records.pull_requests.values():
        is_held = records.holds(request.id, RowPart.SENT) or records.approval_holds(request.approval_id, RowPart.SENT)
        if not is_held and request.created_at < since:  # its commit was made when it was asked for
            continue
        repository = request.action.repository or ""
        name = f"pull request #{request.number}" if request.number else f"the branch {request.action.head}"
        is_seen = is_held and request.arrival != Arrival.UNKNOWN
        if is_seen:
            what = f"It was in {name} of {repository}."
        elif is_held:
            what = f"It was in {name} of {repository}, whose push may not have arrived."
        else:
            what = f"A commit for {name} of {repository} was made after the data was in the run."
        forge = Place(PlaceKind.FORGE, Destination.of_url(repository).host)
        yield records.went_out(forge, what, pushed_at.get(request.id, request.created_at), is_seen=is_seen)


def _tools(records: RunRecords, since: datetime) -> Iterator[Passage]:
    for call in records.calls.values():
        action = tool_action(call)
        if action is None or call.started_at is None or records.is_inherited(call):
            continue
        place = tool_place(records.run, action)
        if records.holds(call.id, RowPart.ARGUMENTS):
            has_arrived = call.status == CallStatus.COMPLETED  # one that failed or waits may have reached nobody
            what = f"It was in a call of {action.name}{'' if has_arrived else ', which may not have arrived'}."
            yield records.went_out(place, what, call.started_at, is_seen=has_arrived)
        elif call.created_at > since:
            what = f"{action.name} was called after the data was in the run."
            yield records.went_out(place, what, call.started_at, is_seen=False)


def _driving_program(records: RunRecords, since: datetime) -> Iterator[Passage]:
    run = records.run
    if run.harness != Harness.CLIENT:
        return
    for call in records.calls.values():
        if records.holds(call.id, RowPart.RESULT):
            what = "It was in a result that the program was given."
            yield records.went_out(program_place(run), what, call.started_at or call.created_at, is_seen=True)
        elif end_of(call) >= since:
            what = "The program was given a result after the data was in the run."
            yield records.went_out(program_place(run), what, max(call.created_at, since), is_seen=False)
    provider = Place(PlaceKind.MODEL_PROVIDER, f"unknown to Sandgate (the program of {run.owner.username} chose it)")
    yield records.went_out(
        provider, "The program asks its model itself, out of Sandgate's sight.", since, is_seen=False
    )


def _machines(records: RunRecords, since: datetime) -> Iterator[Passage]:
    """Yield the places outside Sandgate where the run's own commands ran, or could write."""
    run = records.run
    if not run.has_sandbox:
        return
    is_in_files = any(sighting.store in FILE_STORES for sighting in records.sightings)
    has_run_since = any(call.started_at and end_of(call) >= since for call in records.calls.values())
    is_in_setup = records.holds(run.id, RowPart.ENVIRONMENT) or any(
        sighting.store == "uploads" for sighting in records.sightings
    )
    if not (is_in_files or has_run_since or is_in_setup):
        return
    for source in run.environment.direct_sources if has_run_since else []:
        what = "The run's commands could write to this folder, which no trace searches."
        yield records.went_out(Place(PlaceKind.FOLDER, source), what, since, is_seen=False)
    kind = catalog.KINDS.get(run.backend)
    if run.is_self_hosted:
        machine = Place(PlaceKind.MACHINE, f"The executor of {run.owner.username}")
    elif kind and kind.place is catalog.Place.PROVIDER:
        machine = Place(PlaceKind.MACHINE, kind.label)
    else:
        return
    what = "The run's commands ran there."
    if is_in_files:
        what = "It was in the run's files, which were there."
    elif is_in_setup:
        what = "It was in the files or settings that the run was to be set up with there."
    yield records.went_out(machine, what, since, is_seen=is_in_files)
