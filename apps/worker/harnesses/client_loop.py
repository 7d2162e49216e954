"""The harness for a run whose loop is in its owner's program. It runs the calls that the program sends."""

import time

from django.db import connection

from apps.core.hints import Hint, listen_from_thread
from apps.runs.models import Run, WaitsFor
from apps.runs.step_queries import unanswered_calls
from apps.runs.turns import requeue, wait
from apps.runs.writer import RunWriter
from apps.worker.harnesses.loop import Activity, Loop

LOOK_SECONDS = 0.25  # for new calls, while others run
LINGER_SECONDS = 0.15  # a program often sends several calls in a row, and a new task costs as much as a command
LINGERING_TASK_SECONDS = 1  # each new task checks the backend again, and lets other runs have the slot


class ClientLoop(Loop):
    _has_lingered = False  # since the last call

    def run(self) -> None:
        self._lingers_until = time.monotonic() + LINGERING_TASK_SECONDS
        with listen_from_thread(Hint.CALL_SENT.about(self._lease.run.id)) as self._heard:
            super().run()

    def _take_over(self, writer: RunWriter) -> None:
        unanswered = unanswered_calls(writer.run.id)
        self._driver.take_over(writer, [call for call in unanswered if call.action])
        writer.flush()
        writer.run.has_unread_input = True

    def _plan(self, writer: RunWriter) -> Activity | None:
        run = writer.run
        self._heard.clear()
        if run.has_unread_input:
            run.has_unread_input = self._has_lingered = False
            self._judge_calls(writer, [call for call in unanswered_calls(run.id) if not call.sealed_action])
        self._advance_calls(writer)
        self._driver.take_answered()
        if self._driver.is_busy:
            return self._run_calls
        if self._driver.needs_another_task:
            requeue(writer)
        elif self._driver.unanswered:
            return self._wait(writer)
        elif run.is_released:
            return self._release
        elif not self._has_lingered and time.monotonic() < self._lingers_until and not self._lease.is_wanted_back:
            return self._linger
        else:
            wait(writer, WaitsFor.NEXT_CALL)  # the keeper saves its files if the next call is slow to come
        return None

    def _run_calls(self) -> Activity | None:
        has_input = Run.objects.filter(id=self._lease.run.id, has_unread_input=True)
        while not self._driver.work(LOOK_SECONDS) and not has_input.exists():
            connection.close()
        return self._plan_again()

    def _linger(self) -> Activity | None:
        began = time.monotonic()
        self._has_lingered = not self._heard.wait(LINGER_SECONDS)
        with self._lease.writing() as writer:
            writer.run.turn_seconds -= time.monotonic() - began  # waiting doesn't count
            return self._plan(writer)

    def _release(self) -> Activity | None:
        self._lease.sandboxes.end_all()
        with self._lease.writing() as writer:
            writer.run.is_warm = False
        return self._finish
