from typing import Any

from celery import signals
from django.conf import settings
from django.core.management import CommandError
from django.db import connection

from apps.launcher.base_command import PlainCommand
from apps.launcher.celery_worker import become_worker
from apps.launcher.embedded import closed_parent_problem
from apps.launcher.waiting import wait_for_installation
from apps.runs.turns import SHARED_QUEUE
from apps.worker.host.own_database import WrongDatabase, bind_folder_to_database
from sandgate_sandbox import cgroups


class Command(PlainCommand):
    help = "Runs turns and their sandboxes. SIGTERM drains it."

    def handle(self, **_: Any) -> None:
        if problem := closed_parent_problem():
            raise CommandError(problem)
        with settings.DATA.lock_for("worker") as lock:
            if lock is None:
                raise CommandError(
                    f"A worker is already running from {settings.DATA.root}. Give each its own SANDGATE_DATA_DIR."
                )
            cgroups.delegate()
            wait_for_installation()
            try:
                bind_folder_to_database()
            except WrongDatabase as error:
                raise CommandError(error.message) from error
            connection.close()
            from apps.launcher.worker_process import become_host  # it is slow to load, and `help` needn't

            signals.celeryd_after_setup.connect(become_host)
            become_worker(name="worker", queue=SHARED_QUEUE, threads=settings.WORKER_THREADS)
