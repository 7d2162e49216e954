"""What the audit log's page adds to its rows: whose run each is about, and links to requests, traces and receipts.

None of this is exported, because a request's reference can be blanked later.
"""

from collections.abc import Sequence
from typing import NamedTuple

from django.urls import reverse

from apps.accounts.access import Access
from apps.audit.models import Entry
from apps.compliance import casework
from apps.compliance.models import DeletionRequest, Erasure, Trace, officers_projects


class Link(NamedTuple):
    text: str
    url: str


def run_owners(entries: Sequence[Entry]) -> dict[str, str]:
    """Return each run's owner. They are the actor of its first entry, which outlives an erasure."""
    run_ids = {entry.run_id or "none" for entry in entries}  # "" would match each entry that has no run
    return dict(Entry.objects.filter(action="run.created", run_id__in=run_ids).values_list("run_id", "actor_name"))


def casework_links(entries: Sequence[Entry], access: Access) -> dict[str, list[Link]]:
    """Return the links for each subject that is a request, a trace or an erasure which the reader may open."""
    ids = {entry.subject_id for entry in entries}
    links: dict[str, list[Link]] = {}
    for request in casework.visible(DeletionRequest, access).filter(id__in=ids).defer("sealed_receipt"):
        links[request.id] = _to_request(request, access)
    traces = casework.visible(Trace, access).filter(id__in=ids).select_related("request")
    for trace in traces.defer("sealed_values", "value_digests", "request__sealed_receipt"):
        links[trace.id] = [Link("The trace", reverse("trace", args=[trace.id]))]
        links[trace.id] += _to_request(trace.request, access)
    erasures = casework.visible(Erasure, access).filter(id__in=ids).select_related("request")
    for erasure in erasures.defer("receipt", "request__sealed_receipt"):
        links[erasure.id] = [Link(f"The receipt for {erasure.in_words}", reverse("erasure", args=[erasure.id]))]
        links[erasure.id] += _to_request(erasure.request, access)
    return links


def _to_request(request: DeletionRequest | None, access: Access) -> list[Link]:
    """A request can span more projects than its erasure does."""
    if request is None or not set(request.project_ids) <= set(officers_projects(access)):
        return []
    return [Link(f"Request {request.reference}", reverse("deletion_request", args=[request.id]))]
