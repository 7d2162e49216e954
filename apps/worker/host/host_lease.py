"""How much longer this worker's sandboxes may live.

Each check-in with Postgres is good for the lease time. Supervisors are told what is left of it, so they end by
themselves before another worker may take over, whether this one is frozen or only cut off.
"""

import time

from django.conf import settings


class HostLease:
    def __init__(self) -> None:
        self._renewed_at: float | None = None  # never, in a process that is no host

    def renew(self, checked_in_at: float) -> None:
        self._renewed_at = checked_in_at

    @property
    def seconds_left(self) -> float:
        return settings.LEASE_SECONDS - (0 if self._renewed_at is None else time.monotonic() - self._renewed_at)

    @property
    def has_lapsed(self) -> bool:
        return self.seconds_left <= 0


host_lease = HostLease()
