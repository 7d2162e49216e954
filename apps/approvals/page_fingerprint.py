"""A fingerprint of what a page showed of a request, so that an approval can be refused if that has changed since.

A request's action and pinned files never change, and its digest names them. Its risk marks and its rehearsal can.
"""

import hashlib
import json

from apps.approvals.models import Approval, Evidence
from apps.core.errors import Conflict


def fingerprint_of(approval: Approval, evidence: Evidence | None) -> str:
    return f"{_hash_risks(approval)}.{_hash_rehearsal(evidence)}"


def require_unchanged(approval: Approval, shown: str) -> None:
    """Refuse an approval if the request is no longer as its page showed it.

    Whoever was shown no rehearsal chose not to wait for it, so its arrival matters only if it adds a risk mark.
    """
    risks, _, rehearsal = shown.partition(".")
    if risks != _hash_risks(approval):
        raise Conflict("Nothing was approved: the request's risk marks are not those on your page. Read it again.")
    if rehearsal and rehearsal != _hash_rehearsal(Evidence.objects.filter(approval=approval).first()):
        raise Conflict("Nothing was approved: the rehearsal was made again, with another result. Read it again.")


def _hash_risks(approval: Approval) -> str:
    return _hash(json.dumps(approval.risks))


def _hash_rehearsal(evidence: Evidence | None) -> str:
    if evidence is None or evidence.rehearsal is None:
        return ""
    return _hash(evidence.rehearsal.model_dump_json())


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
