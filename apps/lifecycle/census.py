"""Which runs have a sandbox or a process on each worker. Only the workers know, so they report it.

A worker keeps the list in its row of `Host` current. Whoever needs to be sure raises `census_asked`. The worker then
searches the kernel's tables too, and copies that number to `census_answered` together with what it found.
"""

import math
import time

from django.db import connection
from django.db.models import F

from apps.core.hints import Hint, send_hint
from apps.lifecycle.models import Host, answering_hosts

ANSWER_SECONDS = 15  # a worker that has stopped checking in is given up on sooner
POLL_SECONDS = 0.05


def take_census() -> tuple[list[Host], list[Host]]:
    """Ask every worker to look now. Return those that answered, and those that didn't and may hold something.

    Call this outside a transaction, or no worker sees the question.
    """
    answering_hosts().update(census_asked=F("census_asked") + 1)
    asked = dict(answering_hosts().values_list("id", "census_asked"))
    for host_id in asked:
        send_hint(Hint.CENSUS_ASKED, host_id)
    deadline = time.monotonic() + ANSWER_SECONDS
    while True:
        hosts = list(Host.objects.with_database_time().filter(has_exited=False).order_by("name", "id"))
        answered = [host for host in hosts if host.census_answered >= asked.get(host.id, math.inf)]
        others = [host for host in hosts if host not in answered]
        is_any_awaited = any(host.answers and host.id in asked for host in others)
        if not is_any_awaited or time.monotonic() > deadline:
            return answered, others
        connection.close()  # back to the pool for the wait
        time.sleep(POLL_SECONDS)
