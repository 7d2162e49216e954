"""What every harness's loop shares: its calls, waiting without a worker, and the end of its turn."""

from collections.abc import Callable

from django.utils import timezone

from apps.lifecycle.end_turn import complete_turn, fail_turn
from apps.lifecycle.placement import PROCESSES_LOST, tell_of_reset
from apps.llm.residency import clear_for_sending, endpoint_of
from apps.runs.models import EventKind, Item, ItemKind, Occasion
from apps.runs.turns import park
from apps.runs.writer import RunWriter
from apps.worker.calls.driver import StepCalls
from apps.worker.calls.real_repositories import look_for_repositories
from apps.worker.harnesses.budget import Budget
from apps.worker.harnesses.toolbox import Toolbox
from apps.worker.host.lease import Lease
from apps.worker.workspace.artifacts import publish_artifacts
from apps.worker.workspace.snapshots.saving import take_snapshot

# What to do next, outside a transaction. It returns the one after, or None to give the worker back.
Move = Callable[[], "Move | None"]


class Loop:
    _calls: StepCalls

    def __init__(self, lease: Lease) -> None:
        self._lease, self._toolbox = lease, Toolbox(lease)

    def run(self) -> None:
        try:
            with self._lease.writing() as writer:
                self._recover(writer)
                move = self._plan(writer)
            while move:
                move = move()
        finally:
            self._toolbox.close()

    def _recover(self, writer: RunWriter) -> None:
        """Picks up from what earlier tasks have stored."""
        raise NotImplementedError

    def _plan(self, writer: RunWriter) -> Move | None:
        raise NotImplementedError

    def _replan(self) -> Move | None:
        with self._lease.writing() as writer:
            return self._plan(writer)

    def _advance(self, writer: RunWriter) -> None:
        if writer.run.is_warm and not self._lease.sandboxes.is_warm:
            tell_of_reset(writer, PROCESSES_LOST)
        self._calls.advance(writer)

    def _wait(self, writer: RunWriter) -> Move | None:
        if writer.run.needs_snapshot:
            return self._save_and_plan
        park(writer, needs_results=any(call.awaits_result for call in self._calls.unanswered))
        return None

    def _save_and_plan(self) -> Move | None:
        take_snapshot(self._lease, Occasion.WAIT)
        return self._replan()

    def _finish(self) -> Move | None:
        run, sandboxes = self._lease.run, self._lease.sandboxes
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


class ModelLoop(Loop):
    """One whose model requests Sandgate makes."""

    def __init__(self, lease: Lease) -> None:
        super().__init__(lease)
        self._model_name = lease.run.agent.model  # a change applies from the next turn or wait
        self._endpoint = endpoint_of(lease.run.project_id, self._model_name)
        self._budget = Budget(lease.run, self._model_name)

    def _begin_step(self, writer: RunWriter) -> bool:
        """Fails the turn if it may make no further request."""
        run = writer.run
        if refusal := self._budget.refusal(run):
            fail_turn(writer, code=refusal[0], message=refusal[1])
        elif why_not := clear_for_sending(run, self._endpoint):
            fail_turn(writer, code="invalid_request", message=why_not)
        else:
            run.last_step, run.turn_steps, run.model_heard_at = run.last_step + 1, run.turn_steps + 1, timezone.now()
            return True
        return False

    def _unread(self, writer: RunWriter) -> list[Item]:
        writer.run.has_unread_input = writer.run.has_unread_note = False
        writer.flush()
        unread = Item.objects.filter(run=writer.run, kind__in=[ItemKind.USER, ItemKind.NOTE], step=None)
        return list(unread.order_by("position"))

    def _mark_read(self, writer: RunWriter, items: list[Item]) -> None:
        for item in items:
            item.step = writer.run.last_step
            writer.save(item)
            writer.emit(EventKind.ITEM_ADDED, item)

    def _load_tools(self) -> Move | None:
        self._toolbox.load()
        return self._replan()
