"""The table of periodic work, and what runs it."""

import threading

from django.conf import settings

from apps.launcher.duties import DUTIES, Duty, Runner
from apps.launcher.scheduler import BEAT_TASKS, BeatTask, run_round
from tests.support.installation import eventually


def test_beat_sends_a_task_for_every_duty_that_is_not_a_workers():
    assert {duty.runner for duty in DUTIES} - {Runner.WORKER} == set(BEAT_TASKS)
    assert {entry["task"] for entry in settings.CELERY_BEAT_SCHEDULE.values()} == set(BEAT_TASKS)


def test_each_duty_has_a_name_of_its_own():
    names = [duty.name for duty in DUTIES]
    assert len(set(names)) == len(names)


def test_a_job_that_fails_is_logged_and_the_next_one_runs(caplog):
    ran = []
    run_round(Duty(Runner.WORKER, "example", 1, [lambda: 1 / 0, lambda: ran.append("second")]))
    assert ran == ["second"]
    assert "Failed at the duty example" in caplog.text


def test_a_slow_duty_of_beat_is_not_started_twice_and_delays_no_other():
    may_finish = threading.Event()
    slow_rounds = []
    quick_rounds = []
    slow = Duty(Runner.BEAT_SWEEP, "slow", 0, [lambda: slow_rounds.append(1), may_finish.wait])
    quick = Duty(Runner.BEAT_SWEEP, "quick", 0, [lambda: quick_rounds.append(1)])
    task = BeatTask([slow, quick])
    eventually(lambda: task.start_due_rounds() or (slow_rounds and len(quick_rounds) >= 3))
    may_finish.set()
    assert slow_rounds == [1]


def test_a_duty_of_beat_waits_for_its_seconds_between_rounds():
    rare_rounds = []
    frequent_rounds = []
    rare = Duty(Runner.BEAT_SWEEP, "rare", 3600, [lambda: rare_rounds.append(1)])
    frequent = Duty(Runner.BEAT_SWEEP, "frequent", 0, [lambda: frequent_rounds.append(1)])
    task = BeatTask([rare, frequent])
    eventually(lambda: task.start_due_rounds() or (rare_rounds and len(frequent_rounds) >= 3))
    assert rare_rounds == [1]
