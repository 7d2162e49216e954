"""Making a Celery worker into a host of runs."""

import logging
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from celery import signals

import apps.worker.turn  # noqa: F401 (it defines the task `run_turn`)
from apps.core.threads import log_and_continue
from apps.egress import registries
from apps.launcher.scheduler import start_worker_duties
from apps.runs.turns import SHARED_QUEUE, host_queue
from apps.worker.host.local_host import local_host
from apps.worker.host.presence import local_presence
from apps.worker.sandboxes import host_programs

logger = logging.getLogger(__name__)


def become_host(instance: Any, **_: Any) -> None:
    """Celery calls this before the worker takes its first task. `instance` is Celery's worker."""
    host = local_host()
    presence = local_presence()
    try:
        host.open()
        for look in (registries.configured, host_programs.renew_etc_copy):
            threading.Thread(target=_look_ahead, args=[look], name="look-ahead", daemon=True).start()
        presence.sign_on(partial(_set_taking_new_runs, instance))
        start_worker_duties(host.id)
    except Exception:  # Celery would carry on, with nobody watching for stops
        logger.exception("This worker could not become a host")
        os._exit(1)
    instance.app.amqp.queues.select_add(host_queue(host.id))
    signals.worker_ready.connect(lambda **_: _set_taking_new_runs(instance, not host.is_draining), weak=False)
    signals.worker_shutting_down.connect(lambda **_: host.begin_closing(), weak=False)
    signals.worker_shutdown.connect(lambda **_: presence.sign_off(), weak=False)


def _look_ahead(look: Callable[[], object]) -> None:
    """Find out now what the first run would otherwise wait for."""
    with log_and_continue("Looking at this machine's tools"):
        look()


def _set_taking_new_runs(worker: Any, is_wanted: bool) -> None:
    """Only the consumer's own thread may change its queues."""
    if consumer := getattr(worker, "consumer", None):
        consumer.call_soon(consumer.add_task_queue if is_wanted else consumer.cancel_task_queue, SHARED_QUEUE)
