"""The values of a list that a trace could not look for. Each is a gap, so that its request waits for a note on it."""

from collections.abc import Mapping

from apps.compliance.models import Hit, Trace
from apps.compliance.search.results import Gap
from apps.core.text import shorten

UNSEARCHABLE = "unsearchable"  # the gaps' cause
WHY = "It could not be looked for. Trace it in another form if there is one, and then clear this"
FORGOTTEN_VALUE = Gap(where="A value that the trace has forgotten", why=WHY)
SHOWN_CHARS = 200
ROWS_AT_ONCE = 1000


def record_unsearchable(trace: Trace, reasons: Mapping[str, str]) -> None:
    """Add a gap for each value. It is sealed under the trace's key, as the other values are."""
    hits = []
    for value, reason in reasons.items():
        hit = Hit(trace=trace, holder_id=trace.id, store="traces", cause=UNSEARCHABLE, gap_count=1)
        hit.fingerprint = hit.id  # the same rounded number in another list may be another person's
        hit.gap = Gap(where=f"The value “{shorten(value, SHOWN_CHARS)}”. {reason}", why=WHY)
        hits.append(hit)
    Hit.objects.bulk_create(hits, batch_size=ROWS_AT_ONCE)
