"""A file that a worker touches while it checks in, so that a container's health check needn't start Python."""

import threading
import time

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from apps.lifecycle.models import answering_hosts
from apps.worker.host.local_host import local_host

SECONDS = 5


def start_pulse() -> None:
    threading.Thread(target=_pulse, name="pulse", daemon=True).start()


def _pulse() -> None:
    while True:
        try:
            if answering_hosts().filter(id=local_host().id).exists():
                settings.DATA.pulse("worker")
        except (DatabaseError, OSError):
            pass  # the file's age says it
        finally:
            connection.close()
        time.sleep(SECONDS)
