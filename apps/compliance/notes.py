"""Keeping traced values out of what people write under a request, all of which outlives its erasures."""

from collections.abc import Iterable

from django.db.models import Model, Q, QuerySet

from apps.compliance.models import DeletionRequest, Erasure, Hit, OutsideCopy
from apps.compliance.trace.digests import without_digested_values
from apps.compliance.trace.redaction import without_traced_values


class Blanker:
    """Blanks the values of a request's traces, also those that an erasure has destroyed."""

    def __init__(self, request: DeletionRequest) -> None:
        self._request_id = request.id
        self._traces = list(request.traces.all())

    def blank(self, text: str) -> str:
        text = without_traced_values(text, self._traces)
        return without_digested_values(text, self._request_id, self._traces)

    def blank_stored(self, rows: Iterable[Model], name: str) -> None:
        for row in rows:
            text = getattr(row, name)
            blanked = self.blank(text) if text else text
            if blanked != text:
                setattr(row, name, blanked)
                row.save(update_fields=[f"sealed_{name}"])
                # The receipt would otherwise list the text as found and kept.
                Hit.objects.filter(trace__in=self._traces, holder_id=f"{name}.{row.pk}").delete()


def blank_for_erasure(text: str, erasure: Erasure) -> str:
    """Return a note on the erasure, without the values of any open request that waits for the erasure."""
    waiting = Q(id=erasure.request_id) | Q(traces__id__in=erasure.key_ids)
    for request in DeletionRequest.objects.filter(waiting, closed_at=None).distinct():
        text = Blanker(request).blank(text)
    return text


def blank_earlier_notes(blanker: Blanker, request: DeletionRequest, erasures: QuerySet[Erasure]) -> None:
    """Check all notes once more, since a value may have been traced only after a note was written."""
    blanker.blank_stored(request.clearings.all(), "note")
    blanker.blank_stored(erasures.defer("receipt"), "reason")
    blanker.blank_stored(OutsideCopy.objects.filter(erasure__in=erasures), "note")
