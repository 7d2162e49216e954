"""The harness for a run whose loop is in its owner's program. It runs the calls that the program sends."""

from django.db import connection

from apps.harness.loop import Loop, Move
from apps.harness.step_calls import StepCalls
from apps.runs.models import Run
from apps.runs.selectors import unanswered_calls
from apps.runs.turns import park, requeue
from apps.runs.writer import RunWriter

LOOK_SECONDS = 0.25  # for new calls, while others run


class ClientLoop(Loop):
    def _recover(self, writer: RunWriter) -> None:
        unanswered = unanswered_calls(writer.run.id)
        self._calls = StepCalls(self._lease, self._toolbox, [call for call in unanswered if call.action])
        self._calls.recover(writer)
        writer.run.has_unread_input = True

    def _plan(self, writer: RunWriter) -> Move | None:
        run = writer.run
        if run.has_unread_input:
            run.has_unread_input = False
            writer.flush()
            self._calls.judge(writer, [call for call in unanswered_calls(run.id) if not call.sealed_action])
        self._advance(writer)
        self._calls.take_answered()
        if self._calls.is_busy:
            return self._run_calls
        if self._calls.is_cut_short:
            requeue(writer)
        elif self._calls.unanswered:
            return self._wait(writer)
        elif run.is_released:
            return self._release
        else:
            park(writer)  # the keeper saves its files if the next call is slow to come
        return None

    def _run_calls(self) -> Move | None:
        has_input = Run.objects.filter(id=self._lease.run.id, has_unread_input=True)
        while not self._calls.work(LOOK_SECONDS) and not has_input.exists():
            connection.close()
        return self._replan()

    def _release(self) -> Move | None:
        self._lease.sandboxes.end_all()
        with self._lease.writing() as writer:
            writer.run.is_warm = False
        return self._finish
