"""What "Where did it go?" leaves out, in sentences."""

from dataclasses import dataclass, field

from django.db.models import Q, QuerySet, Sum

from apps.backends import catalog
from apps.compliance.flow.records import MAX_ROWS, RunRecords
from apps.compliance.flow.shapes import Flow
from apps.compliance.models import Erasure, Hit, Trace
from apps.compliance.search.results import MatchKind

ALWAYS = (
    "Runs that were erased or had no hit, and what they sent. A run can pass data on and keep none of it.",
    "What people read on Sandgate's pages or through its APIs, such as a transcript, and what they did with it.",
    "Backups, your own outside stores, and whatever a recipient passed on. Each run's data map lists its other copies.",
)


@dataclass
class Omissions:
    """What was met while the flow was built. The sets hold the ids of runs or other holders."""

    holders_beyond_limit: int = 0
    has_too_many_downloads: bool = False
    with_too_many_hits: set[str] = field(default_factory=set)
    with_too_many_rows: set[str] = field(default_factory=set)
    with_unrecorded_network: set[str] = field(default_factory=set)
    with_unplaced_hits: set[str] = field(default_factory=set)

    def note(self, records: RunRecords) -> None:
        run = records.run
        if records.is_cut:
            self.with_too_many_rows.add(run.id)
        kind = catalog.KINDS.get(run.backend)
        if run.has_sandbox and kind and not kind.enforces(catalog.Control.NETWORK):
            self.with_unrecorded_network.add(run.id)
        if any(not each.row_id and each.store != "workspace" for each in records.sightings):
            self.with_unplaced_hits.add(run.id)


def erasure_ids(trace: Trace) -> list[str]:
    """Return the erasures that removed the trace's hits, and its request's, whose runs a later trace can't find."""
    related = Q(key_ids__contains=[trace.id])
    if trace.request_id:
        trace_ids = list(Trace.objects.filter(request_id=trace.request_id).values_list("id", flat=True))
        related = Q(request_id=trace.request_id) | Q(key_ids__overlap=trace_ids)
    return list(Erasure.objects.filter(related).order_by("id").values_list("id", flat=True))


def unsearched_count(findings: QuerySet[Hit]) -> int:
    return int(findings.exclude(gap_count=0).aggregate(places=Sum("gap_count", default=0))["places"])


def sentences(trace: Trace, flow: Flow, findings: QuerySet[Hit], omissions: Omissions) -> list[str]:
    """Return the sentences, with those that are particular to this trace first."""
    inside_words = findings.filter(gap_count=0, match=MatchKind.INSIDE_WORD).order_by().values("holder_id").distinct()
    counted = [
        (
            len(flow.erasure_ids),
            "Erasures that have removed what this trace or its request found: {}. "
            "Their receipts list the copies outside.",
        ),
        (flow.unsearched_count, "Places that the trace could not search: {}. Its own page names them."),
        (inside_words.count(), "Runs and others with hits inside a longer word, which don't count here: {}."),
        (omissions.holders_beyond_limit, "Runs and others with hits that are too many for one picture: {}."),
        (
            len(omissions.with_too_many_hits),
            "Runs or files with more hits than a trace keeps: {}. Some of their links are shown only as possible.",
        ),
        (
            len(omissions.with_too_many_rows),
            f"Runs with over {MAX_ROWS:,} steps, connections or downloads: {{}}. Their later ones are not shown.",
        ),
        (
            len(omissions.with_unrecorded_network),
            "Runs on a backend whose connections Sandgate can't see: {}. They may have sent it to any host.",
        ),
        (
            len(omissions.with_unplaced_hits),
            "Runs whose hits have no time, because they were picked by metadata or traced by an earlier release: {}. "
            "All that they did is shown as possible.",
        ),
    ]
    found = [sentence.format(f"{count:,}") for count, sentence in counted if count]
    if omissions.has_too_many_downloads:
        found.append(f"Exports of the audit log, or downloads of uploads, after the first {MAX_ROWS:,}.")
    if trace.was_cut_short:
        found.insert(0, "Whatever the trace had not searched when it ended early.")
    return [*found, *ALWAYS]
