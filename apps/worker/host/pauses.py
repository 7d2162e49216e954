"""A worker's part in a pause: freezing the run's processes, and reporting what became of them."""

from apps.core.threads import KeyedThreads
from apps.lifecycle.pause import MAY_BE_FROZEN
from apps.runs.models import EnvironmentState, EventKind, PausedProcesses, Run, RunState
from apps.runs.writer import RunWriter, writing
from apps.worker.host.local_host import LocalHost


class Pauser:
    """Freezes a worker's paused runs, thaws its resumed ones, and notices when frozen processes are lost."""

    def __init__(self, host: LocalHost) -> None:
        self._host = host
        self._threads = KeyedThreads("pausing")

    def carry_out_pauses(self) -> None:
        rows = Run.objects.filter(host_id=self._host.id, state=RunState.PAUSED)
        paused = set()
        due = []
        for run_id, is_confirmed, processes in rows.values_list("id", "is_frozen", "paused_processes"):
            paused.add(run_id)
            if not is_confirmed or self._is_out_of_date(run_id, processes):
                due.append(run_id)
        resumed = [each.run_id for each in self._host.runs if each.is_paused and each.run_id not in paused]
        self._threads.start(self._freeze_or_thaw, due + resumed)

    def _is_out_of_date(self, run_id: str, processes: str) -> bool:
        if processes == PausedProcesses.FROZEN:
            sandboxes = self._host.find(run_id)
            return not (sandboxes and sandboxes.live)
        return processes == PausedProcesses.UNKNOWN

    def _freeze_or_thaw(self, run_id: str) -> None:
        """This holds the run's lock, so that a freeze can't cross with a resume."""
        with writing(run_id) as writer:
            run = writer.run
            if run.state == RunState.PAUSED and run.host_id == self._host.id:
                self._freeze(writer)
            elif run.state != RunState.STOPPING and (sandboxes := self._host.find(run_id)):
                sandboxes.unpause()

    def _freeze(self, writer: RunWriter) -> None:
        run = writer.run
        sandboxes = self._host.sandboxes_of(run)
        had_a_sandbox = bool(sandboxes.live) or run.paused_processes in MAY_BE_FROZEN
        if sandboxes.pause():
            run.paused_processes = PausedProcesses.FROZEN
            if sandboxes.is_warm and run.environment_state == EnvironmentState.READY:
                run.is_warm = True  # so the model is told if these processes are lost
        elif had_a_sandbox and not sandboxes.live:
            run.paused_processes = PausedProcesses.LOST
        elif run.paused_processes != PausedProcesses.LOST:
            run.paused_processes = PausedProcesses.NONE
        run.is_frozen = True
        writer.emit(EventKind.RUN_CHANGED)
