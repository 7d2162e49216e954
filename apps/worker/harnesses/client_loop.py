"""The harness for a run whose loop is in its owner's program. It runs the calls that the program sends.

A program often sends several calls in a row, and a new task costs as much as a command. So a task that has nothing to
do **lingers** for a moment, in case another call comes.
"""

import time

from django.db import connection

from apps.core.hints import Hint, listen_from_thread
from apps.runs.models import Run, WaitsFor
from apps.runs.step_queries import unanswered_calls
from apps.runs.turns import requeue, wait
from apps.runs.writer import RunWriter
from apps.worker.harnesses.loop import Activity, Loop

POLL_SECONDS = 0.25  # for new calls, while others run
LINGER_SECONDS = 0.15
# An older task doesn't linger, because each new task checks the backend again, and lets other runs have the slot.
MAX_LINGERING_AGE_SECONDS = 1


class ClientLoop(Loop):
    _has_lingered = False  # since the last call

    def run(self) -> None:
        self._may_linger_until = time.monotonic() + MAX_LINGERING_AGE_SECONDS
        with listen_from_thread(Hint.CALL_SENT.about(self._lease.run.id)) as call_sent:
            self._call_sent = call_sent
            super().run()

    def _take_over(self, writer: RunWriter) -> None:
        judged = [call for call in unanswered_calls(writer.run.id) if call.action]
        self._driver.take_over(writer, judged)
        self._driver.expect_changed_files()  # the program may have written some while its run waited
        writer.flush()
        writer.run.has_unread_input = True  # so that `_plan` looks for calls that aren't judged yet

    def _plan(self, writer: RunWriter) -> Activity | None:
        run = writer.run
        self._call_sent.clear()
        if run.has_unread_input:
            run.has_unread_input = False
            self._has_lingered = False
            unjudged = [call for call in unanswered_calls(run.id) if not call.sealed_action]
            self._judge_calls(writer, unjudged)
        self._advance_calls(writer)
        self._driver.take_answered()  # the program reads their results from the API
        if self._driver.is_busy:
            return self._run_calls
        if self._driver.needs_another_task:
            requeue(writer)
            return None
        if self._driver.unanswered:
            return self._wait(writer)
        if run.is_released:
            return self._release
        if self._may_linger():
            return self._linger
        wait(writer, WaitsFor.NEXT_CALL)  # the worker saves the run's files later, if the next call is slow to come
        return None

    def _run_calls(self) -> Activity | None:
        """Let the driver work until it has something to record, or the program has sent another call."""
        with_new_calls = Run.objects.filter(id=self._lease.run.id, has_unread_input=True)
        while not self._driver.work(POLL_SECONDS) and not with_new_calls.exists():
            connection.close()  # no connection to Postgres is held during a wait
        return self._plan_again()

    def _may_linger(self) -> bool:
        return not self._has_lingered and time.monotonic() < self._may_linger_until and not self._lease.is_wanted_back

    def _linger(self) -> Activity | None:
        began = time.monotonic()
        has_new_call = self._call_sent.wait(LINGER_SECONDS)
        self._has_lingered = not has_new_call
        with self._lease.writing() as writer:
            writer.run.turn_seconds -= time.monotonic() - began  # waiting doesn't count towards the turn's time
            return self._plan(writer)

    def _release(self) -> Activity | None:
        """End the run's processes, since the program has said that it is done."""
        self._lease.sandboxes.end_all()
        with self._lease.writing() as writer:
            writer.run.is_warm = False
        return self._finish
