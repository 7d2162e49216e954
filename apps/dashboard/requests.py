"""Approvals, as one person sees them."""

import shlex
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from django.utils.safestring import SafeString

from apps.accounts.access import Access
from apps.approvals.deciders import (
    NEEDS_SECOND_FACTOR,
    Facts,
    approvals_needed,
    approvals_that_count,
    own_run_exception,
    refusal,
    why_undecidable,
)
from apps.approvals.grants import why_not_grantable
from apps.approvals.models import Approval, ApprovalStatus, Decision, Evidence, Grant
from apps.approvals.ranking import is_gits_own
from apps.approvals.selectors import grants_made_by
from apps.approvals.shapes import Change
from apps.approvals.shown import name_shown
from apps.dashboard.highlighting import Highlighter, Line, Row
from apps.dashboard.revealing import output_lines
from apps.exports.evidence import evidence_for
from apps.policy.actions import Pin
from apps.policy.prefixes import prefixes_of

MAX_SHOWN_PINS = 50
HAS_APPROVED = "You have approved this. It waits for another reviewer."


@dataclass
class Request:
    approval: Approval
    refusal: str = ""
    nobody_can_decide: str = ""
    is_own: bool = False
    needed: int = 1
    evidence: Evidence | None = None
    made_grant: Grant | None = None
    _highlighter: Highlighter = field(default_factory=Highlighter)

    @cached_property
    def shown(self) -> str:
        return name_shown(self.approval, self.evidence)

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
        return approvals_that_count(self.approval) if self.approval.is_pending else []

    @property
    def why_not_grantable(self) -> str:
        return why_not_grantable(self.approval)

    @property
    def prefixes(self) -> list[str]:
        return list(map(shlex.join, prefixes_of(self.approval.action.script)))

    @property
    def pins(self) -> list[tuple[Pin, list[Line] | None]]:
        texts = self.evidence.files.texts if self.evidence else {}
        order = {path: number for number, path in enumerate(texts)}  # what it runs comes first
        shown = set(list(texts)[:MAX_SHOWN_PINS])
        return [
            (pin, self._highlighter.file(pin.path, texts[pin.path]) if pin.path in shown else None)
            for pin in sorted(self.approval.action.pinned, key=lambda pin: order.get(pin.path, len(order)))
        ]

    @property
    def stale_changes(self) -> list[tuple[Change, list[Row]]]:
        return self._with_rows(self.evidence.files.changes if self.evidence else [])

    @cached_property
    def rehearsed(self) -> dict[str, Any]:
        rehearsal = self.evidence and self.evidence.rehearsal
        if not rehearsal:
            return {}
        return {
            "result": rehearsal,
            "lines": output_lines(rehearsal.output),
            "changes": self._with_rows([each for each in rehearsal.changes if not _is_gits_own(each)]),
            "gits_own": list(filter(_is_gits_own, rehearsal.changes)),
        }

    def _with_rows(self, changes: list[Change]) -> list[tuple[Change, list[Row]]]:
        return [(each, list(self._highlighter.diff(each.diff))) for each in changes]


def checksum(*facts: object) -> str:
    return str(zlib.crc32(repr(facts).encode()))


def requests_for(
    access: Access, approvals: Sequence[Approval], *, with_evidence: Sequence[Approval] = ()
) -> list[Request]:
    """Each approval must have its run loaded."""
    evidence = evidence_for(access, with_evidence, facts := Facts())
    made_grants = grants_made_by(approvals)
    return [
        Request(
            each,
            evidence=evidence.get(each.id),
            made_grant=made_grants.get(each.id),
            **(_standing(access, each, facts) if each.is_pending else {}),
        )
        for each in approvals
    ]


def _standing(access: Access, approval: Approval, facts: Facts) -> dict[str, Any]:
    run, has_approved = approval.run, any(each.reviewer_id == access.user.id for each in approval.decisions.all())
    return {
        "refusal": refusal(access, run, facts) or (HAS_APPROVED if has_approved else ""),
        "nobody_can_decide": why_undecidable(run, facts),
        "needed": approvals_needed(run, facts),
        "is_own": run.owner_id == access.user.id and bool(own_run_exception(run, facts)),
    }


def _is_gits_own(change: Change) -> bool:
    return is_gits_own(change.path, change.change)
