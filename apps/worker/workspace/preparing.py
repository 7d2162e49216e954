"""The first thing that each task does: seeing to it that the run has a workspace on this worker."""

from apps.backends.catalog import DEFAULT_BACKEND
from apps.core.errors import Forbidden
from apps.lifecycle.start import check_backend_again
from apps.runs.models import EnvironmentState, RunState
from apps.runs.states import RunMove
from apps.worker.host.lease import Lease
from apps.worker.workspace.setup import SetupFailed, run_setup, start_over
from apps.worker.workspace.snapshots.restoring import ensure_files
from sandgate_sandbox.errors import ExecutorAway


class BackendRefused(Exception):
    """The run may no longer use its backend."""


def prepare_environment(lease: Lease) -> bool:
    """Return whether there is a turn to go on with. If not, the run has been left idle or waiting."""
    if lease.run.has_sandbox:
        _require_backend(lease)
        _restore_or_start_over(lease)
        if lease.run.is_unprepared:
            try:
                if not run_setup(lease):
                    return False
            except SetupFailed:
                lease.sandboxes.end_main()
                raise
    if lease.run.state == RunState.RUNNING and not lease.run.active_turn_id:
        with lease.writing() as writer:
            if not writer.run.active_turn_id:
                writer.move(RunMove.FIND_NO_TURN)
    return bool(lease.run.active_turn_id)


def _require_backend(lease: Lease) -> None:
    """Each task checks this anew, so that a backend which was turned off, or a withdrawn waiver, counts from then."""
    if lease.run.backend != DEFAULT_BACKEND:
        with lease.writing() as writer:
            try:
                check_backend_again(writer, writer.run.backend)
            except Forbidden as error:
                raise BackendRefused(error.message) from None
    if lease.sandboxes.is_away:
        raise ExecutorAway


def _restore_or_start_over(lease: Lease) -> None:
    """If the run's files are not on this worker, restore them from its snapshot. With none, setup must run again."""
    is_new = lease.run.environment_state == EnvironmentState.PENDING
    if not is_new and not ensure_files(lease.sandboxes):
        start_over(lease)
