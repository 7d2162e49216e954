"""Requesting an erasure of runs, uploads and other holders.

One transaction stops the runs, hides them, blanks texts, and notes the copies that Sandgate can't reach. Keys, rows and
files are destroyed afterwards, by `execute_erasure`.
"""

import time
from dataclasses import replace
from datetime import timedelta

from django.db import connection, transaction
from django.utils import timezone

from apps.accounts.access import Access
from apps.approvals import grants
from apps.approvals.decisions import cancel_pending
from apps.approvals.models import Grant
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.compliance import casework
from apps.compliance.erasure.execute import erase_from_stores
from apps.compliance.erasure.selection import Selection
from apps.compliance.holders import registry as holders
from apps.compliance.models import DeletionRequest, Erasure, Trace
from apps.compliance.notes import Blanker
from apps.compliance.receipts import note_outside_copies
from apps.compliance.stores.registry import WORKSPACE
from apps.compliance.trace.redaction import without_traced_values
from apps.compliance.trace.request import mark_forgotten
from apps.compliance.waking import wake_on_commit
from apps.core.errors import BadRequest
from apps.core.hints import Hint, send_hint
from apps.environments.models import Template, Upload
from apps.lifecycle.stop import begin_stop
from apps.runs.models import Run, SavedAgent, Tombstone
from apps.runs.selectors import get_run, require_may_delete, require_not_held
from apps.runs.states import RunMove, move_run
from apps.runs.writer import RunWriter, writing
from apps.sealing import keys

WORKSPACE_WAIT_SECONDS = 5


@transaction.atomic
def request_erasure(*, access: Access, selection: Selection, reason: str, request_id: str | None = None) -> Erasure:
    request = casework.lock_open_request(access, request_id)
    reason = casework.required_text(reason, "reason")
    if request:
        reason = Blanker(request).blank(reason)
    erasure = begin_erasure(selection, actor=access.user, reason=reason, request=request)
    if request and not casework.covers(request, erasure):
        raise BadRequest("Some of this is in a project that the request doesn't cover.", param="request_id")
    wake_on_commit()
    return erasure


def delete_run(*, access: Access, run_id: str) -> tuple[Erasure, list[str]]:
    """Erase one run while the caller waits.

    Return the erasure, and the names of the stores that still have the run, such as the workspace of an absent worker.
    """
    run = get_run(access, run_id)
    require_may_delete(access, run)
    deleter = "its owner" if run.owner_id == access.user.id else access.user.username
    erasure = begin_erasure(
        Selection([run], []), actor=access.user, reason=f"Deleted by {deleter}.", delay_seconds=keys.CACHE_SECONDS
    )
    unfinished_stores = list(erase_from_stores(erasure, skip_backups=True))
    is_removed = _wait_for_workspace_removal(erasure)
    if not is_removed or any(WORKSPACE.unreached(erasure)):
        unfinished_stores.append(WORKSPACE.name)
    return erasure, unfinished_stores


@transaction.atomic
def begin_erasure(
    selection: Selection, *, actor: Actor, reason: str, request: DeletionRequest | None = None, delay_seconds: float = 0
) -> Erasure:
    """Stop and hide the selection, and save an erasure that is due after `delay_seconds`."""
    erasure = new_erasure(selection, actor)
    erasure.request = request
    erasure.due_at = timezone.now() + timedelta(seconds=delay_seconds)
    left_copies = replace(selection, runs=_lock_runs(erasure.run_ids)).left_copies()
    for run_id in erasure.run_ids:
        with writing(run_id) as writer:
            require_not_held(writer.run)
            if writer.run.is_active:
                begin_stop(writer, actor=actor, reason="It is being erased.")
            else:
                cancel_pending(writer, actor=actor)
        audit.record(audit.ERASED, actor=actor, project_id=writer.run.project_id, run_id=run_id, subject_id=erasure.id)
        erasure.key_ids += hide_run(writer.run, actor)

    # The values that a trace found here are the data being erased, so the trace goes too.
    traces = selection.traces_with_hits()
    erasure.key_ids += [trace.id for trace in traces]
    erasure.reason = without_traced_values(reason, traces)
    _redact_request_references(traces)
    mark_forgotten(traces, actor=actor)

    save_erasure(erasure, actor)
    note_outside_copies(erasure, left_copies)
    return erasure


def new_erasure(selection: Selection, actor: Actor) -> Erasure:
    """Return an unsaved erasure of the selection, which is due now."""
    return Erasure(
        project_ids=selection.project_ids,
        actor_id=actor.id,
        actor_name=actor.username,
        run_ids=[run.id for run in selection.runs],
        file_ids=[upload.id for upload in selection.uploads],
        other_ids=[other.id for other in selection.others],
        key_ids=selection.key_ids,
        oldest_at=selection.oldest_at,
        due_at=timezone.now(),
    )


def hide_run(run: Run, actor: Actor) -> list[str]:
    """Mark the run as erased, and return the ids of the grants that go with it.

    This unseals nothing, because after a restore the run's key is already gone.
    """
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


def save_erasure(erasure: Erasure, actor: Actor) -> None:
    """Save and audit a new erasure, and hide what is not a run, by deleting its row or blanking its text."""
    Upload.objects.filter(id__in=erasure.file_ids).delete()
    Template.objects.filter(id__in=erasure.other_ids).delete()
    SavedAgent.objects.filter(id__in=erasure.other_ids).delete()
    holders.blank(erasure.blanked_ids)
    erasure.save(force_insert=True)
    casework.audit_in_each_project(
        "erasure.requested",
        erasure,
        actor=actor,
        run_ids=erasure.run_ids,
        file_ids=erasure.file_ids,
        other_ids=erasure.other_ids,
        request_id=erasure.request_id,
    )


def _lock_runs(run_ids: list[str]) -> list[Run]:
    """Lock all the runs first, since a worker that holds one may wait for a grant that we delete with another."""
    runs = Run.objects.filter(id__in=run_ids).select_related("owner").order_by("id")
    return list(runs.select_for_update(no_key=True, of=["self"]))


def _redact_request_references(traces: list[Trace]) -> None:
    for request in DeletionRequest.objects.filter(id__in=[trace.request_id for trace in traces]):
        redacted = without_traced_values(request.reference, traces)
        if redacted != request.reference:
            request.reference = redacted
            request.save(update_fields=["sealed_reference"])


def _wait_for_workspace_removal(erasure: Erasure) -> bool:
    """Return whether the worker reported the removal in time."""
    deadline = time.monotonic() + WORKSPACE_WAIT_SECONDS
    while WORKSPACE.remains(erasure):
        if time.monotonic() >= deadline:
            return False
        connection.close()  # so that waiting holds no database connection
        time.sleep(0.05)
    return True
