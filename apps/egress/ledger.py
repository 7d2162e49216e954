"""All that the proxy asks of Postgres, or records there, for one run."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from django.db.models import F, QuerySet
from django.utils import timezone

from apps.approvals import connections
from apps.approvals.connections import Standing
from apps.audit.log import SYSTEM
from apps.budgets.meter import meter
from apps.core.errors import NotFound
from apps.core.hosts import Destination
from apps.core.masking import Secrets
from apps.egress import credentials
from apps.egress.blocked import Blocked
from apps.egress.credentials import Offer
from apps.egress.models import FAILURES, Cause, Connection, CredentialUse, Outcome
from apps.policy.actions import Action
from apps.policy.decide import Verdict
from apps.runs.models import HALTED_STATES, ItemKind, Run
from apps.runs.selectors import boundary_of
from apps.runs.writer import RunWriter, writing
from apps.vault.selectors import known_secrets

MAX_CONNECTIONS = 100_000
MAX_NOTICES = 20  # in a turn. The Network tab has the rest.
OUTCOMES = {Verdict.ALLOW: Outcome.ALLOWED, Verdict.ASK: Outcome.HELD, Verdict.DENY: Outcome.REFUSED}


@dataclass(frozen=True)
class Ticket:
    standing: Standing
    mapped: str | None = None  # the address that the policy's `hosts` gives
    has_credential: bool = False


class Ledger:
    """Its methods run on threads of a pool, one at a time."""

    def __init__(self, run_id: str, project_id: str) -> None:
        self.run_id, self.project_id = run_id, project_id
        self.news: deque[str] = deque(maxlen=10)  # for the model, whose tools may have hidden the proxy's answer
        self._count: int | None = None
        self._noticed: dict[str, set[object]] = {}  # for the current turn

    def admit(self, row: Connection, action: Action, waited_for: str) -> Ticket:
        with writing(self.run_id) as writer:
            run = writer.run
            if run.state in HALTED_STATES:
                raise Blocked(Cause.WITHDRAWN, "The run was stopped.")
            if not self._has_room(row):
                raise Blocked(Cause.LIMIT, f"The run has made {MAX_CONNECTIONS:,} connections, which is the limit.")
            standing = connections.admit(writer, action, subject_id=row.id, waited_for=waited_for)
            row.verdict, row.policy_version = OUTCOMES[standing.ruling.verdict], writer.boundary.policy_version
            row.approval_id = standing.approval_id or row.approval_id
            row.grant_id = standing.grant_id or row.grant_id
            row.cause = Cause.REVIEW if row.approval_id or row.grant_id else Cause.POLICY
            facts = {
                "host": action.host,
                "port": action.port,
                "is_registry": action.is_registry,
                "server": action.server or row.details.server,
                "because": standing.ruling.because,
            }
            row.details = row.details.model_copy(update=facts)
            writer.save(row)
            mapped = writer.boundary.policy.network.hosts.get(action.destination.host)
            return Ticket(standing, mapped, bool(credentials.offers(run, action.destination)))

    def review(self, actions: Iterable[Action], traffic: dict[str, tuple[int, int]]) -> dict[Action, Ticket]:
        """How open and held connections stand now. `traffic` has the byte counts that have grown."""
        for connection_id, (sent, received) in traffic.items():
            Connection.objects.filter(id=connection_id, ended_at=None).update(sent_bytes=sent, received_bytes=received)
        boundary = boundary_of(run := self._run())
        standings = connections.standings(run, boundary, actions)
        return {
            action: Ticket(each, boundary.policy.network.hosts.get(action.host or ""))
            for action, each in standings.items()
        }

    def offers(self, destination: Destination) -> tuple[list[Offer], Secrets]:
        run = self._run()
        return credentials.offers(run, destination), known_secrets(run.project_id)

    def record_use(self, row: Connection, used: Sequence[Offer]) -> None:
        with writing(self.run_id) as writer:
            for offer in used:
                writer.audit(
                    "credential.used",
                    actor=SYSTEM,
                    subject_id=offer.id,
                    host=row.details.destination,
                    connection=row.id,
                )
                uses = CredentialUse.objects.filter(credential_id=offer.id, run_id=self.run_id)
                if not uses.update(requests=F("requests") + 1, last_used_at=timezone.now()):
                    uses.create(credential_id=offer.id, run_id=self.run_id, requests=1)
            names = sorted({*row.details.credentials, *(offer.name for offer in used)})
            if names != row.details.credentials:
                row.details = row.details.model_copy(update={"credentials": names})
                writer.save(row)

    def block(self, row: Connection, destination: Destination | None, blocked: Blocked) -> None:
        """Call this before the sandbox hears of it, so that the command's result can say why."""
        row.verdict, row.cause = Outcome.FAILED if blocked.cause in FAILURES else Outcome.REFUSED, blocked.cause
        place = {"host": destination.host, "port": destination.port} if destination else {}
        with writing(self.run_id) as writer:
            row.details = row.details.model_copy(update={"because": blocked.because, "remedy": blocked.remedy, **place})
            if self._has_room(row):
                writer.save(row)
                if blocked.cause not in (Cause.POLICY, Cause.REVIEW):  # the gate has recorded those
                    writer.audit(f"connection.{row.verdict}", actor=SYSTEM, subject_id=row.id, because=blocked.because)
            self._tell(writer, row)

    def close(self, row: Connection, sent: int, received: int) -> None:
        _end(Connection.objects.filter(id=row.id), sent_bytes=sent, received_bytes=received)
        meter(self.project_id, self.run_id, traffic_bytes=sent + received)

    def take_news(self) -> list[str]:
        return list(dict.fromkeys(self.news.popleft() for _ in range(len(self.news))))

    def _run(self) -> Run:
        if run := Run.objects.filter(id=self.run_id).exclude(state__in=HALTED_STATES).first():
            return run
        raise NotFound("The run has ended.")

    def _has_room(self, row: Connection) -> bool:
        if not row._state.adding:
            return True
        self._count = (
            Connection.objects.filter(run_id=self.run_id).count() if self._count is None else self._count
        ) + 1
        return self._count <= MAX_CONNECTIONS

    def _tell(self, writer: RunWriter, row: Connection) -> None:
        details, turn_id = row.details, writer.run.active_turn_id
        verb = "failed" if row.verdict == Outcome.FAILED else "was refused"
        self.news.append(text := f"The connection to {details.destination} {verb}. {details.because}")
        self._noticed = {turn_id: (noticed := self._noticed.get(turn_id, set()))}
        if text not in noticed and len(noticed) < MAX_NOTICES:
            noticed.add(text)
            # The API never returns what setup did.
            writer.add_notice(
                text + f"\nTo allow it: {details.remedy}" * bool(details.remedy),
                ItemKind.ASIDE if row.in_setup else ItemKind.NOTICE,
            )


def close_leftovers(**whose: str) -> None:
    """Records the end of connections that ended with their sandbox or worker."""
    _end(Connection.objects.filter(ended_at=None, **whose))


def _end(rows: QuerySet[Connection], **counts: int) -> None:
    rows.filter(verdict=Outcome.HELD).update(verdict=Outcome.REFUSED, cause=Cause.NO_DECISION)
    rows.update(ended_at=timezone.now(), **counts)
