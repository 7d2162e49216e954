"""What a run's owner does: asking for a pull request, sending a failed one again, and withdrawing one."""

from django.db.models import Q

from apps.accounts.access import Access
from apps.approvals.decisions import cancel_pending
from apps.core.errors import Conflict
from apps.lifecycle.ask_host.files import after_setup, ask_about_files
from apps.lifecycle.ask_host.messages import Question
from apps.lifecycle.start import require_may_take_content
from apps.pull_requests import stages
from apps.pull_requests.models import PullRequest
from apps.pull_requests.selectors import get_pull_request, get_target
from apps.pull_requests.text import NewPullRequest
from apps.runs.models import Run
from apps.runs.selectors import require_owner
from apps.runs.writer import writing


def request_pull_request(*, access: Access, run: Run, wanted: NewPullRequest) -> PullRequest:
    """Have the run's worker make the commit and ask a reviewer. Asking for the same again returns the same request."""
    require_owner(access, run)
    stages.require_able_to_send(run)
    require_may_take_content(run)
    get_target(run, wanted.repository)
    question = Question(about="pull_request", pull_request=wanted.model_dump())
    answer = b"".join(ask_about_files(after_setup(run), question))
    return get_pull_request(run, answer.decode().strip())


def retry_pull_request(*, access: Access, run: Run, pull_request_id: str) -> PullRequest:
    require_owner(access, run)
    with writing(run.id) as writer:
        stages.send_again(writer, get_pull_request(run, pull_request_id), access.user)
    return get_pull_request(run, pull_request_id)


def withdraw_pull_request(*, access: Access, run: Run, pull_request_id: str) -> PullRequest:
    require_owner(access, run)
    with writing(run.id) as writer:
        request = get_pull_request(run, pull_request_id)
        if request.call_id and request.status == "pending":
            raise Conflict("The agent waits for this one. Cancel its turn, or have a reviewer deny it.")
        if request.status == "pending":
            cancel_pending(writer, actor=access.user, only=Q(id=request.approval_id))
        elif request.status == "failed":
            stages.cancel(writer, request, "It was withdrawn.", access.user)
        elif request.status != "cancelled":
            raise Conflict(f"This pull request is {request.status}, so it can't be withdrawn.")
    return get_pull_request(run, pull_request_id)
