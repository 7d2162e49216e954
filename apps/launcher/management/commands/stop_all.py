from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from apps.audit.log import SYSTEM
from apps.core.errors import Unavailable
from apps.core.outages import DATABASE_FAILURES
from apps.launcher.base_command import ServiceCommand
from apps.launcher.database_check import UnusableDatabase, database_problem
from apps.lifecycle.bulk_resume import resume_each
from apps.lifecycle.bulk_stop import check_stop, counted_runs, lift, turn_switch_on
from apps.lifecycle.deferred_stops.deferring import defer
from apps.lifecycle.deferred_stops.store import DeferredStop
from apps.runs.models import Halt, Run

CONFIRM_SECONDS = 30


class Command(ServiceCommand):
    help = "Stops every run of every project, and refuses new ones until that is lifted."

    def add_arguments(self, parser: CommandParser) -> None:
        choice = parser.add_mutually_exclusive_group(required=True)
        choice.add_argument("--reason")
        choice.add_argument("--lift", action="store_true", dest="lifts")
        parser.add_argument("--resume", action="store_true", dest="resumes", help="with --lift: the runs it stopped")

    def execute(self, *args: Any, **options: Any) -> Any:
        """Defer a stop while Postgres is down, where any other command would be refused."""
        is_running = settings.EXTERNAL_DATABASE_URL or settings.DATA.is_served()
        is_stop = bool((options["reason"] or "").strip())
        if is_stop and is_running and not _can_use_database():
            self._defer_stop(options["reason"])
            return None
        return super().execute(*args, **options)

    def _defer_stop(self, reason: str) -> None:
        try:
            deferred = defer(_everything(), SYSTEM, reason)
        except Unavailable as error:
            raise CommandError(error.message) from error
        self.stdout.write(deferred.message)

    def handle(self, *, reason: str | None, lifts: bool, resumes: bool, **_: Any) -> None:
        if resumes and not lifts:
            raise CommandError("--resume goes with --lift.")
        if not lifts:
            self.stdout.write(_stop_everything(reason or ""))
            return
        halts = list(Halt.objects.all())
        lift(halts, SYSTEM)
        if resumes:
            self._resume_runs_of(halts)
        else:
            self.stdout.write("New runs can start. Those that were stopped stay stopped.")

    def _resume_runs_of(self, halts: list[Halt]) -> None:
        runs = Run.objects.filter(halted_at__in=[halt.created_at for halt in halts]).order_by("id")
        resumed = resume_each(runs.values_list("id", flat=True), SYSTEM)
        self.stdout.write(f"New runs can start. Resumed {counted_runs(len(resumed.run_ids))}.")
        for run_id, why in resumed.refused.items():
            self.stdout.write(f"{run_id} was not resumed. {why}")


def _can_use_database() -> bool:
    try:
        return database_problem() is None
    except UnusableDatabase:
        return False


def _stop_everything(reason: str) -> str:
    try:
        stopped = turn_switch_on(actor=SYSTEM, reason=reason)
    except DATABASE_FAILURES:
        return defer(_everything(), SYSTEM, reason).message
    return check_stop(stopped, CONFIRM_SECONDS).summary


def _everything() -> DeferredStop:
    return DeferredStop(project_ids=None, is_switch=True)
