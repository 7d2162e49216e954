"""Running the table in `duties.py`."""

import math
import threading
import time
from functools import partial

from celery import current_app

from apps.core.hints import listen_from_thread
from apps.core.threads import KeyedThreads, log_and_continue
from apps.launcher.duties import DUTIES, Duty, Runner

BEAT_TASKS = (Runner.BEAT_SWEEP, Runner.BEAT_COMPLY, Runner.BEAT_PROVE)


def run_round(duty: Duty) -> None:
    for job in duty.jobs:
        if duty.keeps_connection:
            job()
        else:
            with log_and_continue(f"the duty {duty.name}"):
                job()


def start_worker_duties(host_id: str) -> None:
    for duty in DUTIES:
        if duty.runner is Runner.WORKER:
            threading.Thread(target=_repeat, args=[duty, host_id], name=duty.name, daemon=True).start()


def _repeat(duty: Duty, host_id: str) -> None:
    topics = [hint.about(host_id) for hint in duty.hints]
    with listen_from_thread(*topics, heard=duty.wake):
        while True:
            duty.wake.clear()
            run_round(duty)
            duty.wake.wait(duty.seconds)


def register_beat_tasks() -> None:
    for runner in BEAT_TASKS:
        task = BeatTask([duty for duty in DUTIES if duty.runner is runner])
        _register(runner.value, task)


def _register(name: str, task: "BeatTask") -> None:
    @current_app.task(name=name)
    def start_due_rounds() -> None:
        task.start_due_rounds()


class BeatTask:
    """Starts a round of each of its duties that is due, unless the last one is still going."""

    def __init__(self, duties: list[Duty]) -> None:
        self._duties = duties
        self._threads = KeyedThreads("a round of beat")
        self._started_at: dict[str, float] = {}

    def start_due_rounds(self) -> None:
        for duty in self._duties:
            if time.monotonic() - self._started_at.get(duty.name, -math.inf) >= duty.seconds:
                self._threads.start(partial(self._run, duty), [duty.name])

    def _run(self, duty: Duty, name: str) -> None:
        self._started_at[name] = time.monotonic()
        run_round(duty)
