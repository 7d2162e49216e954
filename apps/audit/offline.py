"""Checking a receipt or an evidence bundle, with no server and no database."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from apps.audit import merkle
from apps.audit.signatures import Unverified, Verifier, canonical_json, decode

RECEIPT, BUNDLE = "sandgate erasure receipt 1", "sandgate evidence bundle 1"
SALT_BYTES = 32
VERDICTS = ("action.allowed", "action.asked", "action.denied")


@dataclass(frozen=True)
class Proved:
    id: str
    action: str
    actor: str
    subject_id: str
    details: dict[str, Any] | None  # None if the run was erased


def action_digest(action: dict[str, Any]) -> str:
    """Without its pinned files, which are taken anew when a grant is used."""
    return hashlib.sha256(canonical_json({name: each for name, each in action.items() if name != "pins"})).hexdigest()


def check(content: bytes, key: str = "") -> list[str]:
    """Returns what it found, as lines. Without `key`, it takes the file's word for who signed it."""
    try:
        document = json.loads(content)
        if document["kind"] not in (RECEIPT, BUNDLE):
            raise KeyError
        verifier = Verifier.parse(key or document["key"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Unverified("It is neither a receipt nor an evidence bundle of this version.") from None
    verifier.check_document(document)
    lines = [f"Signed by {verifier}" + "\nCompare that key with one that you got from the server yourself." * (not key)]
    if document["kind"] == RECEIPT:
        return [*lines, f"The erasure {document['erasure_id']} was {document['status']} at {document['checked_at']}."]
    entries = list(_proved(document, verifier))
    lines.append(f"All {len(entries):,} entries of {document['run_id']} are in the signed log.")
    if any(entry.details is None for entry in entries):
        return [*lines, "The run was erased, and with it what matched its executions to their verdicts."]
    return [*lines, *match_executions(entries)]


def match_executions(entries: list[Proved]) -> Iterator[str]:
    """A line for each. Raises Unverified at one that nothing before it allowed."""
    latest: dict[tuple[str, str], Proved] = {}  # by what it is, and what it is about
    for entry in entries:
        details = entry.details or {}
        about = details.get("by") if entry.action in ("grant.used", "approval.requested") else entry.subject_id
        latest["verdict" if entry.action in VERDICTS else entry.action, str(about)] = entry
        if entry.action == "tool_call.started":
            yield f"{entry.subject_id}: {_warrant(entry, latest)}"


def _warrant(start: Proved, latest: dict[tuple[str, str], Proved]) -> str:
    """Takes out what it uses, so that nothing allows two executions."""
    verdict, call_id = latest.pop(("verdict", start.subject_id), None), start.subject_id
    if verdict is None or action_digest(_detail(verdict, "request")) != _detail(start, "action_digest"):
        raise Unverified(f"{call_id} ran, and the gate had not judged that action.")
    if verdict.action != "action.denied" and (grant := latest.pop(("grant.used", call_id), None)):
        return f"allowed by the grant {grant.subject_id} ({grant.id})"
    if verdict.action == "action.allowed":
        return f"allowed by version {_detail(verdict, 'policy_version')} of the policy ({verdict.id})"
    if verdict.action == "action.asked" and (request := latest.get(("approval.requested", call_id))):
        approval_id = request.subject_id
        decision, use = (latest.pop((f"approval.{step}", approval_id), None) for step in ("approved", "used"))
        if decision and use and _detail(decision, "digest") == _detail(request, "digest"):
            deciders = filter(None, (latest.get(("approval.partly_approved", approval_id)), decision))
            return f"approved by {' and '.join(each.actor for each in deciders)} ({decision.id})"
    raise Unverified(f"{call_id} ran, and no verdict or decision had allowed it.")


def _detail(entry: Proved, name: str) -> Any:
    return (entry.details or {}).get(name)


def _proved(bundle: dict[str, Any], verifier: Verifier) -> Iterator[Proved]:
    head = verifier.open_checkpoint(bundle["checkpoint"])
    for each in sorted(bundle["entries"], key=lambda each: each["index"]):
        _, entry_id, _, action, _, actor, _, run_id, subject_id, _, commitment = json.loads(each["leaf"])
        proof = [decode(step) for step in each["proof"]]
        if not merkle.is_included(each["leaf"].encode(), each["index"], proof, head.size, head.root):
            raise Unverified(f"{entry_id} is not in the signed log.")
        opening = each["opening"] and decode(each["opening"])
        if run_id != bundle["run_id"] or (
            opening is not None and hashlib.sha256(opening or b"").hexdigest() != commitment
        ):
            raise Unverified(f"{entry_id} is about another run, or its details were changed.")
        yield Proved(entry_id, action, actor, subject_id, json.loads(opening[SALT_BYTES:]) if opening else None)
