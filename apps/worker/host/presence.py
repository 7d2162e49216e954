"""A host's row in Postgres: checking in, draining, and signing off."""

import logging
import math
import shutil
import socket
import threading
import time
from collections.abc import Callable
from importlib.metadata import version

from django.conf import settings
from django.db import connection
from django.db.models.functions import Now

from apps.core.prepared import Lookout, Slot
from apps.core.threads import log_and_continue
from apps.lifecycle.models import SILENCE_LIMIT, Host
from apps.worker.host.host_lease import host_lease
from apps.worker.host.local_host import LocalHost
from apps.worker.host.watch import requeue_abandoned
from apps.worker.sandboxes.run_folder import worker_tag
from apps.worker.workspace.idle import save_files, unsaved_runs
from sandgate_sandbox import mount_tables

logger = logging.getLogger(__name__)
CHECK_IN_SECONDS = min(1, settings.LEASE_SECONDS / 8)
_draining = Lookout(lambda: Host.objects.filter(id=Slot("id"), is_draining=True))


class Presence:
    def __init__(self, host: LocalHost, take_new_runs: Callable[[bool], None]) -> None:
        self._host, self._take_new_runs = host, take_new_runs
        self._identity = {"name": socket.gethostname()[:100], "version": version("sandgate"), "has_exited": False}
        self._checked_in_at = -math.inf
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._keep_in_touch, name="presence", daemon=True)

    def start(self) -> None:
        Host.objects.filter(id=self._host.id).update(live_run_ids=[])  # its predecessor's
        self._check_in()
        connection.close()
        self._thread.start()

    def sign_off(self) -> None:
        """Once the tasks have returned. Whatever is saved here can go on at once on another worker."""
        host, left = self._host, 0
        for sandboxes in host.runs:
            left += host.halt(sandboxes.run_id)
        mount_tables.kill_orphans(worker_tag())
        with log_and_continue("saving workspaces"):
            requeue_abandoned(host)
            for run_id in unsaved_runs(host).values_list("id", flat=True):
                with log_and_continue("saving a workspace"):
                    save_files(host, run_id)
        self._leaving.set()
        self._thread.join(SILENCE_LIMIT.total_seconds())
        with log_and_continue("signing off"):
            Host.objects.filter(id=host.id).update(has_exited=not left, busy_slots=0, sandboxes=0)

    def _keep_in_touch(self) -> None:
        """It keeps its connection, so that a busy pool can't cost the host its lease."""
        while not self._leaving.wait(CHECK_IN_SECONDS):
            try:
                self._check_in()
            except Exception as error:
                logger.warning("%s could not check in: %s", self._host.id, type(error).__name__)
                connection.close()

    def _check_in(self) -> None:
        host, began, free = self._host, time.monotonic(), shutil.disk_usage(settings.DATA.runs).free
        report = {
            **self._identity,
            "region": settings.REGION,
            "offers": host.offers,
            "seen_at": Now(),
            "is_closing": host.is_closing,
            "slots": settings.WORKER_THREADS,
            "busy_slots": sum(lease.run.is_active for lease in host.leases),
            "sandboxes": sum(len(sandboxes.live) for sandboxes in host.runs),
            "free_bytes": free,
            "is_low_on_disk": free < settings.LOW_DISK_BYTES,
        }
        if not Host.objects.filter(id=host.id).update(**report):
            Host.objects.create(id=host.id, **report)
        if host_lease.has_lapsed:
            logger.warning("%s was out of touch for longer than its lease, and ends its sandboxes", host.id)
            host.let_go()
        host_lease.renew(began)
        if began - self._checked_in_at > SILENCE_LIMIT.total_seconds():
            host.in_touch_since = began
        self._checked_in_at = began
        if (is_draining := _draining.sees_any(id=host.id)) != host.is_draining:
            host.is_draining = is_draining
            self._take_new_runs(not is_draining)
