"""Beginning an erasure. One transaction stops the runs, hides them, and notes the copies that will be left."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.db import connection, transaction
from django.db.models import Q
from django.utils import timezone

from apps.accounts.access import Access
from apps.accounts.models import Role
from apps.approvals import grants
from apps.approvals.decisions import cancel_pending
from apps.approvals.models import Grant
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.compliance import casework, erasing, traces
from apps.compliance.data_map import data_map
from apps.compliance.models import DeletionRequest, Erasure, Hit, Trace, officers_projects
from apps.compliance.receipts import note_outside_copies
from apps.compliance.stores.interface import Copy, Store
from apps.compliance.stores.registry import WORKSPACE
from apps.compliance.waking import wake_on_commit
from apps.core.errors import BadRequest, NotFound
from apps.core.hints import Hint, send_hint
from apps.environments.models import Upload
from apps.lifecycle.stop import begin_stop
from apps.runs.models import Run, Tombstone
from apps.runs.selectors import get_run, require_may_delete, require_not_held
from apps.runs.states import (
    RunMove,
    move_run,
)
from apps.runs.writer import RunWriter, writing
from apps.sealing import keys

MAX_AT_ONCE = 500
HOST_SECONDS = 5


@dataclass(frozen=True)
class Selection:
    runs: list[Run]
    uploads: list[Upload]

    @property
    def ids(self) -> list[str]:
        return [*(run.id for run in self.runs), *(upload.id for upload in self.uploads)]

    def traces(self) -> list[Trace]:
        hits = Hit.objects.filter(Q(run__in=self.runs) | Q(upload__in=self.uploads), gap_count=0)
        return list(Trace.objects.filter(id__in=hits.values("trace_id")).order_by("id"))

    def copies_left_by(self, run: Run) -> list[tuple[Store, Copy]]:
        found = ((each.store, copy) for each in data_map(run) for copy in each.copies)
        return [(store, copy) for store, copy in found if copy.advice and copy.erasable_id not in self.ids]


def select(access: Access, run_ids: Iterable[str], file_ids: Iterable[str] = ()) -> Selection:
    project_ids, run_ids, file_ids = officers_projects(access), sorted(set(run_ids)), sorted(set(file_ids))
    if not 1 <= len(run_ids) + len(file_ids) <= MAX_AT_ONCE:
        raise BadRequest(f"Choose from 1 to {MAX_AT_ONCE} runs and uploads.", param="run_ids")
    runs = [get_run(access, run_id) for run_id in run_ids]
    for run in runs:
        access.require(run.project_id, Role.COMPLIANCE)
    uploads = Upload.objects.filter(project_id__in=project_ids).in_bulk(list(filter(str.isidentifier, file_ids)))
    if unknown := [file_id for file_id in file_ids if file_id not in uploads]:
        raise NotFound(f"There is no file '{unknown[0]}'.")
    return Selection(runs, [uploads[file_id] for file_id in file_ids])


@transaction.atomic
def request_erasure(*, access: Access, selection: Selection, reason: str, request_id: str | None = None) -> Erasure:
    request = casework.open_request(access, request_id)
    erasure = begin(selection, actor=access.user, reason=casework.required(reason, "reason"), request=request)
    if request and not set(erasure.project_ids) <= set(request.project_ids):
        raise BadRequest("Some of this is in a project that the request doesn't cover.", param="request_id")
    wake_on_commit()
    return erasure


def delete_run(*, access: Access, run_id: str) -> tuple[Erasure, list[str]]:
    """Also returns the stores that it is not yet gone from, such as the workspace of a host that is away."""
    require_may_delete(access, run := get_run(access, run_id))
    reason = f"Deleted by {'its owner' if run.owner_id == access.user.id else access.user.username}."
    erasure = begin(Selection([run], []), actor=access.user, reason=reason, delay=keys.CACHE_SECONDS)
    failed = list(erasing.strike(erasure, skip_backups=True))
    deadline = time.monotonic() + HOST_SECONDS
    while (is_left := bool(WORKSPACE.remains(erasure))) and time.monotonic() < deadline:
        connection.close()
        time.sleep(0.05)
    return erasure, failed + [WORKSPACE.name] * (is_left or any(WORKSPACE.unreached(erasure)))


@transaction.atomic
def begin(
    selection: Selection, *, actor: Actor, reason: str, request: DeletionRequest | None = None, delay: float = 0
) -> Erasure:
    erasure, left = new_erasure(selection, actor), []
    erasure.request, erasure.due_at = request, timezone.now() + timedelta(seconds=delay)
    # All of them first: a worker that holds one may wait for a grant that we delete with another.
    list(Run.objects.filter(id__in=erasure.run_ids).order_by("id").select_for_update(no_key=True).values("id"))
    for run_id in erasure.run_ids:
        with writing(run_id) as writer:
            require_not_held(writer.run)
            left += [(run_id, *each) for each in selection.copies_left_by(writer.run)]
            if writer.run.is_active:
                begin_stop(writer, actor=actor, reason="It is being erased.")
            else:
                cancel_pending(writer, actor=actor)
        audit.record(audit.ERASED, actor=actor, project_id=writer.run.project_id, run_id=run_id, subject_id=erasure.id)
        erasure.key_ids += hide(writer.run, actor)
    found_by = selection.traces()
    erasure.key_ids += [trace.id for trace in found_by]
    erasure.reason = traces.without_traced_values(reason, found_by)
    for each in DeletionRequest.objects.filter(id__in=[trace.request_id for trace in found_by]):
        if (reference := traces.without_traced_values(each.reference, found_by)) != each.reference:
            each.reference = reference
            each.save(update_fields=["sealed_reference"])
    traces.mark_forgotten(found_by, actor=actor)
    store(erasure, actor)
    note_outside_copies(erasure, left)
    return erasure


def new_erasure(selection: Selection, actor: Actor) -> Erasure:
    rows: Sequence[Run | Upload] = [*selection.runs, *selection.uploads]
    return Erasure(
        project_ids=sorted({row.project_id for row in rows}),
        actor_id=actor.id,
        actor_name=actor.username,
        run_ids=[run.id for run in selection.runs],
        file_ids=[upload.id for upload in selection.uploads],
        key_ids=selection.ids,
        oldest_at=min(row.created_at for row in rows),
        due_at=timezone.now(),
    )


def hide(run: Run, actor: Actor) -> list[str]:
    """It needs no key. Returns the ids of the grants that go with the run."""
    writer = RunWriter(run)  # the caller holds the run's lock, or is restoring a backup
    move_run(run, RunMove.ERASE)
    run.is_erased = True
    run.trouble = ""
    writer.flush()
    host_id = run.host_id if run.has_sandbox else ""
    Tombstone.objects.create(run_id=run.id, project_id=run.project_id, host_id=host_id, workspace_removed=not host_id)
    run.alerts.all().delete()
    send_hint(Hint.NEW_EVENTS, run.id)
    send_hint(Hint.PROJECT_CHANGED, run.project_id)
    send_hint(Hint.RUN_INTERRUPTED, run.host_id)
    grant_ids = list(Grant.objects.filter(run_id=run.id).values_list("id", flat=True))
    grants.erase_made_in(run.id, actor=actor)
    return grant_ids


def store(erasure: Erasure, actor: Actor) -> None:
    Upload.objects.filter(id__in=erasure.file_ids).delete()
    erasure.save(force_insert=True)
    details = {"run_ids": erasure.run_ids, "file_ids": erasure.file_ids, "request_id": erasure.request_id}
    casework.record("erasure.requested", erasure, actor=actor, **details)
