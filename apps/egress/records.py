"""All that the proxy reads from Postgres, or records there, for one run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from apps.egress import credentials, run_hosts
from apps.egress.blocked import Blocked
from apps.egress.credentials import UsableCredential
from apps.egress.models import FAILURES, Cause, Connection, CredentialUse, Outcome, RequestRecord
from apps.egress.reports import BlockedReports
from apps.egress.run_hosts import RunHosts
from apps.policy import forges, requests
from apps.policy.actions import Action
from apps.policy.decide import Boundary
from apps.policy.network import is_read_only
from apps.policy.verdicts import Ruling, Verdict
from apps.runs.models import CLOSED_STATES, Run
from apps.runs.selectors import boundary_of
from apps.runs.writer import writing
from apps.vault.masking import known_secrets

MAX_CONNECTIONS = 100_000
OUTCOMES = {Verdict.ALLOW: Outcome.ALLOWED, Verdict.ASK: Outcome.HELD, Verdict.DENY: Outcome.REFUSED}


class Traffic(NamedTuple):
    """The bytes that a connection has sent to its host, and received from it."""

    sent: int = 0
    received: int = 0


@dataclass(frozen=True)
class Admission:
    """The gate's answer to an action at one moment, and for a connection what the proxy needs to make it."""

    action: Action
    ruling: Ruling
    approval_id: str
    grant_id: str = ""
    mapped_address: str | None = None  # from the policy's `hosts`
    must_read: bool = False  # The policy needs the connection's requests to be judged one by one.
    has_credential: bool = False

    @classmethod
    def of(cls, action: Action, answer: ConnectionRuling, boundary: Boundary) -> Self:
        mapped_address = boundary.policy.network.hosts.get(action.destination.host)
        must_read = requests.must_read(boundary.policy, boundary.rules, action)
        return cls(action, answer.ruling, answer.approval_id, answer.grant_id, mapped_address, must_read)

    @property
    def is_held(self) -> bool:
        """Return whether the action needs a reviewer's decision."""
        return self.ruling.verdict is Verdict.ASK


class ConnectionRecords:
    """The records of one run's connections. The methods that query run on threads of a pool, one at a time."""

    def __init__(self, run_id: str, project_id: str) -> None:
        self.run_id = run_id
        self.project_id = project_id
        self.reports = BlockedReports()
        self.hosts = RunHosts()
        self._connection_count: int | None = None

    def admit(self, row: Connection, action: Action, waited_for: str) -> Admission:
        """Put the action to the gate, and record the answer. `waited_for` is the approval that held it, if any."""
        with writing(self.run_id) as writer:
            run = writer.run
            if run.state in CLOSED_STATES:
                raise Blocked(Cause.WITHDRAWN, "The run was stopped.")
            if not self._count_against_limit(row):
                raise Blocked(Cause.LIMIT, f"The run has made {MAX_CONNECTIONS:,} connections, which is the limit.")
            action = self._with_facts(run, action)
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
                is_registry=action.is_registry or row.details.is_registry,
                is_writable_registry=_is_writable_registry(writer.boundary, action) or row.details.is_writable_registry,
                server=action.server or row.details.server,
                because=answer.ruling.because,
            )
            writer.save(row)
            has_credential = bool(credentials.usable_with(run, action.destination))
            return replace(Admission.of(action, answer, writer.boundary), has_credential=has_credential)

    def judge_again(self, actions: Sequence[Action], grown_traffic: dict[str, Traffic]) -> list[Admission]:
        """Return how open and held connections stand now. Also save the byte counts, given by connection id."""
        for connection_id, traffic in grown_traffic.items():
            open_row = Connection.objects.filter(id=connection_id, ended_at=None)
            open_row.update(sent_bytes=traffic.sent, received_bytes=traffic.received)
        run = self._live_run()
        boundary = boundary_of(run)
        known_forges = self.hosts.known_forges(run)  # An admin may have connected one meanwhile.
        actions = [_marked_if_forge(action, known_forges) for action in actions]
        answers = connections.current_rulings(run, boundary, actions)
        return [Admission.of(action, answer, boundary) for action, answer in zip(actions, answers, strict=True)]

    def load_credentials(self, destination: Destination) -> tuple[list[UsableCredential], Secrets]:
        """Return the credentials that may go to `destination`, and what to mask in its responses."""
        run = self._live_run()
        usable = credentials.usable_with(run, destination)
        known = known_secrets(run.project_id, run.owner_id)
        return usable, Secrets([each.value.decode() for each in usable], verbatim=known.forms)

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
            verb = "failed" if row.verdict == Outcome.FAILED else "was refused"
            text = f"The connection to {row.details.destination} {verb}. {blocked.because}"
            self.reports.add(writer, text, blocked.remedy, in_setup=row.in_setup)

    def record_end(self, row: Connection, traffic: Traffic) -> None:
        _mark_ended(Connection.objects.filter(id=row.id), sent_bytes=traffic.sent, received_bytes=traffic.received)
        meter(self.project_id, self.run_id, traffic_bytes=traffic.sent + traffic.received)

    def _with_facts(self, run: Run, action: Action) -> Action:
        """Say in the action whether its host is a forge or a registry. A registry's mark from setup stays."""
        if action.credential or action.is_own_client:
            return action
        if not action.in_setup and run_hosts.is_registry(run, action.destination):
            action = action.model_copy(update={"is_registry": True})
        return _marked_if_forge(action, self.hosts.known_forges(run))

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


def _is_writable_registry(boundary: Boundary, action: Action) -> bool:
    return (
        bool(action.is_registry) and not action.in_setup and not is_read_only(boundary.policy, boundary.rules, action)
    )


def _marked_if_forge(action: Action, known_forges: set[str]) -> Action:
    if forges.is_forge(action.destination.host, known_forges):
        return action.model_copy(update={"is_forge": True})
    return action


def end_leftover_connections(**filters: str) -> None:
    """Record the end of connections that ended with their sandbox or worker."""
    _mark_ended(Connection.objects.filter(ended_at=None, **filters))


def _mark_ended(rows: QuerySet[Connection], **byte_counts: int) -> None:
    requests_on_them = RequestRecord.objects.filter(connection_id__in=rows.values("id"))
    for held in (requests_on_them.filter(verdict=Outcome.HELD), rows.filter(verdict=Outcome.HELD)):
        held.update(verdict=Outcome.REFUSED, cause=Cause.NO_DECISION)
    rows.update(ended_at=timezone.now(), **byte_counts)


def _update_details(row: Connection, **changes: object) -> None:
    row.details = row.details.model_copy(update=changes)
