"""The table of all periodic work, in the worker and in beat.

To add a duty, write a function in the app that owns the subject, and list it here: as a job of a row that fits, or in
a new row if it can be slow. `scheduler.py` runs the table.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from django.conf import settings

from apps.accounts.sessions import delete_expired_sessions
from apps.approvals.decisions import approve_those_with_enough
from apps.backups.pruning import prune_if_due
from apps.compliance import duties as compliance
from apps.core.hints import Hint
from apps.environments.uploads import delete_expired_uploads
from apps.lifecycle import recovery
from apps.lifecycle.bulk_stop import enforce_halts
from apps.lifecycle.deferred_stops.recording import record_deferred_stops
from apps.notifications.deliveries import queue_deliveries
from apps.notifications.notices import queue_checkpoints, queue_notices
from apps.notifications.senders import start_senders
from apps.operations.alerts import delete_old_alerts, update_alerts
from apps.operations.storage import measure_storage
from apps.proving import comparisons, reports
from apps.worker.host import background_commands, lease_upkeep
from apps.worker.host.available_backends import find_available_backends
from apps.worker.host.census import CensusReporter
from apps.worker.host.cleanup import Cleaner
from apps.worker.host.deferred_stops import enforce_deferred_stops
from apps.worker.host.disk_guard.guard import DiskGuard
from apps.worker.host.gauges import Gauges
from apps.worker.host.local_host import local_host
from apps.worker.host.pauses import Pauser
from apps.worker.host.policy_enforcement import PolicyEnforcer
from apps.worker.host.presence import CHECK_IN_SECONDS, local_presence
from apps.worker.host.questions import Answerer
from apps.worker.host.stops import Stopper
from apps.worker.pull_requests.sending import Sender
from apps.worker.review.examiner import Examiner
from apps.worker.workspace.idle import IdleWorkspaces


class Runner(StrEnum):
    """What starts a duty's rounds."""

    WORKER = "worker"  # every worker, for the runs that it holds
    # The three Celery tasks that `sandgate beat` sends itself every two seconds
    BEAT_SWEEP = "sweep"  # for any duty that is neither of the next two's
    BEAT_COMPLY = "comply"  # also sent at once for a new trace or erasure
    BEAT_PROVE = "prove"


@dataclass(frozen=True)
class Duty:
    """Each duty has a thread of its own, so a slow one delays no other."""

    runner: Runner
    name: str
    seconds: float  # between rounds, the first of which is at the process's start; in beat, 0 means every two seconds
    jobs: Sequence[Callable[[], object]]  # a round calls them in order, and one that fails doesn't stop the next
    # On a worker, these start the next round early
    hints: Sequence[Hint] = ()
    wake: threading.Event = field(default_factory=threading.Event)
    # Its jobs handle their own errors, and keep their connection to Postgres so that a busy pool can't delay them.
    keeps_connection: bool = False


# Beat reads this table too, so making these must not do anything yet.
_host = local_host()
_presence = local_presence()
_cleaner = Cleaner(_host)
_gauges = Gauges(_host)
_disk_guard = DiskGuard(_host)
_examiner = Examiner(_host)

DUTIES = [
    # Keeps the worker's lease, without which its sandboxes end themselves.
    Duty(Runner.WORKER, "presence", CHECK_IN_SECONDS, [_presence.check_in], keeps_connection=True),
    # Carries out what people wait for. No job here may be slow.
    Duty(
        Runner.WORKER,
        "interruptions",
        1,
        [
            Stopper(_host).carry_out_stops,
            Pauser(_host).carry_out_pauses,
            _cleaner.remove_deleted_runs,
            partial(background_commands.kill_cancelled, _host),
            partial(lease_upkeep.renew_or_revoke_leases, _host),
        ],
        hints=[Hint.RUN_INTERRUPTED],
    ),
    # Ends the runs of a stop that Postgres could not take. The job does its own waiting, on Redis.
    Duty(Runner.WORKER, "deferred-stops", 0, [partial(enforce_deferred_stops, _host)]),
    # Reports which runs have a sandbox or a process here.
    Duty(
        Runner.WORKER,
        "census",
        1,
        [CensusReporter(_host).report_live_runs],
        hints=[Hint.CENSUS_ASKED, Hint.RUN_INTERRUPTED],
    ),
    # Ends sandboxes that should no longer be there, and picks up after tasks that gave up.
    Duty(
        Runner.WORKER,
        "sandboxes",
        1,
        [
            PolicyEnforcer(_host).enforce_policy,
            _host.end_resting_runs,
            _host.end_surplus_idle_runs,
            partial(lease_upkeep.requeue_abandoned_turns, _host),
            partial(background_commands.thaw_once_approved_commands_end, _host),
        ],
    ),
    # Stores the output of commands that are still running.
    Duty(Runner.WORKER, "output", 0.05, [partial(background_commands.record_output, _host)]),
    # Rehearses pending requests, and asks a model about them.
    Duty(
        Runner.WORKER,
        "examinations",
        1,
        [_examiner.examine_requests],
        hints=[Hint.EXAMINATION_CHANGED, Hint.RUN_INTERRUPTED],
        wake=_examiner.examination_ended,
    ),
    # Pushes the commits that reviewers have approved, and opens their pull requests.
    Duty(Runner.WORKER, "pull-requests", 1, [Sender(_host).send_due]),
    # Answers the web process about files, processes and ports. The job does its own waiting, on Redis.
    Duty(Runner.WORKER, "questions", 0.05, [Answerer(_host).take_questions]),
    # Saves, suspends and expires the workspaces that no turn is using.
    Duty(Runner.WORKER, "idle-workspaces", 2, [IdleWorkspaces(_host).save_or_put_away]),
    # Removes what runs have left behind, here and at hosted providers.
    Duty(Runner.WORKER, "leftover-folders", 1, [_cleaner.remove_left_behind]),
    Duty(Runner.WORKER, "provider-sandboxes", 2, [_cleaner.delete_at_providers]),
    Duty(Runner.WORKER, "backends", 30, [partial(find_available_backends, _host)]),
    # Measures sandbox time for the cost report, and holds each workspace to its project's limit.
    Duty(Runner.WORKER, "gauges", 2, [_gauges.record_time, _gauges.measure_disk]),
    # Freezes a run that fills the disk. Only the last of these three needs Postgres.
    Duty(Runner.WORKER, "disk", 0.02, [_disk_guard.guard_disk]),
    Duty(Runner.WORKER, "disk-sizes", 2, [_disk_guard.sample_sizes]),
    Duty(
        Runner.WORKER,
        "disk-pauses",
        1,
        [_disk_guard.pauses.record_pauses, _disk_guard.pauses.resume_once_there_is_room],
        wake=_disk_guard.pauses.pause_added,
    ),
    # Lets a container's health check see that the worker checks in, without starting Python.
    Duty(Runner.WORKER, "pulse", 5, [_presence.touch_pulse_file]),
    # Redis can lose a task and a worker can die, so the sweep finds in Postgres whatever is due.
    Duty(
        Runner.BEAT_SWEEP,
        "sweep",
        0,
        [
            record_deferred_stops,
            enforce_halts,
            recovery.expire_approvals,
            approve_those_with_enough,
            recovery.wake_stalled_runs,
            recovery.move_runs_off_absent_workers,
            recovery.settle_stops_on_absent_workers,
            recovery.record_pauses_on_silent_workers,
            recovery.end_overlong_turns,
            recovery.release_deserted_runs,
            recovery.expire_unused_runs,
            recovery.give_up_on_executors,
            update_alerts,
            queue_notices,
            queue_checkpoints,
            queue_deliveries,
            start_senders,
            delete_expired_uploads,
            partial(settings.DATA.mark_alive, "beat"),
        ],
    ),
    Duty(Runner.BEAT_SWEEP, "key-backups", 0, [prune_if_due]),
    Duty(Runner.BEAT_SWEEP, "housekeeping", 600, [measure_storage, delete_old_alerts, delete_expired_sessions]),
    Duty(Runner.BEAT_COMPLY, "audit-log", 0, [compliance.sign_new_audit_entries]),
    Duty(Runner.BEAT_COMPLY, "erasures", 0, [compliance.carry_out_due_erasures]),
    Duty(Runner.BEAT_COMPLY, "traces", 0, [compliance.start_due_traces]),
    Duty(Runner.BEAT_COMPLY, "retention", 10, [compliance.apply_retention]),
    Duty(Runner.BEAT_PROVE, "backend-checks", 0, [reports.start_due_checks]),
    Duty(Runner.BEAT_PROVE, "comparisons", 0, [comparisons.advance_success_checks]),
]
