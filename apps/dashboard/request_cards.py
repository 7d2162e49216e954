"""A request's card: an approval, with all that a page shows of it to one person."""

import shlex
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from django.utils.safestring import SafeString

from apps.accounts.access import Access
from apps.approvals.change_ranking import is_gits_own
from apps.approvals.eligibility import (
    NEEDS_SECOND_FACTOR,
    EligibilityCache,
    approvals_needed,
    approvals_that_count,
    exception_used_by,
    why_cannot_decide,
    why_undecidable,
)
from apps.approvals.grants import may_grant_for_project, why_not_grantable
from apps.approvals.models import Approval, ApprovalStatus, Decision, Evidence, Grant
from apps.approvals.page_fingerprint import fingerprint_of
from apps.approvals.selectors import grants_made_by
from apps.approvals.shapes import Change
from apps.dashboard.highlighting import DiffRow, Highlighter, Line
from apps.dashboard.push_card import ShownRef, shown_refs
from apps.dashboard.revealing import output_lines
from apps.exports.evidence import evidence_for
from apps.policy.actions import Pin
from apps.policy.prefixes import prefixes_of

MAX_SHOWN_PINS = 50
HAS_APPROVED = "You have approved this. It waits for another reviewer."


@dataclass
class RequestCard:
    approval: Approval
    refusal: str = ""  # why this person can't decide it
    nobody_can_decide: str = ""  # why nobody can
    is_own: bool = False  # it comes from the person's own run, and an exception lets them decide it
    may_grant_for_project: bool = False
    needed: int = 1  # how many people must approve
    evidence: Evidence | None = None
    made_grant: Grant | None = None
    _highlighter: Highlighter = field(default_factory=Highlighter)

    @cached_property
    def shown(self) -> str:
        """A digest of the risk marks and the rehearsal. An approval sends it back, and is refused if those changed."""
        return fingerprint_of(self.approval, self.evidence)

    @property
    def version(self) -> str:
        """The version changes whenever the request must be drawn again."""
        approval = self.approval
        return checksum(
            approval.status,
            approval.rehearsal_state,
            approval.opinion,
            self.awaits_opinion,
            self.shown,
            [each.id for each in self.counted],
            self.needed,
            self.refusal,
            self.may_grant_for_project,
            self.nobody_can_decide,
        )

    @property
    def awaits_opinion(self) -> bool:
        return self.approval.examination_due is not None and self.approval.run.auto_review

    @property
    def was_narrowed(self) -> bool:
        """Whether it was approved with less reach than one of its approvers chose."""
        if self.approval.status != ApprovalStatus.APPROVED or self.approval.grant_id:
            return False
        choices = {(each.scope, tuple(each.prefix or ()), each.grant_seconds) for each in self.approval.decisions.all()}
        return len(choices) > 1

    @property
    def needs_second_factor(self) -> bool:
        return self.refusal == NEEDS_SECOND_FACTOR

    @property
    def command(self) -> SafeString:
        return self._highlighter.command(self.approval.action.command or "")

    @cached_property
    def counted(self) -> list[Decision]:
        """The decisions to approve that count towards `needed`."""
        return approvals_that_count(self.approval) if self.approval.is_pending else []

    @property
    def why_not_grantable(self) -> str:
        return why_not_grantable(self.approval)

    @property
    def prefixes(self) -> list[str]:
        return [shlex.join(prefix) for prefix in prefixes_of(self.approval.action.script)]

    @property
    def pins(self) -> list[tuple[Pin, list[Line] | None]]:
        """The pinned files, each with its lines if those are shown."""
        texts = self.evidence.files.texts if self.evidence else {}
        order = {path: number for number, path in enumerate(texts)}  # the files that the command runs come first
        shown_paths = set(list(texts)[:MAX_SHOWN_PINS])
        pins = []
        for pin in sorted(self.approval.action.pinned, key=lambda pin: order.get(pin.path, len(order))):
            lines = self._highlighter.file(pin.path, texts[pin.path]) if pin.path in shown_paths else None
            pins.append((pin, lines))
        return pins

    @property
    def stale_changes(self) -> list[tuple[Change, list[DiffRow]]]:
        return self._with_rows(self.evidence.files.changes if self.evidence else [])

    @cached_property
    def rehearsed(self) -> dict[str, Any]:
        rehearsal = self.evidence.rehearsal if self.evidence else None
        if not rehearsal:
            return {}
        return {
            "result": rehearsal,
            "lines": output_lines(rehearsal.output),
            "changes": self._with_rows([each for each in rehearsal.changes if not _is_gits_own(each)]),
            "gits_own": [each for each in rehearsal.changes if _is_gits_own(each)],
        }

    @cached_property
    def pushed(self) -> list[ShownRef]:
        return shown_refs(self.approval.action, self.evidence.files.pushed if self.evidence else [], self._highlighter)

    @property
    def brings_commits(self) -> bool:
        return any(shown.commits for shown in self.pushed)

    def _with_rows(self, changes: list[Change]) -> list[tuple[Change, list[DiffRow]]]:
        return [(each, list(self._highlighter.diff(each.diff))) for each in changes]


def checksum(*facts: object) -> str:
    return str(zlib.crc32(repr(facts).encode()))


def request_cards_for(
    access: Access, approvals: Sequence[Approval], *, with_evidence: Sequence[Approval] = ()
) -> list[RequestCard]:
    """Return a card for each approval, which must have its run loaded. Only those in `with_evidence` get evidence."""
    facts = EligibilityCache()
    evidence = evidence_for(access, with_evidence, facts)
    made_grants = grants_made_by(approvals)
    return [_card(access, each, facts, evidence.get(each.id), made_grants.get(each.id)) for each in approvals]


def _card(
    access: Access, approval: Approval, facts: EligibilityCache, evidence: Evidence | None, made_grant: Grant | None
) -> RequestCard:
    if not approval.is_pending:
        return RequestCard(approval, evidence=evidence, made_grant=made_grant)
    run = approval.run
    has_approved = any(decision.reviewer_id == access.user.id for decision in approval.decisions.all())
    why_not = why_cannot_decide(access, run, approval.kind, facts) or ""
    if not why_not and has_approved:
        why_not = HAS_APPROVED
    return RequestCard(
        approval,
        refusal=why_not,
        nobody_can_decide=why_undecidable(run, approval.kind, facts),
        needed=approvals_needed(run, facts),
        is_own=bool(exception_used_by(access.user.id, run, approval.kind, facts)),
        may_grant_for_project=may_grant_for_project(access, approval, facts),
        evidence=evidence,
        made_grant=made_grant,
    )


def _is_gits_own(change: Change) -> bool:
    return is_gits_own(change.path, change.change)
