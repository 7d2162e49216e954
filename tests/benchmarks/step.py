"""`make bench`: one step of a scripted turn, in Sandgate and in `codex exec`, interleaved."""

import json
import os
import statistics
import subprocess
import sys
from importlib.metadata import version

from tests.benchmarks.script import COMMANDS, play, step_times
from tests.support.clients import Caller
from tests.support.installation import Installation
from tests.support.model_server import ModelServer

ROUNDS = 5
TARGET = 0.5


def sandgate_turn(member, model):
    script = play(model)
    environment = {"type": "hosted", "setup_commands": [{"command": "git init -q"}]}
    # Streamed to the SDK, as a program would use it.
    member.sessions.create(
        agent={"model": script.name}, environment=environment, input="Go.", stream=True
    ).get_final_result()
    return step_times(script)


def codex_turn():
    isolated = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--map-root-user", "--net"]
    command = [*isolated, sys.executable, "-m", "tests.benchmarks.codex_turn"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    model, ours, theirs = ModelServer(), [], []
    with Installation(environment={"SANDGATE_MODEL_BASE_URL": model.url}) as sandgate:
        member = Caller.from_command_line(sandgate, "member", "member")
        for _ in range(ROUNDS):
            ours += sandgate_turn(member, model)
            theirs += codex_turn()
    print(f"One step, from the model's reply to its next request: {ROUNDS} turns of {COMMANDS} commands each")
    for name, times in (("Sandgate", ours), (f"codex exec {version('openai-codex-cli-bin')}", theirs)):
        median, p95 = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        print(f"  {name:<22} median {median:6.1f} ms   p95 {p95:6.1f} ms")
    ratio = statistics.median(ours) / statistics.median(theirs)
    print(f"  Ratio of the medians: {ratio:.2f} (the target is at most {TARGET})")
    sys.exit(ratio > TARGET)


if __name__ == "__main__":
    main()
