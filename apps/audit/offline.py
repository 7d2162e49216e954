"""Checking a receipt or an evidence bundle, with no server and no database.

A receipt says what an erasure did, or how a deletion request was answered. An evidence bundle has a run's audit
entries, each with a proof that it is in the signed log. From those entries this module shows what allowed each tool
call that ran.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from apps.audit import merkle
from apps.audit.signatures import Head, RepeatedName, Unverified, Verifier, canonical_json, from_base64, parse_json

RECEIPT_KIND = "sandgate erasure receipt 1"
REQUEST_RECEIPT_KIND = "sandgate request receipt 1"
BUNDLE_KIND = "sandgate evidence bundle 1"
SALT_BYTES = 32
VERDICTS = ("action.allowed", "action.asked", "action.denied")


class UnknownFile(Unverified):
    """The file is of no kind that Sandgate signs."""


@dataclass(frozen=True)
class ProvedEntry:
    """An audit entry whose proof holds."""

    id: str
    action: str
    actor: str
    subject_id: str
    details: dict[str, Any] | None  # None if the run was erased

    def detail(self, name: str) -> Any:
        return (self.details or {}).get(name)


# The latest entry for each action and id. All verdicts share the action "verdict".
LatestEntries = dict[tuple[str, str], ProvedEntry]


def action_digest(action: dict[str, Any]) -> str:
    """Hash an action without its pinned files, because those are pinned anew when a grant is used."""
    without_pins = {name: value for name, value in action.items() if name != "pins"}
    return hashlib.sha256(canonical_json(without_pins)).hexdigest()


def check(content: bytes, key: str = "") -> list[str]:
    """Return the findings as lines, or raise Unverified. Without `key`, the file's own word on its signer is taken."""
    document, verifier = _parse(content, key)
    verifier.check_document(document)
    signed_by = name_signer(verifier, key)
    if document["kind"] == RECEIPT_KIND:
        return [
            signed_by,
            f"The erasure {document['erasure_id']} was {document['status']} at {document['checked_at']}.",
        ]
    if document["kind"] == REQUEST_RECEIPT_KIND:
        return [signed_by, f"The deletion request {document['request_id']} was closed at {document['closed_at']}."]
    return [signed_by, *_check_bundle(document, verifier)]


def name_signer(verifier: Verifier, key: str) -> str:
    if key:
        return f"Signed by {verifier}"
    return f"Signed by {verifier}\nCompare that key with one that you got from the server yourself."


def _parse(content: bytes, key: str) -> tuple[dict[str, Any], Verifier]:
    try:
        document = parse_json(content)
        if document["kind"] in (RECEIPT_KIND, REQUEST_RECEIPT_KIND, BUNDLE_KIND):
            return document, Verifier.parse(key or document["key"])
    except RepeatedName:
        raise Unverified("One of its fields comes twice, so it was changed.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise UnknownFile("It is neither a receipt nor an evidence bundle of this version, nor an export of the audit log.")


def _check_bundle(bundle: dict[str, Any], verifier: Verifier) -> list[str]:
    head = verifier.open_checkpoint(bundle["checkpoint"])
    in_log_order = sorted(bundle["entries"], key=lambda claimed: claimed["index"])
    entries = [_prove(claimed, bundle["run_id"], head) for claimed in in_log_order]
    lines = [f"All {len(entries):,} entries of {bundle['run_id']} are in the signed log."]
    if any(entry.details is None for entry in entries):
        lines.append("The run was erased, and with it what matched its executions to their verdicts.")
    else:
        lines += _explain_executions(entries)
    return lines


def _prove(claimed: dict[str, Any], bundle_run_id: str, head: Head) -> ProvedEntry:
    # The leaf's fields are those of `Entry.canonical`.
    _, entry_id, _, action, _, actor, _, run_id, subject_id, _, commitment = json.loads(claimed["leaf"])
    proof = [from_base64(step) for step in claimed["proof"]]
    if not merkle.is_included(claimed["leaf"].encode(), claimed["index"], proof, head.size, head.root):
        raise Unverified(f"{entry_id} is not in the signed log.")
    salted_details = from_base64(claimed["opening"]) if claimed["opening"] else b""
    is_erased = claimed["opening"] is None
    is_changed = not is_erased and hashlib.sha256(salted_details).hexdigest() != commitment
    if run_id != bundle_run_id or is_changed:
        raise Unverified(f"{entry_id} is about another run, or its details were changed.")
    details = json.loads(salted_details[SALT_BYTES:]) if salted_details else None
    return ProvedEntry(entry_id, action, actor, subject_id, details)


def _explain_executions(entries: list[ProvedEntry]) -> Iterator[str]:
    """Yield a line for each call that ran. Raise Unverified at one that no earlier entry allowed."""
    latest: LatestEntries = {}
    for entry in entries:
        action = "verdict" if entry.action in VERDICTS else entry.action
        about = entry.subject_id
        if entry.action in ("grant.used", "approval.requested"):
            about = entry.detail("by")  # the call, since their subject is the grant or the approval
        latest[action, str(about)] = entry
        if entry.action == "tool_call.started":
            yield f"{entry.subject_id}: {_what_allowed(entry, latest)}"


def _what_allowed(start: ProvedEntry, latest: LatestEntries) -> str:
    """Say what allowed the call to start. The entries used are taken out of `latest`, so none allows two starts."""
    call_id = start.subject_id
    verdict = latest.pop(("verdict", call_id), None)
    if verdict is None or action_digest(verdict.detail("request")) != start.detail("action_digest"):
        raise Unverified(f"{call_id} ran, and the gate had not judged that action.")
    if verdict.action != "action.denied":
        grant_use = latest.pop(("grant.used", call_id), None)
        if grant_use:
            return f"allowed by the grant {grant_use.subject_id} ({grant_use.id})"
    if verdict.action == "action.allowed":
        return f"allowed by version {verdict.detail('policy_version')} of the policy ({verdict.id})"
    if verdict.action == "action.asked":
        approved_by = _who_approved(call_id, latest)
        if approved_by:
            return approved_by
    raise Unverified(f"{call_id} ran, and no verdict or decision had allowed it.")


def _who_approved(call_id: str, latest: LatestEntries) -> str | None:
    request = latest.get(("approval.requested", call_id))
    if request is None:
        return None
    approval_id = request.subject_id
    decision = latest.pop(("approval.approved", approval_id), None)
    use = latest.pop(("approval.used", approval_id), None)
    if not decision or not use or decision.detail("digest") != request.detail("digest"):
        return None
    approvers = decision.actor
    if earlier_decision := latest.get(("approval.partly_approved", approval_id)):
        approvers = f"{earlier_decision.actor} and {decision.actor}"
    return f"approved by {approvers} ({decision.id})"
