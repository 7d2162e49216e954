"""Noticing that backups have stopped.

The newest backup is stale once its keys expire. If there are enough backups to show a schedule, it is stale sooner:
after twice the longest recent gap between them.
"""

from datetime import timedelta
from itertools import pairwise

from django.utils import timezone

from apps.backups.models import KeyBackup

RECENT_BACKUPS = 10
FEWEST_FOR_A_SCHEDULE = 4
SHORTEST_WAIT = timedelta(days=2)


def staleness_warning() -> str:
    """Return what operators should hear, or "" if the newest backup is fresh or none was ever taken."""
    written = KeyBackup.objects.filter(is_written=True).order_by("-created_at")
    recent = list(written.values_list("created_at", "expires_at")[:RECENT_BACKUPS])
    if not recent:
        return ""
    taken_at, stale_at = recent[0]
    if len(recent) >= FEWEST_FOR_A_SCHEDULE:
        times = [created_at for created_at, _ in recent]
        longest_gap = max(later - earlier for later, earlier in pairwise(times))
        stale_at = min(stale_at, taken_at + max(2 * longest_gap, SHORTEST_WAIT))
    if timezone.now() < stale_at:
        return ""
    return f"No backup has finished since {taken_at:%Y-%m-%d %H:%M} UTC. Run `sandgate backup`, and check its schedule."
