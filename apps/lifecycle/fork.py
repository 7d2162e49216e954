"""Forking: a new run goes on from the end of one of another run's turns. It takes copies, under its own key."""

from typing import TypeVar

from django.db import models, transaction

from apps.accounts.access import Access
from apps.budgets.limits import Persistence
from apps.core import disk
from apps.core.errors import Conflict, NotFound
from apps.core.ids import new_id
from apps.environments.manifest import NewEnvironment
from apps.lifecycle.start import start_run
from apps.policy.actions import ActionKind
from apps.policy.document import ApprovalPolicy, SandboxMode
from apps.runs.calls import SANDBOX_ENDED
from apps.runs.creation import NewRun
from apps.runs.models import (
    OUTPUT_KINDS,
    CallStatus,
    CodexHistory,
    EnvironmentState,
    Event,
    EventKind,
    Harness,
    Item,
    ItemKind,
    Metered,
    Occasion,
    Run,
    RunState,
    Snapshot,
    ToolCall,
    Turn,
    TurnStatus,
)
from apps.runs.selectors import boundary_of, get_run, require_owner
from apps.runs.snapshots import snapshots_of
from apps.runs.states import (
    EnvironmentMove,
    move_environment,
)
from apps.runs.writer import RunWriter, writing
from apps.sealing import blobs, keys
from apps.sealing.fields import Sealed

M = TypeVar("M", bound=models.Model)
FORKED = "This run is a fork of {run_id}. It has the conversation and the files up to here, and none of the processes."
MAY_LACK = "That turn did not complete, so what it wrote after {time:%Y-%m-%d %H:%M:%S} UTC may be missing."
OPERATOR_STATES = (RunState.STOPPING, RunState.STOPPED, RunState.PAUSED)
UNCOPIED_KINDS = (ItemKind.REQUEST, ItemKind.APPROVAL_NOTICE)


def fork_run(*, access: Access, run_id: str, turn_id: str) -> Run:
    source = get_run(access, run_id)
    require_owner(access, source)
    if source.can_start_again:
        raise Conflict(f"This run's setup failed, so it has no files to fork from. {source.start_again_advice}")
    if source.is_tour or source.has_direct_folder:
        raise Conflict("The tour, and a run that works directly in a folder of the server, can't be forked.")
    if source.harness == Harness.CLIENT:
        raise Conflict("This run's agent is in its owner's program, so Sandgate can't fork it.")
    if source.state in OPERATOR_STATES:
        raise Conflict(f"This run is {source.state}, so it can't be forked until an operator resumes it.")
    turn = Turn.objects.filter(run=source, id=turn_id).first() if turn_id.isidentifier() else None
    if turn is None:
        raise NotFound(f"There is no turn '{turn_id}'.")
    if (end := turn.items.filter(kind=ItemKind.TURN_END).first()) is None:
        raise Conflict("This turn hasn't ended yet.")
    snapshot = _snapshot_after(source, turn, end) if source.has_sandbox else None
    file_bytes = blobs.stored_bytes([snapshot.id, *snapshot.pack_ids]) if snapshot else 0
    disk.require_room(disk.bytes_needed_in_database(source.stored_output_bytes + file_bytes))
    with transaction.atomic():
        fork = start_run(access=access, project_id=source.project_id, new=settings_of(source))
        try:
            with writing(fork.id) as writer:
                _copy_transcript(writer, source, end.position)
                if snapshot:
                    _copy_files(writer, source, snapshot)
                writer.run.forked_from = source.id
                writer.add_note(_note(source, turn, snapshot))
                writer.audit("run.forked_from", actor=access.user, subject_id=source.id, turn_id=turn.id)
            with writing(source.id) as writer:
                writer.audit("run.forked", actor=access.user, subject_id=fork.id, turn_id=turn.id)
        except BaseException:
            keys.destroy(fork.id)
            raise
    return get_run(access, fork.id)


def _snapshot_after(source: Run, turn: Turn, end: Item) -> Snapshot | None:
    """Return the snapshot of the files as the turn left them, or None if nothing had touched them by then.

    A turn that didn't complete is saved only after its end.
    """
    if not source.has_snapshots or source.environment_state in (EnvironmentState.EXPIRED, EnvironmentState.FAILED):
        raise Conflict(
            "This run has no snapshots to fork from: its workspace is ephemeral, self-hosted, expired or failed."
        )
    until = end.position
    if turn.status != TurnStatus.COMPLETED:
        later = Item.objects.filter(run=source, position__gt=until, turn__isnull=False).order_by("position").first()
        if later is None and source.needs_snapshot:
            raise Conflict("This turn's files aren't saved yet. Try again in a moment.")
        until = later.position if later else source.last_event
    snapshot = snapshots_of(source.id).filter(position__lte=until).first()
    if snapshot and not snapshot.has_files:
        raise Conflict(snapshot.problem)
    return snapshot


def _note(source: Run, turn: Turn, snapshot: Snapshot | None) -> str:
    sentences = [FORKED.format(run_id=source.id), snapshot.problem if snapshot else ""]
    saved_at = snapshot.created_at if snapshot else source.created_at
    if source.has_sandbox and turn.status != TurnStatus.COMPLETED and turn.ended_at and saved_at < turn.ended_at:
        sentences.append(MAY_LACK.format(time=saved_at))
    return " ".join(filter(None, sentences))


def settings_of(source: Run) -> NewRun:
    boundary = boundary_of(source)
    approvals = ApprovalPolicy(source.approval_policy)
    return NewRun(
        agent=source.agent,
        environment=NewEnvironment.from_stored(source.environment) if source.has_sandbox else None,
        metadata=source.metadata,
        title=source.title,
        harness=Harness(source.harness),
        backend=source.backend,
        image=source.backend_options.get("image", "") if source.backend == "docker" else "",
        sandbox_mode=SandboxMode(boundary.mode),
        approval_policy=approvals if approvals.is_within(boundary.policy.approval_policy) else None,
        vault_ids=source.vault_ids,
        auto_review=source.auto_review and boundary.policy.auto_review != "off",
        spend_limit_cents=source.spend_limit_cents,
        expiry_minutes=source.expiry_minutes,
        container_size=source.size,
        persistence=Persistence(source.persistence),
    )


def _copy_transcript(writer: RunWriter, source: Run, until: int) -> None:
    """Copy the items up to the position `until`. They come after the events that the fork has already."""
    run = writer.run
    shift = writer.run.last_event
    items = list(Item.objects.filter(run=source, position__lte=until).exclude(kind__in=UNCOPIED_KINDS).order_by("id"))
    no_usage = {field.name: 0 for field in Metered._meta.fields}
    turns = {
        turn.id: _copy(turn, run, **no_usage)
        for turn in Turn.objects.filter(id__in={item.turn_id for item in items}).order_by("id")
    }
    copies = {}
    for item in items:
        turn_id = turns[item.turn_id].id if item.turn_id else None
        copies[item.id] = _copy(item, run, turn_id=turn_id, position=item.position + shift)
    Turn.objects.bulk_create(turns.values())
    Item.objects.bulk_create(copies.values(), batch_size=500)
    for history in CodexHistory.objects.filter(turn_id__in=turns).order_by("id").iterator():
        _copy(history, run, turn_id=turns[history.turn_id].id).save(force_insert=True)
    for call in ToolCall.objects.filter(run=source, item__position__lte=until).order_by("id").iterator():
        copy = _copy(call, run, item_id=copies[call.item_id].id, approval_id="", grant_id="", rate_rule="")
        if copy.is_open:
            copy.status = CallStatus.INTERRUPTED
            copy.note = SANDBOX_ENDED
        copy.save(force_insert=True)
        if copy.action and copy.action.kind is ActionKind.PLAN and copy.status == CallStatus.COMPLETED:
            run.plan_call_id = copy.id
        run.stored_output_bytes += copy.head_bytes + len(copy.tail)
    run.last_event = until + shift
    run.last_step = source.last_step
    run.has_unread_note = True
    run.model_memory = source.model_memory  # so that it too leaves out what was blocked
    output = Event.objects.filter(run=source, kind__in=OUTPUT_KINDS, item_id__in=list(copies))
    for event in output.order_by("number").iterator():
        item = copies[event.item_id]
        run.last_event += 1
        chunk = Event(run_id=run.id, number=run.last_event, kind=EventKind.LATE_OUTPUT, item_id=item.id)
        chunk.data = event.data
        chunk.save(force_insert=True)
    run.setup_from = run.last_event


def _copy_files(writer: RunWriter, source: Run, snapshot: Snapshot) -> None:
    run = writer.run
    pack_ids = [new_id("pack") for _ in snapshot.pack_ids]
    copy = _copy(snapshot, run, pack_ids=pack_ids, position=0, occasion=Occasion.FORK, added_bytes=0)
    for original, blob_id in zip((snapshot.id, *snapshot.pack_ids), (copy.id, *pack_ids), strict=True):
        copy.added_bytes += blobs.store(blob_id, blobs.read(original), key_id=run.id)
    writer.save(copy)
    move_environment(run, EnvironmentMove.COPY_SNAPSHOT)
    run.repositories = source.repositories
    run.hidden = source.hidden


def _copy(row: M, run: Run, **changes: object) -> M:
    """Return an unsaved copy of the row for `run`, with its sealed fields sealed anew."""
    kind = type(row)
    columns = {field.attname: getattr(row, field.attname) for field in kind._meta.concrete_fields if field.name != "id"}
    copy = kind(**columns | {"run_id": run.id} | changes)
    for name, attribute in vars(kind).items():
        if isinstance(attribute, Sealed) and columns[f"sealed_{name}"]:
            setattr(copy, name, getattr(row, name))
    return copy
