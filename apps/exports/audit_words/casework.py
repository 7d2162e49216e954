"""Saying which request, trace or erasure an entry is about.

A request is named by its id. Its reference can be blanked later, and an export would keep it.
"""

from typing import Any

from apps.audit.models import Entry
from apps.exports.audit_words.results import counted, listed

SUBJECT_PREFIXES = ("request_", "trace_", "erasure_")
ERASED_KINDS = {"run_ids": "run", "file_ids": "upload", "other_ids": "other record"}


def is_about_casework(entry: Entry) -> bool:
    """An HTTP request's entries belong to a run, as does the entry that says that a run was erased."""
    return not entry.run_id and entry.subject_id.startswith(SUBJECT_PREFIXES)


def about_casework(entry: Entry, details: dict[str, Any], about: str) -> str:
    """Return `about`, which the entry's phrase gave, with the ids that tell this entry from others like it."""
    ids = entry.subject_id
    if request_id := details.get("request_id"):
        ids += f", under {request_id}"
    about = _particulars(entry.action, details) or about
    return f"{about} ({ids})" if about else ids


def _particulars(action: str, details: dict[str, Any]) -> str:
    match action:
        case "erasure.requested":
            return listed(counted(len(details[key]), noun) for key, noun in ERASED_KINDS.items() if details.get(key))
        case "erasure.signed_off":
            return str(details.get("copy") or f"{details['copy_id']} in the store “{details['store']}”")
        case "request.cleared":
            return f"{counted(details['count'], 'place')}, with a note that its receipt gives"
        case "trace.started" if details.get("values"):
            return f"for {counted(details['values'], 'value')}"
    return ""
