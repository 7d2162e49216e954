"""Work that is done again and again, and must outlive its own failures."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

from django.db import InterfaceError, OperationalError, connection

from apps.core.errors import NotFound
from apps.execution.lease import LeaseLost
from apps.sandboxes.protocol import Away
from apps.sealing.keys import KeyGone, KeysUnavailable

logger = logging.getLogger(__name__)
OUTAGES = (OperationalError, InterfaceError, KeysUnavailable)


@contextlib.contextmanager
def surviving(duty: str) -> Iterator[None]:
    """One failed duty must not end a thread that others rely on. The next round tries it again."""
    try:
        yield
    except (NotFound, LeaseLost):
        pass  # the run was deleted or claimed meanwhile
    except Away:
        pass  # the run's page says so
    except KeyGone:
        logger.warning("At %s, a key was gone", duty)
    except Exception:
        logger.exception("Failed at %s", duty)
    finally:
        connection.close()


class Errands:
    """Gives each run's slow work a thread of its own, and never two to one run."""

    def __init__(self, duty: str, at_once: float = float("inf")) -> None:
        self._duty, self._at_once = duty, at_once
        self._threads: dict[str, threading.Thread] = {}

    @property
    def busy(self) -> int:
        return sum(thread.is_alive() for thread in self._threads.values())

    def send(self, work: Callable[[str], object], run_ids: list[str]) -> None:
        self._threads = {run_id: thread for run_id, thread in self._threads.items() if thread.is_alive()}
        for run_id in run_ids:
            if run_id not in self._threads and len(self._threads) < self._at_once:
                self._threads[run_id] = threading.Thread(target=self._run, args=[work, run_id], daemon=True)
                self._threads[run_id].start()

    def _run(self, work: Callable[[str], object], run_id: str) -> None:
        with surviving(f"{self._duty} for {run_id}"):
            work(run_id)
