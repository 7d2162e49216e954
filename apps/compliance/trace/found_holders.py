"""The holders in which traces have hits, with what an officer needs in order to decide on each."""

from dataclasses import dataclass

from django.db.models import Count, Min, Q

from apps.compliance.holders import registry as holders
from apps.compliance.holders.interface import Holder
from apps.compliance.models import Trace
from apps.compliance.search.results import MatchKind
from apps.compliance.trace.request import hits_of

UNDER_HOLD = "Under a legal hold"


@dataclass(frozen=True)
class FoundHolder:
    holder: Holder
    whole_hits: int
    inside_word_hits: int

    @property
    def is_suggested(self) -> bool:
        return not self.why_kept

    @property
    def why_kept(self) -> str:
        """Return why it is not suggested for erasure, or "" if it is."""
        if self.holder.is_held:
            return UNDER_HOLD
        if not self.holder.is_erasable:
            return "Of a kind that can't be erased"
        if not self.whole_hits:
            return "With hits only inside longer words"
        return ""


def holders_with_hits(*traces: Trace) -> list[FoundHolder]:
    """Return the holders in the order in which they were searched, but those with no whole hit last."""
    is_inside_word = Q(match=MatchKind.INSIDE_WORD)
    by_holder = hits_of(*traces).order_by().values_list("holder_id")
    counted = by_holder.annotate(whole=Count("id", filter=~is_inside_word), inside=Count("id", filter=is_inside_word))
    in_order = counted.alias(first_id=Min("id")).order_by("first_id")
    counts = {holder_id: (whole, inside) for holder_id, whole, inside in in_order}
    found = [FoundHolder(holder, *counts[holder.id]) for holder in holders.describe(counts).values()]
    return sorted(found, key=lambda each: not each.whole_hits)
