"""Scripted turns in Sandgate and in the real `codex exec`, timed at the stand-in model."""

import json
import subprocess
import sys
import time
from importlib.metadata import version

from tests.benchmarks.figures import Comparison
from tests.benchmarks.script import COMMANDS, first_result_time, play, require_all_ran, step_times
from tests.support.clients import Caller
from tests.support.installation import Installation, eventually
from tests.support.model_server import ModelServer, escalate
from tests.support.namespaces import OFFLINE

ROUNDS, APPROVALS, LONG_TURNS = 7, 4, 3
REPOSITORY = [{"command": "git init -q"}]


def streamed_turn(member, script, **environment):
    """As a program would use it. Returns when it began."""
    began, agent = time.perf_counter(), {"model": script.name}
    stream = member.sessions.create(
        agent=agent, environment={"type": "hosted", **environment}, input="Go.", stream=True
    )
    stream.get_final_result()
    return began


def steps(member, model, commands=COMMANDS):
    streamed_turn(member, script := play(model, commands), setup_commands=REPOSITORY)
    return step_times(script, commands)


def first_result(member, model):
    began = streamed_turn(member, script := play(model, 1))
    require_all_ran(script, 1)
    return first_result_time(script, began)


def approvals(member, reviewer, model):
    script, times = play(model, APPROVALS, escalate), []
    handle = member.start(model=script, setup=["git init -q"])
    for number in range(1, APPROVALS + 1):
        approval = handle.rehearsed()
        time.sleep(0.3)  # a reviewer reads it
        sent = time.perf_counter()
        assert reviewer.decide(approval).status_code == 200
        eventually(lambda number=number: len(script.asked_at) > number)
        times.append((script.asked_at[number] - sent) * 1000)
    handle.wait()
    require_all_ran(script, APPROVALS)
    return times


def codex_turn():
    command = [*OFFLINE, sys.executable, "-m", "tests.benchmarks.codex_turn"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def measure():
    model, codex = ModelServer(), f"codex exec {version('openai-codex-cli-bin')}"
    our_steps, our_starts, decided, their_steps, their_starts = [], [], [], [], []
    with Installation(environment={"SANDGATE_MODEL_BASE_URL": model.url}) as sandgate:
        member, reviewer = (Caller.from_command_line(sandgate, role, role) for role in ("member", "reviewer"))
        first_result(member, model), codex_turn()  # neither is timed with cold caches
        for _ in range(ROUNDS):
            our_starts.append(first_result(member, model))
            our_steps += steps(member, model)
            decided += approvals(member, reviewer, model)
            start, times = codex_turn()
            their_starts.append(start)
            their_steps += times
        yield Comparison(f"One step of a {COMMANDS}-command turn", codex, our_steps, their_steps, 0.25)
        yield Comparison("Creating a session, to its first command's result", codex, our_starts, their_starts, 0.4)
        yield Comparison("An approval, to its result at the model", f"one step of {codex}", decided, their_steps, 1)
        turns = [steps(member, model, 410) for _ in range(LONG_TURNS)]
        early, late = ([each for times in turns for each in times[step - 10 : step + 10]] for step in (40, 400))
        yield Comparison("Step 400 of a turn", "step 40", late, early, 2)
