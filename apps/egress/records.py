"""All that the proxy reads from Postgres, or records there, for one run."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from django.db.models import F, QuerySet
from django.utils import timezone

from apps.approvals import connections
from apps.approvals.connections import ConnectionRuling
from apps.audit.log import SYSTEM
from apps.budgets.meter import meter
from apps.core.errors import NotFound
from apps.core.host_names import Destination
from apps.core.masking import Secrets
from apps.egress import credentials
from apps.egress.blocked import Blocked
from apps.egress.credentials import UsableCredential
from apps.egress.models import FAILURES, Cause, Connection, CredentialUse, Outcome
from apps.policy.actions import Action
from apps.policy.verdicts import Ruling, Verdict
from apps.runs.models import CLOSED_STATES, ItemKind, Run
from apps.runs.selectors import boundary_of
from apps.runs.writer import RunWriter, writing
from apps.vault.selectors import known_secrets

MAX_CONNECTIONS = 100_000
MAX_NOTICES = 20  # in a turn. The Network tab has the rest.
MAX_UNREPORTED = 10
OUTCOMES = {Verdict.ALLOW: Outcome.ALLOWED, Verdict.ASK: Outcome.HELD, Verdict.DENY: Outcome.REFUSED}


class Traffic(NamedTuple):
    """The bytes that a connection has sent to its host, and received from it."""

    sent: int = 0
    received: int = 0


@dataclass(frozen=True)
class Admission:
    """The gate's answer for a connection at one moment, and what the proxy needs to make that connection."""

    ruling: Ruling
    approval_id: str
    grant_id: str
    mapped_address: str | None  # from the policy's `hosts`
    has_credential: bool

    @classmethod
    def of(cls, answer: ConnectionRuling, mapped_address: str | None, *, has_credential: bool = False) -> Self:
        return cls(answer.ruling, answer.approval_id, answer.grant_id, mapped_address, has_credential)

    @property
    def is_held(self) -> bool:
        """Return whether the connection needs a reviewer's decision."""
        return self.ruling.verdict is Verdict.ASK


class ConnectionRecords:
    """The records of one run's connections. The methods that query run on threads of a pool, one at a time."""

    def __init__(self, run_id: str, project_id: str) -> None:
        self.run_id = run_id
        self.project_id = project_id
        # The model is told of blocked connections, because its tools may have hidden the proxy's answer.
        self._unreported: deque[str] = deque(maxlen=MAX_UNREPORTED)
        self._connection_count: int | None = None
        self._notices_turn_id = ""
        self._notices_in_turn: set[str] = set()

    def admit(self, row: Connection, action: Action, waited_for: str) -> Admission:
        """Put the action to the gate, and record the answer. `waited_for` is the approval that held it, if any."""
        with writing(self.run_id) as writer:
            run = writer.run
            if run.state in CLOSED_STATES:
                raise Blocked(Cause.WITHDRAWN, "The run was stopped.")
            if not self._count_against_limit(row):
                raise Blocked(Cause.LIMIT, f"The run has made {MAX_CONNECTIONS:,} connections, which is the limit.")
            answer = connections.admit(writer, action, subject_id=row.id, waited_for=waited_for)
            row.verdict = OUTCOMES[answer.ruling.verdict]
            row.policy_version = writer.boundary.policy_version
            row.approval_id = answer.approval_id or row.approval_id
            row.grant_id = answer.grant_id or row.grant_id
            row.cause = Cause.REVIEW if row.approval_id or row.grant_id else Cause.POLICY
            _update_details(
                row,
                host=action.host,
                port=action.port,
                is_registry=action.is_registry,
                server=action.server or row.details.server,
                because=answer.ruling.because,
            )
            writer.save(row)
            mapped_address = writer.boundary.policy.network.hosts.get(action.destination.host)
            has_credential = bool(credentials.usable_with(run, action.destination))
            return Admission.of(answer, mapped_address, has_credential=has_credential)

    def judge_again(self, actions: Iterable[Action], grown_traffic: dict[str, Traffic]) -> dict[Action, Admission]:
        """Return how open and held connections stand now. Also save the byte counts, given by connection id."""
        for connection_id, traffic in grown_traffic.items():
            open_row = Connection.objects.filter(id=connection_id, ended_at=None)
            open_row.update(sent_bytes=traffic.sent, received_bytes=traffic.received)
        run = self._live_run()
        boundary = boundary_of(run)
        answers = connections.current_rulings(run, boundary, actions)
        addresses = boundary.policy.network.hosts
        return {action: Admission.of(answer, addresses.get(action.host or "")) for action, answer in answers.items()}

    def load_credentials(self, destination: Destination) -> tuple[list[UsableCredential], Secrets]:
        """Return the credentials that may go to `destination`, and all of the project's secrets, for masking."""
        run = self._live_run()
        return credentials.usable_with(run, destination), known_secrets(run.project_id)

    def record_credential_use(self, row: Connection, used: Sequence[UsableCredential]) -> None:
        with writing(self.run_id) as writer:
            for credential in used:
                writer.audit(
                    "credential.used",
                    actor=SYSTEM,
                    subject_id=credential.id,
                    host=row.details.destination,
                    connection=row.id,
                )
                self._count_request_with(credential.id)
            used_names = {credential.name for credential in used}
            names = sorted(used_names.union(row.details.credentials))
            if names != row.details.credentials:
                _update_details(row, credentials=names)
                writer.save(row)

    def record_blocked(self, row: Connection, destination: Destination | None, blocked: Blocked) -> None:
        """Record a refusal or failure. Call this before the sandbox is told, so that the command's result says why."""
        row.verdict = Outcome.FAILED if blocked.cause in FAILURES else Outcome.REFUSED
        row.cause = blocked.cause
        place = {"host": destination.host, "port": destination.port} if destination else {}
        with writing(self.run_id) as writer:
            _update_details(row, because=blocked.because, remedy=blocked.remedy, **place)
            if self._count_against_limit(row):
                writer.save(row)
                if blocked.cause not in (Cause.POLICY, Cause.REVIEW):  # The gate has audited those.
                    writer.audit(f"connection.{row.verdict}", actor=SYSTEM, subject_id=row.id, because=blocked.because)
            self._report_blocked(writer, row)

    def record_end(self, row: Connection, traffic: Traffic) -> None:
        _mark_ended(Connection.objects.filter(id=row.id), sent_bytes=traffic.sent, received_bytes=traffic.received)
        meter(self.project_id, self.run_id, traffic_bytes=traffic.sent + traffic.received)

    def take_unreported(self) -> list[str]:
        """Return the blocked connections that the model hasn't been told of. Any thread may call this."""
        lines = [self._unreported.popleft() for _ in range(len(self._unreported))]
        return list(dict.fromkeys(lines))

    def _live_run(self) -> Run:
        if run := Run.objects.filter(id=self.run_id).exclude(state__in=CLOSED_STATES).first():
            return run
        raise NotFound("The run has ended.")

    def _count_against_limit(self, row: Connection) -> bool:
        """Count the row if it isn't saved yet, and return whether the run may have it."""
        if not row._state.adding:
            return True
        if self._connection_count is None:
            self._connection_count = Connection.objects.filter(run_id=self.run_id).count()
        self._connection_count += 1
        return self._connection_count <= MAX_CONNECTIONS

    def _count_request_with(self, credential_id: str) -> None:
        uses = CredentialUse.objects.filter(credential_id=credential_id, run_id=self.run_id)
        updated = uses.update(requests=F("requests") + 1, last_used_at=timezone.now())
        if not updated:
            uses.create(credential_id=credential_id, run_id=self.run_id, requests=1)

    def _report_blocked(self, writer: RunWriter, row: Connection) -> None:
        """Keep a line for the model, and add a notice to the run's page unless this turn already has the same."""
        details = row.details
        verb = "failed" if row.verdict == Outcome.FAILED else "was refused"
        text = f"The connection to {details.destination} {verb}. {details.because}"
        self._unreported.append(text)

        if writer.run.active_turn_id != self._notices_turn_id:
            self._notices_turn_id = writer.run.active_turn_id
            self._notices_in_turn = set()
        if text in self._notices_in_turn or len(self._notices_in_turn) >= MAX_NOTICES:
            return
        self._notices_in_turn.add(text)
        if details.remedy:
            text += f"\nTo allow it: {details.remedy}"
        kind = ItemKind.ASIDE if row.in_setup else ItemKind.NOTICE  # The API never returns what setup did.
        writer.add_notice(text, kind)


def end_leftover_connections(**filters: str) -> None:
    """Record the end of connections that ended with their sandbox or worker."""
    _mark_ended(Connection.objects.filter(ended_at=None, **filters))


def _mark_ended(rows: QuerySet[Connection], **byte_counts: int) -> None:
    rows.filter(verdict=Outcome.HELD).update(verdict=Outcome.REFUSED, cause=Cause.NO_DECISION)
    rows.update(ended_at=timezone.now(), **byte_counts)


def _update_details(row: Connection, **changes: object) -> None:
    row.details = row.details.model_copy(update=changes)
