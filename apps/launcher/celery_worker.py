"""Starting a Celery worker with Sandgate's options."""

import os
import tempfile
import warnings

from celery import current_app, signals
from django.conf import settings

from apps.core.logs import log_uncaught_errors

OPTIONS = ("--pool=threads", "--without-gossip", "--without-mingle", "--without-heartbeat", "--disable-prefetch")


def become_worker(*, name: str, queue: str, threads: int) -> None:
    """Run the worker in this very process, so that a signal to its id reaches Celery."""
    log_uncaught_errors()
    signals.setup_logging.connect(lambda **_: None, weak=False)  # with a receiver, Celery keeps our log format
    # Root is what lets a worker give each run a uid of its own.
    warnings.filterwarnings("ignore", "You're running the worker with superuser privileges")
    os.environ["TMPDIR"] = str(settings.DATA.temporary)
    tempfile.tempdir = str(settings.DATA.temporary)
    chosen = [f"--hostname={name}@%h", f"--queues={queue}", f"--concurrency={threads}"]
    current_app.start(["--quiet", "worker", *OPTIONS, *chosen])
