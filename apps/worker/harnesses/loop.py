"""What the loops of all three harnesses share: their calls, waiting without a task, and the end of the turn.

A loop alternates between two kinds of work. `_plan` runs under the run's lock, stores what has happened, and chooses
the next activity. An activity runs outside any transaction, since it waits: for the model, or for a command.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from apps.lifecycle.end_turn import complete_turn
from apps.lifecycle.placement import PROCESSES_LOST, announce_sandbox_reset
from apps.runs import turns
from apps.runs.models import Occasion, ToolCall, WaitsFor
from apps.runs.writer import RunWriter
from apps.worker.calls.driver import CallDriver
from apps.worker.calls.real_repositories import look_for_repositories
from apps.worker.calls.running_call import WaitLimits
from apps.worker.harnesses.arguments import MalformedCall
from apps.worker.harnesses.repeats import count_repeats
from apps.worker.harnesses.sandbox_tools import wait_limits_in
from apps.worker.harnesses.toolbox import Toolbox
from apps.worker.host.lease import Lease
from apps.worker.workspace.artifacts import publish_artifacts
from apps.worker.workspace.snapshots.saving import take_snapshot

# Returns the next activity, or None to end the task.
Activity = Callable[[], "Activity | None"]


class Loop(ABC):
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._toolbox = Toolbox(lease)
        self._driver = self._new_driver()

    def run(self) -> None:
        try:
            with self._lease.writing() as writer:
                self._take_over(writer)
                activity = self._plan(writer)
            while activity:
                activity = activity()
        finally:
            self._toolbox.close()

    @abstractmethod
    def _take_over(self, writer: RunWriter) -> None:
        """Pick up from what earlier tasks have stored."""

    @abstractmethod
    def _plan(self, writer: RunWriter) -> Activity | None:
        """Return the next activity. Before returning None, end the turn, requeue it or let it wait."""

    def _plan_again(self) -> Activity | None:
        with self._lease.writing() as writer:
            return self._plan(writer)

    def _new_driver(self) -> CallDriver:
        return CallDriver(self._lease, start=self._toolbox.start, wait_limits=self._wait_limits)

    def _wait_limits(self, call: ToolCall) -> WaitLimits:
        return wait_limits_in(call.invocation)

    def _judge_calls(self, writer: RunWriter, new_calls: Sequence[ToolCall]) -> None:
        """Judge them all at once, so that a reviewer sees every request of the step together."""
        typed: dict[int, str] = {}  # by session: the unfinished line, as it will be once the earlier calls have run
        for call in new_calls:
            try:
                action = self._toolbox.action_for(writer, call.invocation, typed)
            except MalformedCall as error:
                self._driver.reject(writer, call, f"Malformed call, not run: {error}")
            else:
                self._driver.judge(writer, call, action)
        count_repeats(writer.run, new_calls)

    def _advance_calls(self, writer: RunWriter) -> None:
        if writer.run.is_warm and not self._lease.sandboxes.is_warm:
            announce_sandbox_reset(writer, PROCESSES_LOST)
        self._driver.advance(writer)

    def _wait(self, writer: RunWriter) -> Activity | None:
        """Save the run's files, since the wait can be long, and then end the task."""
        if writer.run.needs_snapshot:
            return self._save_and_plan
        needs_results = any(call.awaits_result for call in self._driver.unanswered)
        turns.wait(writer, WaitsFor.RESULTS if needs_results else WaitsFor.REVIEWER)
        return None

    def _save_and_plan(self) -> Activity | None:
        take_snapshot(self._lease, Occasion.WAIT)
        return self._plan_again()

    def _finish(self) -> Activity | None:
        """Save the files, publish the outputs and complete the turn, unless more input has come meanwhile."""
        run = self._lease.run
        sandboxes = self._lease.sandboxes
        if run.has_direct_folder:  # the folder is free, and as its owner had it, by the time the turn ends
            sandboxes.end_all()
            sandboxes.backend.kill_all(run.id)
        look_for_repositories(self._lease)  # so that whoever follows the turn hears of a new one before it ends
        if run.needs_snapshot or (run.has_snapshots and run.had_processes):
            take_snapshot(self._lease, Occasion.TURN)
        if run.has_sandbox:
            publish_artifacts(self._lease)
        with self._lease.writing() as writer:
            if writer.run.has_unread_input:
                return self._plan(writer)
            complete_turn(writer)
            return None
