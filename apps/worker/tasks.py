import importlib
import logging
import os
import warnings
from functools import partial
from typing import Any

from celery import shared_task, signals
from django.db import connection

from apps.runs.turns import SHARED_QUEUE, host_queue
from apps.sealing.errors import OUTAGES
from apps.worker.host.local_host import local_host
from apps.worker.host.presence import Presence
from apps.worker.host.watch import Watch

logger = logging.getLogger(__name__)
# Root is what lets a worker give each run a uid of its own.
warnings.filterwarnings("ignore", "You're running the worker with superuser privileges")


@shared_task(name="run_turn")
def run_turn(run_id: str) -> None:
    from apps.worker.turn import drive

    try:
        drive(local_host(), run_id)
    except OUTAGES as error:
        logger.warning("The task for %s met an outage (%s); its turn will be requeued", run_id, type(error).__name__)
    except Exception:  # Celery would log the exception's text, which can quote the run
        logger.exception("The task for %s failed; the sweep will requeue its turn", run_id)
    finally:
        connection.close()


@signals.celeryd_after_setup.connect
def become_host(instance: Any, **_: Any) -> None:
    """A worker that serves turns is a host, and also serves a queue of its own."""
    queues = instance.app.amqp.queues
    if SHARED_QUEUE not in queues.consume_from:
        return
    try:
        importlib.import_module("apps.worker.turn")  # it brings the large openai package, which only a host needs
        host = local_host()
        host.open()
        presence = Presence(host, partial(_take_new_runs, instance))
        presence.start()
        Watch(host).start()
    except Exception:  # Celery would carry on, with nobody watching for stops
        logger.exception("This worker could not become a host")
        os._exit(1)
    queues.select_add(host_queue(host.id))
    signals.worker_ready.connect(lambda **_: _take_new_runs(instance, not host.is_draining), weak=False)
    signals.worker_shutting_down.connect(lambda **_: host.begin_closing(), weak=False)
    signals.worker_shutdown.connect(lambda **_: presence.sign_off(), weak=False)


def _take_new_runs(worker: Any, wanted: bool) -> None:
    """Only the consumer's own thread may change its queues."""
    if consumer := getattr(worker, "consumer", None):
        consumer.call_soon(consumer.add_task_queue if wanted else consumer.cancel_task_queue, SHARED_QUEUE)


@signals.setup_logging.connect
def keep_django_logging(**_: Any) -> None:
    """With a receiver here, Celery leaves our discreet log format alone."""
