"""Putting one HTTP request or push to the gate, and recording what became of it."""

from apps.approvals import connections
from apps.approvals.shapes import PinnedFiles
from apps.audit.log import SYSTEM
from apps.core.masking import Secrets
from apps.core.text import shorten
from apps.egress import run_hosts
from apps.egress.blocked import Blocked
from apps.egress.models import FAILURES, Cause, Outcome, RequestRecord
from apps.egress.records import OUTCOMES, Admission, ConnectionRecords
from apps.policy.actions import Action, ActionKind
from apps.policy.decide import Boundary, decide
from apps.policy.requests import is_denied_by_rule, is_read
from apps.policy.verdicts import Verdict
from apps.runs.models import CLOSED_STATES, Run
from apps.runs.writer import writing
from apps.vault.masking import known_secrets

MAX_REQUESTS = 100_000


class NeedsContents(Exception):
    """Nothing is recorded yet: a push can't be judged without its contents, and a request can't ask without them."""


class RequestRecords:
    """The records of one run's requests. As with `ConnectionRecords`, the methods run on a pool, one at a time."""

    def __init__(self, connection_records: ConnectionRecords) -> None:
        self._run_id = connection_records.run_id
        self._connection_records = connection_records
        self._hosts = connection_records.hosts
        self._count: int | None = None

    def admit(self, row: RequestRecord, contents: PinnedFiles | None, waited_for: str) -> Admission:
        """Put the row's action to the gate, and record the answer. `contents` are for a reviewer, if it asks."""
        with writing(self._run_id) as writer:
            run = writer.run
            if run.state in CLOSED_STATES:
                raise Blocked(Cause.WITHDRAWN, "The run was stopped.")
            action = self._with_facts(run, row)
            if contents is None and _needs_contents(writer.boundary, action):
                raise NeedsContents
            if not self._count_against_limit(row):
                raise Blocked(Cause.LIMIT, f"The run has made {MAX_REQUESTS:,} requests, which is the limit.")
            answer = connections.admit(writer, action, subject_id=row.id, waited_for=waited_for, contents=contents)
            row.action = action
            row.is_read = is_read(action)
            row.verdict = OUTCOMES[answer.ruling.verdict]
            row.policy_version = writer.boundary.policy_version
            row.approval_id = answer.approval_id or row.approval_id
            row.cause = Cause.REVIEW if row.approval_id else Cause.POLICY
            row.because = answer.ruling.because
            writer.save(row)
            return Admission(action, answer.ruling, answer.approval_id)

    def record_blocked(self, row: RequestRecord, blocked: Blocked) -> None:
        """Record a refusal or failure. Call this before the sandbox is told, so that the command's result says why."""
        row.verdict = Outcome.FAILED if blocked.cause in FAILURES else Outcome.REFUSED
        row.cause = blocked.cause
        row.because = blocked.because
        row.remedy = blocked.remedy
        with writing(self._run_id) as writer:
            if self._count_against_limit(row):
                writer.save(row)
                if blocked.cause not in (Cause.POLICY, Cause.REVIEW):  # The gate has audited those.
                    writer.audit(f"request.{row.verdict}", actor=SYSTEM, subject_id=row.id, because=blocked.because)
            verb = "failed" if row.verdict == Outcome.FAILED else "was refused"
            subject = "The" if row.action.kind is ActionKind.PUSH else "The request"
            text = f"{subject} {shorten(row.action.summary, 300)} {verb}. {blocked.because}"
            self._connection_records.reports.add(writer, text, blocked.remedy, in_setup=bool(row.action.in_setup))

    def record_status(self, row: RequestRecord, status: int) -> None:
        RequestRecord.objects.filter(id=row.id).update(status=status)

    def record_declined(self, row: RequestRecord, reason: str) -> None:
        """Note that the forge has refused a push that was sent to it. Its HTTP status doesn't say so."""
        row.cause = Cause.DECLINED
        row.because = f"It said: {reason}"
        row.save(update_fields=["cause", "sealed_because"])

    def load_secrets(self) -> Secrets:
        project_id, owner_id = Run.objects.values_list("project_id", "owner_id").get(id=self._run_id)
        return known_secrets(project_id, owner_id)

    def _with_facts(self, run: Run, row: RequestRecord) -> Action:
        action = row.action
        host = action.destination.host
        if row.is_git:
            self._hosts.note_git_request(run, action)
        facts: dict[str, bool | None] = {"is_forge": self._hosts.is_forge(run, host) or None}
        if action.repository:
            facts["is_runs_repository"] = run_hosts.is_runs_repository(run, action.repository)
        return action.model_copy(update=facts)

    def _count_against_limit(self, row: RequestRecord) -> bool:
        """Count the row if it isn't saved yet, and return whether the run may have it."""
        if not row._state.adding:
            return True
        if self._count is None:
            self._count = RequestRecord.objects.filter(run_id=self._run_id).count()
        self._count += 1
        return self._count <= MAX_REQUESTS


def _needs_contents(boundary: Boundary, action: Action) -> bool:
    if action.kind is ActionKind.PUSH:
        return not is_denied_by_rule(boundary.policy, action)
    return decide(boundary, action).verdict is Verdict.ASK
