"""Many sandboxes, many waiting approvals, a flood of output and a large artifact, each on a fresh installation."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.figures import Amount, Comparison
from tests.benchmarks.memory import Growth, sandbox_processes
from tests.benchmarks.turns import steps
from tests.support.clients import Caller
from tests.support.installation import Installation, eventually, processes_with
from tests.support.memory import resident
from tests.support.model_server import ModelServer, run

SANDBOXES, APPROVALS, FLOOD_SECONDS, ARTIFACT_BYTES = 200, 1000, 60, 200 * 2**20
MOST_GROWTH_MB = 25


def start_many(member, count, task):
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(lambda _: member.start(task), range(count)))


def count(sandgate, rows):
    return sandgate.sql(f"SELECT count(*) FROM {rows}")[0][0]


def live_sandboxes(sandgate, member, model):
    member.finish("true")
    others, worker = set(sandbox_processes(sandgate)), resident(sandgate.pid("worker"))
    start_many(member, SANDBOXES, "setsid sleep 91200 > /dev/null 2>&1 &")
    eventually(lambda: not count(sandgate, "runs_run WHERE state != 'idle'"), seconds=600)
    sleepers = processes_with("sleep 91200")
    assert len(sleepers) == SANDBOXES
    total = sum(map(resident, set(sandbox_processes(sandgate)) - others - set(sleepers)))
    total += resident(sandgate.pid("worker")) - worker
    yield Amount(f"Each of {SANDBOXES} live sandboxes, with its share of the worker", total / SANDBOXES, "MB", 25)


def waiting_approvals(sandgate, member, model):
    before = steps(member, model) + steps(member, model)
    start_many(member, APPROVALS, "!true")
    ready = "approvals_approval WHERE status = 'pending' AND examination_due IS NULL AND rehearsal_state != 'pending'"
    eventually(lambda: count(sandgate, ready) == APPROVALS, seconds=1800)
    time.sleep(5)
    what = f"With {APPROVALS:,} waiting approvals"
    yield Amount(f"{what}, runs that hold a worker", count(sandgate, "runs_run WHERE state = 'running'"), "runs", 0)
    held = "pg_stat_activity WHERE backend_type = 'client backend' AND xact_start < now() - interval '1 s'"
    yield Amount(f"{what}, connections that are held", count(sandgate, held), "connections", 0)
    pooled = count(sandgate, "pg_stat_activity WHERE backend_type = 'client backend'")
    yield Amount(f"{what}, connections in the pools", pooled, "connections")
    yield Comparison(
        f"{what}, another run's step", "without them", steps(member, model) + steps(member, model), before, 2
    )


def flood(sandgate, member, model):
    member.finish("yes | head -c 20000000")  # what a process needs for any long output is not growth
    quiet, loud = steps(member, model) + steps(member, model), []
    script = model.script(
        run(f"sleep 1; timeout {FLOOD_SECONDS} yes 91201", yield_time_ms=30_000), run("sleep 30", yield_time_ms=30_000)
    )
    handle = member.start(model=script).wait_for_output("91201")
    growth = Growth(sandgate, *set(sandbox_processes(sandgate)) & set(processes_with("first_process")))
    while processes_with("yes 91201"):
        loud += steps(member, model)
        time.sleep(3)
    most = growth.most()
    assert handle.wait().calls[0]["output_bytes"] > 10**8
    quiet += steps(member, model) + steps(member, model)
    yield Comparison(f"A step, while another run prints `yes` for {FLOOD_SECONDS} s", "without that", loud, quiet, 2)
    yield Amount("The most that a process grew meanwhile", most, "MB", MOST_GROWTH_MB)


def large_artifact(sandgate, member, model):
    def publish_and_download(size):
        handle = member.start(f"head -c {size} /dev/urandom > outputs/large").wait(seconds=600)
        [artifact] = member.sessions.artifacts.list(handle.id)
        with member.http.stream("GET", f"/v1/agents/sessions/{handle.id}/artifacts/{artifact.id}/content") as reply:
            time.sleep(3)  # nothing may pile up behind a slow reader
            assert sum(map(len, reply.iter_raw())) == size

    publish_and_download(ARTIFACT_BYTES // 10)
    growth = Growth(sandgate)
    publish_and_download(ARTIFACT_BYTES)
    what = "The most that a process grew to save, publish and serve a 200 MiB artifact, after one of 20"
    yield Amount(what, growth.most(), "MB", MOST_GROWTH_MB)


def measure():
    model = ModelServer()
    for trial in (flood, large_artifact, live_sandboxes, waiting_approvals):
        with Installation(environment={"SANDGATE_MODEL_BASE_URL": model.url}) as sandgate:
            yield from trial(sandgate, Caller.from_command_line(sandgate, "member", "member"), model)
