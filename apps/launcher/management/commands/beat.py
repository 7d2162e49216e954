import logging
import os
import threading
from typing import Any

from celery import beat, current_app, signals

from apps.launcher.base_command import PlainCommand, require_keys_folder
from apps.launcher.celery_worker import become_worker
from apps.launcher.waiting import wait_for_installation

logger = logging.getLogger(__name__)


class Command(PlainCommand):
    help = "Runs Celery beat and the small worker for its sweeps. It needs the web process's data folder."

    def handle(self, **_: Any) -> None:
        require_keys_folder()
        wait_for_installation()
        from apps.launcher.scheduler import register_beat_tasks  # it is slow to load, and `help` needn't

        register_beat_tasks()
        beat_thread = threading.Thread(target=_run_beat, name="beat", daemon=True)
        signals.worker_ready.connect(lambda **_: beat_thread.start(), weak=False)
        become_worker(name="sweeper", queue="sweeps", threads=1)


def _run_beat() -> None:
    """Run Celery beat. If it ends, end the process, so that its supervisor restarts both beat and the worker."""
    try:
        beat.Service(current_app, scheduler_cls="celery.beat:Scheduler").start()
    except Exception:
        logger.exception("Beat failed")
    finally:
        os._exit(1)
