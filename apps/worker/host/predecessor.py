"""What a worker does first: cleaning up after the worker that last ran from its data folder."""

from apps.core.threads import log_and_continue
from apps.egress.records import end_leftover_connections
from apps.lifecycle.placement import mark_work_interrupted
from apps.runs.models import CallStatus, Run, RunState, ToolCall
from apps.runs.turns import requeue
from apps.runs.writer import writing
from apps.worker.sandboxes.registry import backend_of, release_leftovers


def recover_from_predecessor(host_id: str) -> None:
    """Its sandboxes died with it, so mark its running calls as interrupted, and requeue its turns."""
    running_calls = ToolCall.objects.filter(run__host_id=host_id, status=CallStatus.RUNNING)
    running_runs = Run.objects.filter(host_id=host_id, state=RunState.RUNNING)
    for run_id in {*running_calls.values_list("run_id", flat=True), *running_runs.values_list("id", flat=True)}:
        backend_of(run_id).kill_all(run_id)
        with log_and_continue("recovering a run"), writing(run_id) as writer:
            if writer.run.host_id == host_id:
                mark_work_interrupted(writer)
                if writer.run.state == RunState.RUNNING:
                    requeue(writer)
    end_leftover_connections(run__host_id=host_id)
    release_leftovers()
