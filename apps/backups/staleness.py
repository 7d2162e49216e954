"""Noticing that backups have stopped."""

from datetime import timedelta
from itertools import pairwise

from django.utils import timezone

from apps.backups.models import KeyBackup

RECENT, FEWEST_FOR_A_SCHEDULE = 10, 4
SHORTEST_WAIT = timedelta(days=2)


def staleness_warning() -> str:
    """Return what operators should hear, or "" if the newest backup is fresh or none was ever taken."""
    recent = list(
        KeyBackup.objects.filter(is_written=True)
        .order_by("-created_at")
        .values_list("created_at", "expires_at")[:RECENT]
    )
    if not recent:
        return ""
    taken_at, stale_at = recent[0]
    if len(recent) >= FEWEST_FOR_A_SCHEDULE:
        longest_gap = max(later - earlier for (later, _), (earlier, _) in pairwise(recent))
        stale_at = min(stale_at, taken_at + max(2 * longest_gap, SHORTEST_WAIT))
    if timezone.now() < stale_at:
        return ""
    return f"No backup has finished since {taken_at:%Y-%m-%d %H:%M} UTC. Run `sandgate backup`, and check its schedule."
