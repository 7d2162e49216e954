"""A worker's row in Postgres: checking in, noticing a drain, and signing off."""

import contextlib
import functools
import logging
import math
import shutil
import socket
import threading
import time
from collections.abc import Callable
from importlib.metadata import version

from django.conf import settings
from django.db import DatabaseError, connection
from django.db.models.functions import Now

from apps.core.threads import log_and_continue
from apps.lifecycle.models import SILENCE_LIMIT, Host, answering_hosts
from apps.worker.host.host_lease import host_lease
from apps.worker.host.lease_upkeep import requeue_abandoned_turns
from apps.worker.host.local_host import LocalHost, local_host
from apps.worker.sandboxes.run_folder import worker_tag
from apps.worker.workspace.idle import save_files, unsaved_runs
from sandgate_sandbox import mount_tables

logger = logging.getLogger(__name__)
CHECK_IN_SECONDS = min(1, settings.LEASE_SECONDS / 8)


class Presence:
    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._version = version("sandgate")
        self._set_taking_new_runs: Callable[[bool], None] = lambda _: None
        self._checked_in_at = -math.inf
        self._checking_in = threading.Lock()
        self._has_signed_off = False

    def sign_on(self, set_taking_new_runs: Callable[[bool], None]) -> None:
        """`set_taking_new_runs` is called whenever an operator begins or ends a drain."""
        self._set_taking_new_runs = set_taking_new_runs
        Host.objects.filter(id=self._host.id).update(live_run_ids=[])  # those were its predecessor's
        self._report()
        connection.close()

    def check_in(self) -> None:
        try:
            with self._checking_in:
                if not self._has_signed_off:
                    self._report()
        except Exception as error:
            logger.warning("%s could not check in: %s", self._host.id, type(error).__name__)
            connection.close()

    def touch_pulse_file(self) -> None:
        with contextlib.suppress(DatabaseError, OSError):  # the file's age will show that
            if answering_hosts().filter(id=self._host.id).exists():
                settings.DATA.mark_alive("worker")

    def sign_off(self) -> None:
        """Call this once the tasks have returned. A run that is saved here can go on at once on another worker."""
        host = self._host
        processes_left = sum(host.end_run(sandboxes.run_id) for sandboxes in host.runs)
        mount_tables.kill_orphans(worker_tag())
        with log_and_continue("saving workspaces"):
            requeue_abandoned_turns(host)
            for run_id in unsaved_runs(host).values_list("id", flat=True):
                with log_and_continue("saving a workspace"):
                    save_files(host, run_id)
        self._has_signed_off = True
        self._checking_in.acquire(timeout=SILENCE_LIMIT.total_seconds())  # a late check-in would undo the next line
        with log_and_continue("signing off"):
            Host.objects.filter(id=host.id).update(has_exited=not processes_left, busy_slots=0, sandboxes=0)

    def _report(self) -> None:
        host = self._host
        began = time.monotonic()
        row = Host.objects.filter(id=host.id)
        facts = self._facts()
        if not row.update(**facts):
            Host.objects.create(id=host.id, **facts)

        if host_lease.has_lapsed:
            logger.warning("%s was out of touch for longer than its lease, and ends its sandboxes", host.id)
            host.give_up_all_runs()
        host_lease.renew(began)
        if began - self._checked_in_at > SILENCE_LIMIT.total_seconds():
            host.in_touch_since = began
        self._checked_in_at = began

        is_draining = row.filter(is_draining=True).exists()
        if is_draining != host.is_draining:
            host.is_draining = is_draining
            self._set_taking_new_runs(not is_draining)

    def _facts(self) -> dict[str, object]:
        host = self._host
        free_bytes = shutil.disk_usage(settings.DATA.runs).free
        return {
            "name": socket.gethostname()[:100],
            "version": self._version,
            "has_exited": False,
            "region": settings.REGION,
            "offers": host.available_backends,
            "seen_at": Now(),
            "is_closing": host.is_closing,
            "slots": settings.WORKER_THREADS,
            "busy_slots": sum(lease.run.is_active for lease in host.leases),
            "sandboxes": sum(len(sandboxes.live) for sandboxes in host.runs),
            "free_bytes": free_bytes,
            "is_low_on_disk": free_bytes < settings.LOW_DISK_BYTES,
        }


@functools.cache
def local_presence() -> Presence:
    return Presence(local_host())
