"""Turning entries into rows that say who did what, why, and what came of it.

The words are made when an entry is read, so they add no store of a run's content. A row quotes only the run that its
entry names, which is what lets an export be listed as a copy of exactly its entries' runs.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from apps.approvals.models import Approval, Preview
from apps.audit.log import SYSTEM
from apps.audit.models import Entry
from apps.core.text import HIDDEN_CHARACTER
from apps.egress.models import Connection
from apps.exports.audit_words import results
from apps.exports.audit_words.actions import noun_for, object_of
from apps.exports.audit_words.casework import about_casework, is_about_casework
from apps.exports.audit_words.catalog import EXCEPTIONS, PHRASES, Phrase
from apps.exports.audit_words.facts import Facts, Subject, details_of
from apps.exports.audit_words.results import listed
from apps.policy.actions import Action, ActionKind
from apps.pull_requests.models import PullRequest
from apps.runs.models import Artifact, Tombstone
from apps.sealing.errors import KeyGone
from apps.sealing.values import BrokenSeal

MODEL_ACTOR_ID = "model"
MAX_CHARACTERS = 2000  # of each part of a row. The details have the rest
REASON_DETAILS = ("reason", "rationale", "because", "cause")
ERASED = "The details are erased: they were destroyed with the run."
UNREADABLE = (
    "The details can't be read, though its run was never erased. "
    "Tell whoever runs this server that a key is missing or the data is damaged."
)


@dataclass(frozen=True)
class Row:
    entry: Entry
    details: dict[str, Any] | None
    what: str  # "Approved a command"
    about: str = ""  # the command
    reason: str = ""
    result: str = ""
    action: Action | None = None  # what the gate judged, if the entry is about that

    @property
    def description(self) -> str:
        return f"{self.what}: {self.about}" if self.about else self.what

    @property
    def exception(self) -> str:
        return EXCEPTIONS.get(self.entry.exception, self.entry.exception)

    @property
    def is_unreadable(self) -> bool:
        return self.result == UNREADABLE


def rows_for(entries: Sequence[Entry]) -> list[Row]:
    """Describe the entries. This makes the same number of queries for any number of them."""
    all_details = [details_of(entry) for entry in entries]
    mentioned_ids = [str(details["by"]) for details in all_details if details and "by" in details]
    facts = Facts(entries, mentioned_ids)
    return [_row(entry, details, facts) for entry, details in zip(entries, all_details, strict=True)]


def _row(entry: Entry, details: dict[str, Any] | None, facts: Facts) -> Row:
    phrase = PHRASES.get(entry.action, Phrase(entry.action))
    is_erased = entry.run_id in facts.erased_run_ids  # this holds a moment before every process has dropped the key
    if details is not None and not is_erased:
        with contextlib.suppress(KeyGone, BrokenSeal):
            return _full_row(entry, details, phrase, facts)
        is_erased = Tombstone.objects.filter(run_id=entry.run_id).exists()  # it may have been erased just now
    what = phrase.label + _how_it_was_decided(entry, {}, facts)
    if _is_verdict_on_reading(entry):
        what = "The gate allowed listing, opening or downloading a workspace's files"
    return Row(entry, None, _one_line(what), result=ERASED if is_erased else UNREADABLE)


def _is_verdict_on_reading(entry: Entry) -> bool:
    """The only other verdict that is recorded for a person is on their pull request."""
    is_for_a_person = entry.action == "action.allowed" and entry.actor_id != SYSTEM.id
    return is_for_a_person and not entry.subject_id.startswith(f"{PullRequest.id_prefix}_")


def _full_row(entry: Entry, details: dict[str, Any], phrase: Phrase, facts: Facts) -> Row:
    approval = facts.approvals.get(entry.subject_id)
    subject = facts.subjects.get(details.get("by") or entry.subject_id)
    action = _action_of(details, approval, subject)
    what = phrase.of_action.format(noun_for(action)) if action and phrase.of_action else phrase.label
    what += _how_it_was_decided(entry, details, facts)
    about = _filled_in(phrase.about, details)
    if action and not about:
        about = object_of(action)
    if is_about_casework(entry):
        about = about_casework(entry, details, about)
    reason = next((str(details[name]) for name in REASON_DETAILS if details.get(name)), "")
    result = _result(entry, action, subject, facts)
    return Row(entry, details, _one_line(what), _one_line(about), _one_line(reason), _one_line(result), action)


def _action_of(details: dict[str, Any], approval: Approval | None, subject: Subject | None) -> Action | None:
    if "request" in details:
        with contextlib.suppress(ValidationError):
            return Action.model_validate(details["request"])
    if approval:
        return approval.action
    if subject is None:
        return None
    if isinstance(subject, Connection):
        return Action(kind=ActionKind.NETWORK, host=subject.details.host, port=subject.details.port)
    if isinstance(subject, Artifact):
        return Action(kind=ActionKind.EXPORT, paths=[] if subject.is_deleted else [subject.path])
    if isinstance(subject, Preview):
        return subject.approval.action
    return subject.action


def _how_it_was_decided(entry: Entry, details: dict[str, Any], facts: Facts) -> str:
    """Return what follows "Approved a command", where that alone would leave someone or something out."""
    if entry.action == "approval.advised":
        advice = details.get("advice")
        return f" (auto-review would {advice} it)" if advice else ""
    if entry.actor_id == MODEL_ACTOR_ID:
        return " by auto-review"
    if entry.action == "approval.approved":
        return _who_else_approved(entry, details, facts)
    if entry.action in ("grant.used", "grant.revoked"):
        makers = results.makers_of(entry.subject_id, facts)
        return f" from {listed(makers)}" if makers else ""
    if entry.action == "grant.created" and "scope" in details:
        others = [name for name in results.makers_of(entry.subject_id, facts) if name != entry.actor_name]
        together = f", together with {listed(others)}" if others else ""
        return f" for the {details['scope']}{together}"
    return ""


def _who_else_approved(entry: Entry, details: dict[str, Any], facts: Facts) -> str:
    if grant_id := details.get("grant_id"):
        return f" under a grant from {listed(results.makers_of(grant_id, facts))}"
    words = ""
    others = [name for name in results.approvers_of(entry.subject_id, facts) if name != entry.actor_name]
    if others and entry.actor_id == SYSTEM.id:
        words = f", on the earlier approval by {listed(others)}"
    elif others:
        words = f", together with {listed(others)}"
    if grant := facts.grant_made_by.get(entry.subject_id):
        words += f", and made a grant for the {grant.scope}"
    return words


def _result(entry: Entry, action: Action | None, subject: Subject | None, facts: Facts) -> str:
    if approval := facts.approvals.get(entry.subject_id):
        return results.result_of_approval(approval, entry, facts)
    if entry.action == "grant.created" and entry.subject_id in facts.grants:
        return results.result_of_grant(facts.grants[entry.subject_id])
    if entry.action == "action.denied" and action:
        return f"{results.not_done(action)}."
    is_about_an_execution = entry.action.startswith(("action.", "tool_call.", "grant.", "pull_request.", "process."))
    if subject and is_about_an_execution:
        return results.result_of_subject(subject, facts)
    return ""


def _filled_in(template: str, details: dict[str, Any]) -> str:
    """Return "" if the entry lacks a detail that the template names, as one from an earlier release can."""
    if not template:
        return ""
    try:
        return template.format_map({name: _as_text(value) for name, value in details.items()})
    except KeyError:
        return ""


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or value in ("", [], {}):
        return "none"
    if isinstance(value, list):
        return ", ".join(_as_text(each) for each in value)
    if isinstance(value, dict):
        return "; ".join(f"{name.replace('_', ' ')}: {_as_text(each)}" for name, each in value.items())
    return str(value)


def _one_line(text: str) -> str:
    """Spell out line breaks and hidden characters, so that no text can pass for another row, or read as it isn't."""
    text = text.strip()
    if len(text) > MAX_CHARACTERS:
        text = f"{text[:MAX_CHARACTERS]}… ({len(text) - MAX_CHARACTERS:,} more characters)"
    if text.isascii() and text.isprintable():
        return text
    text = text.replace("\n", " ⏎ ").replace("\t", " ")
    return HIDDEN_CHARACTER.sub(lambda hidden: f"<U+{ord(hidden[0]):04X}>", text)
