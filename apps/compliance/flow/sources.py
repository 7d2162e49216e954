"""Where the data came into a run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePosixPath

from apps.compliance.flow.earliest import arrival_of, is_within_reach, noticed_at, tool_action
from apps.compliance.flow.records import FILE_STORES, RunRecords, Sighting, end_of
from apps.compliance.flow.shapes import KIND_WORDS, Passage, Place, PlaceKind
from apps.compliance.flow.to_models import REPLY_KINDS, providers_during
from apps.compliance.flow.to_network import host_place, program_place, tool_place
from apps.compliance.search.results import RowPart
from apps.compliance.stores.files import input_files
from apps.runs.models import Harness, ItemKind, Occasion, ToolCall


@dataclass(frozen=True)
class Origins:
    """What the trace knows of the things that runs start from."""

    titles: dict[str, str]  # of runs, uploads, templates and saved agents, by id
    sightings: dict[str, list[Sighting]]  # in templates and saved agents, by id

    def has(self, holder_id: str | None, sighting: Sighting) -> bool:
        """Return whether the template or the saved agent has the same value, in the same file if it is in one."""
        others = self.sightings.get(holder_id or "", [])
        return any((each.value, each.found.path) == (sighting.value, sighting.found.path) for each in others)


def sources_of(records: RunRecords, origins: Origins, since: datetime | None) -> Iterator[Passage]:
    by_value: dict[int | None, list[Sighting]] = defaultdict(list)
    for sighting in records.sightings:
        by_value[sighting.value].append(sighting)
    for sightings in by_value.values():
        known = [passage for each in sightings for passage in _known_sources(records, origins, each)]
        yield from known
        reachable = [each for each in sightings if is_within_reach(records, each)]
        if not reachable:
            yield from _as_a_label(records, sightings)
            continue
        for sighting in reachable:
            if sighting.row_id in records.calls and not arrival_of(records, sighting):
                yield from _read_by(records, records.calls[sighting.row_id])
        first = min(reachable, key=lambda each: noticed_at(records, each))
        if not any(_known_sources(records, origins, first)) and not _is_after_any(records, first, known):
            yield from _unexplained(records, first, since or records.run.created_at)


def _is_after_any(records: RunRecords, sighting: Sighting, passages: list[Passage]) -> bool:
    return any(passage.first_at <= noticed_at(records, sighting) for passage in passages)


def _as_a_label(records: RunRecords, sightings: list[Sighting]) -> Iterator[Passage]:
    if any(each.row_id == records.run.id for each in sightings):
        what = "It is in the run's title or metadata, which the agent doesn't get."
        yield records.came_in(_owner(records), what, records.run.created_at, is_seen=True)


def _known_sources(records: RunRecords, origins: Origins, sighting: Sighting) -> Iterator[Passage]:
    run = records.run
    row_id = sighting.row_id
    if run.forked_from and _is_copied_by_fork(records, sighting):
        source = Place(PlaceKind.RUN, origins.titles.get(run.forked_from, "A run that has been erased"))
        yield records.came_in(source, "The fork took a copy of it.", run.created_at, is_seen=True)
    elif row_id == run.id:
        yield from _from_settings(records, origins, sighting)
    elif sighting.store == "uploads":
        yield from _from_input_file(records, origins, sighting)
    elif sighting.store in FILE_STORES:
        yield from _from_clone(records, sighting)
        yield from _from_written_file(records, sighting)
    elif (item := records.items.get(row_id)) and item.kind == ItemKind.USER:
        yield records.came_in(_owner(records), "It was in a prompt.", item.created_at, is_seen=True)
    elif decision := records.decisions.get(row_id):
        reviewer = Place(PlaceKind.PERSON, decision.reviewer.username)
        yield records.came_in(reviewer, "It was in a reviewer's reason.", decision.created_at, is_seen=True)
    elif (call := records.calls.get(row_id)) and sighting.is_in(RowPart.RESULT) and (action := tool_action(call)):
        what = f"It was in the result of {action.name}."
        yield records.came_in(tool_place(run, action), what, call.started_at or call.created_at, is_seen=True)


def _is_copied_by_fork(records: RunRecords, sighting: Sighting) -> bool:
    row_id = sighting.row_id
    if row_id == records.run.id or sighting.store == "uploads":
        return is_within_reach(records, sighting)
    row = records.items.get(row_id) or records.calls.get(row_id) or records.snapshots.get(row_id)
    return row is not None and records.is_inherited(row)


def _from_settings(records: RunRecords, origins: Origins, sighting: Sighting) -> Iterator[Passage]:
    run = records.run
    choices = (
        (RowPart.AGENT, PlaceKind.SAVED_AGENT, run.saved_agent_id, "the agent's name, instructions or tools"),
        (RowPart.ENVIRONMENT, PlaceKind.TEMPLATE, run.environment.template_id or "", "the run's settings"),
    )
    for part, kind, origin_id, words in choices:
        if not sighting.is_in(part):
            continue
        what = f"It was in {words}."
        is_from_origin = origins.has(origin_id, sighting)
        if origin_id:
            origin = Place(kind, origins.titles.get(origin_id, f"A deleted {KIND_WORDS[kind][0].lower()}"))
            yield records.came_in(origin, what, run.created_at, is_seen=is_from_origin)
        if not is_from_origin:  # the origin may have been changed since, so neither is certain
            yield records.came_in(_owner(records), what, run.created_at, is_seen=not origin_id)


def _from_input_file(records: RunRecords, origins: Origins, sighting: Sighting) -> Iterator[Passage]:
    run = records.run
    template_id = run.environment.template_id or ""
    for file in input_files(run.environment):
        if file.id != sighting.row_id:
            continue
        what = f"The run started with it, in {file.path}."
        template = Place(PlaceKind.TEMPLATE, origins.titles.get(template_id, "A deleted template"))
        if origins.has(template_id, sighting):
            yield records.came_in(template, what, run.created_at, is_seen=True)
        elif origins.has(run.saved_agent_id, sighting):
            agent = Place(PlaceKind.SAVED_AGENT, origins.titles.get(run.saved_agent_id, "A deleted saved agent"))
            yield records.came_in(agent, what, run.created_at, is_seen=True)
        elif file.file_id:
            upload = Place(PlaceKind.UPLOAD, origins.titles.get(file.file_id, "A deleted upload"))
            yield records.came_in(upload, what, run.created_at, is_seen=True)
        else:
            yield records.came_in(_owner(records), what, run.created_at, is_seen=not template_id)
            if template_id:
                yield records.came_in(template, what, run.created_at, is_seen=False)


def _from_clone(records: RunRecords, sighting: Sighting) -> Iterator[Passage]:
    """A file that a clone's folder had after setup came with the clone, unless setup had something else to add."""
    snapshot = records.snapshots.get(sighting.row_id)
    if snapshot is None or snapshot.occasion != Occasion.SETUP:
        return
    environment = records.run.environment
    path = PurePosixPath(sighting.found.path)
    if any(path.is_relative_to(file.path) for file in input_files(environment)):
        return
    around = [(folder, place) for folder, place in _clones(records) if path.is_relative_to(folder)]
    if around:
        _, innermost = max(around)
        what = "It was in the files that setup copied."
        yield records.came_in(innermost, what, records.run.created_at, is_seen=not environment.setup_commands)


def _from_written_file(records: RunRecords, sighting: Sighting) -> Iterator[Passage]:
    moment = noticed_at(records, sighting)
    for entry in records.entries.values():
        is_earlier_write = entry.action == "file.written" and entry.time <= moment
        if is_earlier_write and (entry.details or {}).get("path") == sighting.found.path:
            writer = Place(PlaceKind.PERSON, entry.actor_name)
            is_seen = records.is_unchanged_between(entry.time, moment)
            yield records.came_in(writer, f"They wrote the file {sighting.found.path}.", entry.time, is_seen=is_seen)


def _read_by(records: RunRecords, call: ToolCall) -> Iterator[Passage]:
    """Yield what a command that printed the data could read, and that no trace searches."""
    if call.started_at is None:
        return
    yield from _hosts_during(records, call.started_at, end_of(call))
    yield from _unsearched_files(records)


def _unexplained(records: RunRecords, first: Sighting, since: datetime) -> Iterator[Passage]:
    """Yield where the data first shows, and all that can have brought it there."""
    moment = noticed_at(records, first)
    item = records.items.get(first.row_id)
    call = records.calls.get(first.row_id)
    if call and first.is_in(RowPart.ARGUMENTS):
        item = records.items.get(call.item_id)
    if item and item.kind in REPLY_KINDS:
        moment = item.created_at
        if records.run.harness == Harness.CLIENT:
            yield records.came_in(program_place(records.run), "The program sent it.", moment, is_seen=True)
            return
        if providers := providers_during(records, moment, moment):
            for provider in providers:
                what = "It first shows in the model's reply."
                yield records.came_in(provider, what, moment, is_seen=len(providers) == 1)
            return

    if call:
        command = Place(PlaceKind.COMMAND, "A command's output")
        yield records.came_in(command, "It first shows in what a command printed.", moment, is_seen=True)
        moment = end_of(call)
    candidates = [*_hosts_during(records, since, moment), *_unsearched_files(records)]
    if since == records.run.created_at:
        for _, clone in _clones(records):
            candidates.append(records.came_in(clone, "Setup copied its files.", since, is_seen=False))
    for entry in records.entries.values():
        if entry.action == "file.written" and since <= entry.time <= moment:
            writer = Place(PlaceKind.PERSON, entry.actor_name)
            candidates.append(records.came_in(writer, "They wrote a file.", entry.time, is_seen=False))
    yield from candidates
    if not call and not candidates:
        unknown = Place(PlaceKind.UNKNOWN, "No record shows its source")
        yield records.came_in(unknown, "It can have been in the run from this time on.", since, is_seen=False)


def _hosts_during(records: RunRecords, start: datetime, end: datetime) -> Iterator[Passage]:
    for connection in records.connections.values():
        if connection.created_at > end or (connection.ended_at and connection.ended_at < start):
            continue
        is_cloning = connection.in_setup and not records.run.environment.setup_commands
        if not is_cloning and not connection.details.server:
            what = "The run had a connection to it before the data showed."
            yield records.came_in(host_place(connection), what, connection.created_at, is_seen=False)


def _unsearched_files(records: RunRecords) -> Iterator[Passage]:
    run = records.run
    for folder in run.environment.mounted:
        what = "The run could read this folder, which no trace searches."
        yield records.came_in(Place(PlaceKind.FOLDER, folder.source), what, run.created_at, is_seen=False)
    if run.is_self_hosted:
        machine = Place(PlaceKind.MACHINE, f"The executor of {run.owner.username}")
        yield records.came_in(machine, "The run could read files there.", run.created_at, is_seen=False)


def _clones(records: RunRecords) -> list[tuple[str, Place]]:
    """Return each repository and folder that setup copied, with its path in the workspace."""
    environment = records.run.environment
    clones = [(each.path, Place(PlaceKind.REPOSITORY, each.url)) for each in environment.repositories]
    clones += [
        (each.path, Place(PlaceKind.FOLDER, each.source)) for each in environment.folders if each.mode == "clone"
    ]
    return clones


def _owner(records: RunRecords) -> Place:
    """Only a run's owner can give it settings and prompts."""
    return Place(PlaceKind.PERSON, records.run.owner.username)
