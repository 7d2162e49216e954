"""Pages of an installation with a long history, beside those of one with a tenth of it."""

import json
import time
from pathlib import Path

import httpx2

from tests.benchmarks.figures import Comparison
from tests.support.clients import Caller
from tests.support.installation import Installation, eventually

RUNS = 100_000  # each has ten events
WAITING = 10
ROUNDS, WARM_UP = 60, 5
TARGET = 1.5
PAGES = {
    "The runs page": "/runs/",
    "The inbox": "/approvals/",
    "The decided requests": "/approvals/?show=closed",
    "The audit page": "/audit/",
}


def fill(sandgate, runs):
    root = str(Path(__file__).parents[2])
    code = f"import sys; sys.path.append({root!r}); from tests.benchmarks.filling import fill; fill({runs})"
    found = json.loads(sandgate.cli("shell", "--no-imports", "--command", code))
    member = Caller(sandgate.url, found["members_token"])
    for handle in [member.start(f"!git push origin topic-{number}") for number in range(WAITING)]:
        handle.rehearsed()
    return found


def settle(sandgate):
    """As time would, so that neither the sequencer nor autovacuum is at work during the measurement."""
    eventually(lambda: not sandgate.sql("SELECT 1 FROM audit_unsequenced LIMIT 1"), seconds=900)
    sandgate.sql("VACUUM ANALYZE")
    sandgate.sql("CHECKPOINT")


def in_turns(*requests):
    """Each is a client and a path. Returns the times of each."""
    times = [[] for _ in requests]
    for _ in range(WARM_UP + ROUNDS):
        for (client, path), taken in zip(requests, times, strict=True):
            began = time.perf_counter()
            client.get(path).raise_for_status()
            taken.append((time.perf_counter() - began) * 1000)
    return [taken[WARM_UP:] for taken in times]


def compare(large, small, found):
    for work, path in PAGES.items():
        times = in_turns((large, path), (small, path))
        yield Comparison(f"{work}, at {RUNS:,} runs", f"at {RUNS // 10:,} runs", *times, TARGET)
    times = in_turns(*((large, f"/runs/{found[name]}/") for name in ("long_run", "short_run")))
    yield Comparison("The page of a run with 10,000 steps", "one with 100, which fill the page", *times, TARGET)


def measure():
    with Installation() as large, Installation() as small:
        found = {large: fill(large, RUNS), small: fill(small, RUNS // 10)}
        for each in found:
            settle(each)
        clients = (httpx2.Client(base_url=each.url, cookies=found[each]["cookies"], timeout=60) for each in found)
        yield from compare(*clients, found[large])
