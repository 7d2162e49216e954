"""The moves of a pull request's row, each under its run's lock.

    asked -> sending -> open
      |       ^  |
      |       |  v
      |      failed
      v
    unapproved

Until it is open, it can be cancelled: by a stop, by a newer request, or by the end of the turn that asked for it.
"""

from django.db.models import Q

from apps.approvals import gate
from apps.approvals.models import ApprovalStatus
from apps.audit.log import SYSTEM, Actor
from apps.core.errors import Conflict
from apps.core.hints import Hint
from apps.pull_requests.forge_clients import RemotePull
from apps.pull_requests.models import Arrival, PullRequest, Stage
from apps.runs.halts import require_not_halted
from apps.runs.models import CLOSED_STATES, EventKind, Run, RunState
from apps.runs.writer import RunWriter, writing
from apps.sealing import blobs

SENT_AGAIN_ON_REQUEST = "The approval stands, so it can be tried again."
ON_THE_FORGE: dict[str, str] = {
    Arrival.UNSENT: "Nothing was pushed.",
    Arrival.UNKNOWN: "The branch {} has all of the commit or none of it.",
    Arrival.ARRIVED: "The branch {} has the commit.",
    Arrival.REFUSED: "No branch was changed.",
    Arrival.REMOVED: "The branch {} was removed again.",
}


def is_able_to_send(run: Run) -> bool:
    return not run.is_erased and run.state not in (*CLOSED_STATES, RunState.PAUSED)


def require_able_to_send(run: Run) -> None:
    require_not_halted(run.project_id)
    if not is_able_to_send(run):
        raise Conflict(f"This run is {'erased' if run.is_erased else run.state}, so nothing leaves it.")


def begin_sending(writer: RunWriter, request: PullRequest) -> None:
    """Call this once its approval is spent."""
    request.message = ""
    request.sender_id = ""
    _move(writer, request, Stage.SENDING)


def send_again(writer: RunWriter, request: PullRequest, actor: Actor) -> None:
    """Send the commit that was approved once more. If it is on its way or has arrived, there is nothing to do."""
    if request.status in (Stage.SENDING, Stage.OPEN):
        return
    if request.status != Stage.FAILED:
        raise Conflict(f"Only a failed pull request can be tried again, and this one is {request.status}.")
    require_able_to_send(writer.run)
    writer.audit("pull_request.retried", actor=actor, subject_id=request.id)
    begin_sending(writer, request)


def record_open(writer: RunWriter, request: PullRequest, pull: RemotePull, remark: str) -> None:
    request.number = pull.number
    request.url = pull.url
    request.arrival = Arrival.ARRIVED
    request.message = remark
    action = "pull_request.updated" if request.is_update else "pull_request.opened"
    writer.audit(action, actor=SYSTEM, subject_id=request.id, url=pull.url, commit=request.action.commit)
    _move(writer, request, Stage.OPEN)


def fail(writer: RunWriter, request: PullRequest, why: str) -> None:
    request.message = f"{why} {_what_the_forge_has(request)} {SENT_AGAIN_ON_REQUEST}"
    writer.audit("pull_request.failed", actor=SYSTEM, subject_id=request.id, reason=why)
    _move(writer, request, Stage.FAILED)


def cancel(writer: RunWriter, request: PullRequest, why: str, actor: Actor = SYSTEM) -> None:
    request.message = f"{why} {_what_the_forge_has(request)}"
    writer.audit("pull_request.cancelled", actor=actor, subject_id=request.id, reason=why)
    _move(writer, request, Stage.CANCELLED)
    if not request.has_left:  # otherwise a later request may build on it
        blobs.delete(request.id)


def record_unapproved(writer: RunWriter, request: PullRequest) -> None:
    _move(writer, request, Stage.UNAPPROVED)
    blobs.delete(request.id)


def hold_after_restore() -> None:
    """Fail what a restored backup was about to send. Its run may have been stopped after the backup was taken."""
    is_approved = Q(stage=Stage.ASKED, approval__status=ApprovalStatus.APPROVED)
    for request in PullRequest.objects.filter(is_approved | Q(stage=Stage.SENDING), run__is_erased=False):
        with writing(request.run_id) as writer:
            gate.spend(writer, request.approval, request.call_id or request.id, request.action)
            if not request.is_pushed:
                request.arrival = Arrival.UNKNOWN
            fail(writer, request, "Sandgate was restored from a backup.")


def outcome_of(request: PullRequest) -> str:
    """Say what has become of a request that was approved."""
    action = request.action
    if request.stage != Stage.OPEN:
        return f"The pull request was not {'updated' if request.is_update else 'opened'}. {request.message}"
    verb = "Updated the" if request.is_update else "Opened a draft"
    return f"{verb} pull request from {action.head} into {action.base}: {request.url} {request.message}".strip()


def _what_the_forge_has(request: PullRequest) -> str:
    return ON_THE_FORGE[request.arrival].format(request.action.head)


def _move(writer: RunWriter, request: PullRequest, stage: Stage) -> None:
    request.stage = stage
    writer.save(request)
    writer.emit(EventKind.RUN_CHANGED)
    writer.send_hint(Hint.PROJECT_CHANGED, writer.run.project_id)
