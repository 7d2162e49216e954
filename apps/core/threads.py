"""Helpers for background threads, which must outlive the failures of the work that they do."""

import contextlib
import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator

from django.db import connection

from apps.core.errors import NotFound
from sandgate_sandbox.errors import ExecutorAway

logger = logging.getLogger(__name__)


class Overtaken(Exception):
    """Something ordinary happened meanwhile, such as a stop, and the work is no longer wanted."""

    deserves_a_warning = False


@contextlib.contextmanager
def log_and_continue(activity: str) -> Iterator[None]:
    """Log any error of the block instead of raising it. Then give the thread's database connection back."""
    try:
        yield
    except NotFound:
        pass  # the run was deleted meanwhile
    except ExecutorAway:
        pass  # the run's page says that its executor is not connected
    except Overtaken as error:
        if error.deserves_a_warning:
            logger.warning("At %s: %s", activity, type(error).__name__)
    except Exception:
        logger.exception("Failed at %s", activity)
    finally:
        connection.close()


class KeyedThreads:
    """Runs slow work on a thread for each key, such as a run's id. A key never has two threads at once."""

    def __init__(self, activity: str, at_once: float = math.inf) -> None:
        self._activity = activity
        self._at_once = at_once
        self._threads: dict[str, threading.Thread] = {}

    @property
    def busy(self) -> int:
        return sum(thread.is_alive() for thread in self._threads.values())

    def start(self, work: Callable[[str], object], keys: Iterable[str]) -> None:
        """Call `work(key)` for each key that has no thread yet, as far as there is room. The others are skipped."""
        self._threads = {key: thread for key, thread in self._threads.items() if thread.is_alive()}
        for key in keys:
            if key not in self._threads and len(self._threads) < self._at_once:
                self._threads[key] = threading.Thread(target=self._run, args=[work, key], daemon=True)
                self._threads[key].start()

    def _run(self, work: Callable[[str], object], key: str) -> None:
        with log_and_continue(f"{self._activity} for {key}"):
            work(key)
