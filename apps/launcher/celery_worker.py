import os
import tempfile

from celery import current_app
from django.conf import settings

from apps.core.logs import log_uncaught_errors

OPTIONS = ("--pool=threads", "--without-gossip", "--without-mingle", "--without-heartbeat", "--disable-prefetch")


def become_worker(*, name: str, queue: str, threads: int) -> None:
    """This very process, so that a signal to its id reaches Celery."""
    log_uncaught_errors()
    os.environ["TMPDIR"] = tempfile.tempdir = str(settings.DATA.temporary)
    chosen = [f"--hostname={name}@%h", f"--queues={queue}", f"--concurrency={threads}"]
    current_app.start(["--quiet", "worker", *OPTIONS, *chosen])
