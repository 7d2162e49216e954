"""The words in a policy's versions and proposals.

Notes change no ruling, so they can always be blanked. Rules can be only once they are out of force, because taking one
away could allow what it forbade.
"""

from typing import Any

from django.urls import reverse

from apps.compliance.data_map import NOBODY_NAMED
from apps.compliance.holders.interface import BLANK
from apps.compliance.holders.records import Record, RecordText
from apps.policy.document import Policy
from apps.policy.models import PolicyVersion, Proposal, ProposalStatus

ERASED_RULES = "# This version's rules, hosts, paths and tools were erased.\n"

VERSION = Record(
    PolicyVersion,
    name=lambda row: f"version {row.number} of the policy",
    home_url=lambda row: reverse("policy_version", args=[row.project.slug, row.number]),
    owner=lambda row: row.author or NOBODY_NAMED,
    number_prefix="policy_",
)
PROPOSAL = Record(
    Proposal,
    name=lambda row: f"a proposal to change version {row.based_on} of the policy",
    home_url=lambda row: reverse("proposal", args=[row.project.slug, row.id]),
    owner=lambda row: row.author,
    owner_id=lambda row: row.author_id,
)


class _PolicyText(RecordText):
    @property
    def columns(self) -> tuple[str, ...]:
        return ("document",)

    def _save(self, row: Any, **changes: object) -> None:
        changed = Policy.model_validate(row.document | changes)
        row.document = changed.model_dump(mode="json")
        row.save(update_fields=self.columns)


class PolicyNotes(_PolicyText):
    def effect(self) -> str:
        return "Erasing blanks all of its notes on hosts and its comments in lists. No ruling changes."

    def read(self, row: Any) -> object:
        policy = Policy.model_validate(row.document)
        return [note.why for note in policy.host_notes.values()] + [comment.text for comment in policy.comments]

    def write_blank(self, row: Any) -> None:
        host_notes = row.document.get("host_notes", {})
        self._save(
            row,
            host_notes={host: {**note, "why": BLANK if note.get("why") else ""} for host, note in host_notes.items()},
            comments=[{**comment, "text": BLANK} for comment in row.document.get("comments", [])],
        )


class PolicyRules(_PolicyText):
    def effect(self) -> str:
        return "It is not in force. Erasing empties its rules, hosts, paths and tools, with the notes on them."

    def why_kept(self, row: Any) -> str:
        if isinstance(row, Proposal):
            is_pending = row.status == ProposalStatus.PENDING
            return "It is waiting for a decision. Once an admin denies it, it can be erased." if is_pending else ""
        if PolicyVersion.objects.filter(project_id=row.project_id, number__gt=row.number).exists():
            return ""
        return "These rules are in force. Once an admin saves the policy without this text, they can be erased."

    def read(self, row: Any) -> object:
        policy = Policy.model_validate(row.document)
        network = policy.network
        return [
            policy.rules.replace(ERASED_RULES, ""),
            network.allow,
            network.deny,
            network.hosts,
            [[rule.host, rule.path] for rule in network.requests],
            policy.protected_paths,
            {name: rule.host for name, rule in policy.tools.items()},
            policy.auto_review_model,
            list(policy.host_notes),
            [comment.entry for comment in policy.comments],
        ]

    def write_blank(self, row: Any) -> None:
        network = row.document.get("network", {}) | {"allow": [], "deny": [], "hosts": {}, "requests": []}
        self._save(
            row,
            rules=ERASED_RULES,
            network=network,
            protected_paths=[],
            tools={},
            auto_review_model=BLANK if row.document.get("auto_review_model") else "",
            host_notes={},
            comments=[],
        )


POLICIES = (
    PolicyNotes(VERSION, "notes"),
    PolicyRules(VERSION, "rules"),
    PolicyNotes(PROPOSAL, "notes"),
    PolicyRules(PROPOSAL, "rules"),
)
