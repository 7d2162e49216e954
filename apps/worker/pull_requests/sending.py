"""Sending approved pull requests. The commit is in Postgres, so any worker can do it, without the run's files.

A crash can come at any point, so each attempt first asks the forge what it already has: the pull request, by its
branch, and then the commit. The branch's name is this request's own, and a forge opens one pull request for a branch.
"""

import contextlib
import logging
from collections.abc import Iterator

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import Q

from apps.approvals import gate
from apps.approvals.models import ApprovalStatus
from apps.audit.log import SYSTEM
from apps.core.errors import Conflict, NotFound, SandgateError
from apps.core.threads import KeyedThreads, Overtaken
from apps.lifecycle.models import Host
from apps.project_settings.residency import Residency
from apps.pull_requests import stages, text
from apps.pull_requests.forge_clients import ForgeClient, RemotePull, client_for
from apps.pull_requests.forge_http import ForgeProblem
from apps.pull_requests.models import Arrival, PullRequest, Stage
from apps.pull_requests.selectors import get_pull_request, get_target
from apps.runs.halts import require_not_halted
from apps.runs.models import OPEN_CALL_STATUSES, RunState, ToolCall
from apps.runs.writer import RunWriter, writing
from apps.sealing import blobs
from apps.sealing.errors import KeyGone
from apps.vault.masking import known_secrets
from apps.worker.host.local_host import LocalHost
from apps.worker.pull_requests.git_jobs import run_job
from apps.worker.pull_requests.pushing import Outdated, Push, PushRefused, push_commit, remove_branch

logger = logging.getLogger(__name__)
MAX_AT_ONCE = 8
STOPPED = "Its run was stopped."


class Sender:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._threads = KeyedThreads("sending a pull request", MAX_AT_ONCE)

    def send_due(self) -> None:
        """A run has one thread, so that none can take them all."""
        is_decided = Q(stage=Stage.ASKED) & ~Q(approval__status=ApprovalStatus.PENDING)
        due = PullRequest.objects.filter(is_decided | Q(stage=Stage.SENDING), run__is_erased=False)
        run_ids = due.exclude(run__state=RunState.PAUSED).values_list("run_id", flat=True)
        self._threads.start(self._send_next, list(run_ids))

    def _send_next(self, run_id: str) -> None:
        with contextlib.suppress(KeyGone):  # the run was erased meanwhile
            with writing(run_id) as writer:
                request = self._claim(writer)
            if request:
                _Attempt(request, self._host.id).run()

    def _claim(self, writer: RunWriter) -> PullRequest | None:
        run = writer.run
        if not Residency.of(run.project_id).allows(settings.REGION):
            return None
        unsettled = PullRequest.objects.filter(run=run, stage__in=(Stage.ASKED, Stage.SENDING))
        for request in unsettled.select_related("approval", "run").order_by("id"):
            if request.stage == Stage.ASKED:
                _apply_decision(writer, request)
            if request.stage == Stage.SENDING and self._is_free(request):
                request.sender_id = self._host.id
                writer.save(request)
                return request
        return None

    def _is_free(self, request: PullRequest) -> bool:
        if request.sender_id in ("", self._host.id):  # no other thread here has this run
            return True
        sender = Host.objects.with_database_time().filter(id=request.sender_id).first()
        return sender is None or sender.is_gone or sender.has_exited


def _apply_decision(writer: RunWriter, request: PullRequest) -> None:
    approval = request.approval
    if approval.is_pending:
        return
    if approval.status != ApprovalStatus.APPROVED:
        stages.record_unapproved(writer, request)
    elif request.was_stopped:
        stages.cancel(writer, request, STOPPED)
    elif request.call_id:  # the driver spends a call's approval
        if approval.used_at:
            stages.begin_sending(writer, request)
        elif not ToolCall.objects.filter(id=request.call_id, status__in=OPEN_CALL_STATUSES).exists():
            stages.cancel(writer, request, "The agent's call ended before it was sent.")
    elif gate.spend(writer, approval, request.id, request.action):
        stages.begin_sending(writer, request)
    else:
        stages.cancel(writer, request, "No unused approval matches it.")


class _Attempt:
    def __init__(self, request: PullRequest, host_id: str) -> None:
        self._request = request
        self._host_id = host_id

    def run(self) -> None:
        try:
            pull, remark = self._send()
        except (Overtaken, NotFound, KeyGone, DatabaseError):
            raise  # it is no longer this attempt's, or the next round tries again
        except SandgateError as error:
            self._end(error.message, is_final=isinstance(error, Outdated))
        except Exception:
            logger.exception("Sending %s failed", self._request.id)
            self._end("The worker failed at this. Its log has the details.", is_final=False)
        else:
            with self._writing() as (writer, request):
                stages.record_open(writer, request, pull, remark)
                _announce(writer, request)

    def _send(self) -> tuple[RemotePull, str]:
        request = self._request
        action = request.action
        assert action.refs and action.base
        self._require_wanted()
        target = get_target(request.run, action.workdir)
        client = client_for(target.forge)

        pull = self._find(client, target.path)
        if pull and (not request.is_update or pull.head_commit == action.commit):
            return pull, ""  # an earlier attempt did it all
        if pull and pull.state != "open":
            raise Outdated(f"{request.url} was {pull.state} meanwhile.")
        if request.is_update and pull is None:
            raise Conflict(f"{request.url} was deleted, or the project's token can no longer see it.")

        client.require_push_login(target.path)  # once a push has begun, a refusal no longer proves that nothing left
        pack = b"".join(blobs.read(request.id))
        push = Push(client.remote(target.path), action.base, action.refs[0], request.build, pack)
        try:
            remark = run_job(push_commit(push, self._begin_push), self._require_wanted)
        except PushRefused:
            self._note(Arrival.REFUSED)
            raise
        self._note(Arrival.ARRIVED)
        return pull or self._open(client, target.path, push), remark

    def _find(self, client: ForgeClient, path: str) -> RemotePull | None:
        action = self._request.action
        if self._request.number:
            return client.get(path, self._request.number)
        return client.find(path, head=action.head or "", base=action.base or "")

    def _open(self, client: ForgeClient, path: str, push: Push) -> RemotePull:
        action = self._request.action
        body = text.description(self._request.run, action.body or "")
        self._require_wanted()
        try:
            return client.open_draft(path, head=action.head or "", base=push.base, title=action.title or "", body=body)
        except ForgeProblem as problem:
            with contextlib.suppress(SandgateError):  # the first problem is the one to report
                if pull := self._find(client, path):  # only its answer was lost
                    return pull
                if problem.is_refusal:
                    run_job(remove_branch(push), self._require_wanted)
                    self._note(Arrival.REMOVED)
            raise

    def _begin_push(self) -> None:
        """Commit that the forge may have the commit from now on, unless a stop came first."""
        try:
            with self._writing() as (writer, request):
                self._check(request)
                request.arrival = Arrival.UNKNOWN
                writer.save(request)
                writer.audit("pull_request.pushing", actor=SYSTEM, subject_id=request.id)
        finally:
            connection.close()

    def _note(self, arrival: Arrival) -> None:
        with self._writing() as (writer, request):
            request.arrival = arrival
            writer.save(request)

    def _end(self, why: str, *, is_final: bool) -> None:
        with self._writing() as (writer, request):
            why = known_secrets(writer.run.project_id, writer.run.owner_id).mask_text(why)
            if request.was_stopped:
                stages.cancel(writer, request, STOPPED)
            elif is_final:
                stages.cancel(writer, request, f"{why} Ask again, for a commit that fits.")
            else:
                stages.fail(writer, request, why)
            _announce(writer, request)

    def _require_wanted(self) -> None:
        self._check(self._current())

    def _check(self, request: PullRequest) -> None:
        if request.was_stopped:
            raise Outdated(STOPPED)
        require_not_halted(request.run.project_id)
        if request.run.state == RunState.PAUSED:  # it goes on once the run is resumed
            raise Overtaken

    def _current(self) -> PullRequest:
        request = get_pull_request(self._request.run, self._request.id)
        if request.run.is_erased or request.stage != Stage.SENDING or request.sender_id != self._host_id:
            raise Overtaken
        return request

    @contextlib.contextmanager
    def _writing(self) -> Iterator[tuple[RunWriter, PullRequest]]:
        with writing(self._request.run_id) as writer:
            yield writer, self._current()


def _announce(writer: RunWriter, request: PullRequest) -> None:
    """Tell those who follow the run, unless the agent's call is about to."""
    if not ToolCall.objects.filter(id=request.call_id, status__in=OPEN_CALL_STATUSES).exists():
        writer.add_notice(stages.outcome_of(request))
