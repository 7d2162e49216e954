"""Backing off, and then ending a turn, when the model's replies are paid for but can't be stored.

A task that fails to store one gives up, and its turn is requeued at once, which asks the model again.
"""

import contextlib
from collections.abc import Iterator

from apps.llm.errors import ModelError
from apps.worker.host.lease import Lease, LeaseLost

COUNT_KEY = "lost replies"  # among what the worker keeps for a run between tasks
PAUSE_SECONDS = (0, 0, 2, 5)  # before a request, by the number of replies in a row that were lost
GAVE_UP = (
    f"The model's last {len(PAUSE_SECONDS)} replies could not be stored, so it was not asked again. "
    "The worker's log has the cause. Send a message to go on."
)


@contextlib.contextmanager
def counting_lost_replies(lease: Lease) -> Iterator[None]:
    """Wrap one request to the model together with the commit that stores its reply."""
    turn_id = lease.run.active_turn_id
    kept = lease.sandboxes.kept
    counted_turn_id, lost_count = kept.get(COUNT_KEY, ("", 0))
    if counted_turn_id != turn_id:
        lost_count = 0
    if lost_count >= len(PAUSE_SECONDS):
        raise ModelError("internal_error", GAVE_UP)
    if lease.lost.wait(PAUSE_SECONDS[lost_count]):
        raise LeaseLost
    try:
        yield
    except (LeaseLost, ModelError):
        raise
    except Exception:
        kept[COUNT_KEY] = (turn_id, lost_count + 1)
        raise
    kept.pop(COUNT_KEY, None)
