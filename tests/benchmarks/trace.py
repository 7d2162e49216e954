"""A trace over 1 GiB of a run's artifacts, beside downloading them, and what it adds to memory."""

import json
import random
import time

from tests.benchmarks.figures import Amount
from tests.benchmarks.memory import Growth
from tests.support.clients import Caller
from tests.support.installation import Installation, eventually

VALUE = "zoë@example.com"
FILES, MIB_EACH = 8, 128
MOST_GROWTH_MB = 150
MOST_TIMES_AS_LONG = 8.7
MAKE = "for i in $(seq {copies}); do cat sample; done > outputs/{name}; echo {value} >> outputs/{name}"


def samples():
    """A mebibyte each, of what runs hold: mostly logs and JSON, and something compressed."""
    chance = random.Random(1)
    words = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(2, 10))) for _ in range(5000)]

    def lines(line):
        return "\n".join(line(" ".join(chance.choices(words, k=12))) for _ in range(15_000)).encode()[: 2**20]

    log = lines(lambda text: f"2027-01-01 12:00:{chance.randrange(60):02} INFO {text}")
    records = lines(lambda text: json.dumps({"id": chance.randbytes(16).hex(), "text": f"{text} é"}))
    return [log] * 5 + [records] * 2 + [chance.randbytes(2**20)]


def measure():
    with Installation() as sandgate:
        admin, runs = Caller.from_command_line(sandgate, "admin", "admin"), []
        for number, sample in enumerate(samples()):
            script = MAKE.format(copies=MIB_EACH, name=number, value=VALUE)
            runs.append(
                admin.start(script, files={"sample": sample}, options={"persistence": "ephemeral"}).wait(seconds=600)
            )
            runs[-1].send("rm outputs/* sample").wait()
        began = time.monotonic()
        for run in runs:
            [artifact] = admin.sessions.artifacts.list(run.id)
            with admin.http.stream("GET", f"/v1/agents/sessions/{run.id}/artifacts/{artifact.id}/content") as reply:
                assert sum(map(len, reply.iter_raw())) > MIB_EACH * 2**20
        downloading, growth, began = time.monotonic() - began, Growth(sandgate), time.monotonic()
        path = f"/traces/{admin.post('/traces', value=VALUE.upper()).json()['id']}"
        trace = eventually(lambda: (trace := admin.get(path))["status"] == "complete" and trace, seconds=1800)
        tracing, most = time.monotonic() - began, growth.most()
    assert sum(hit["store"] == "artifacts" for hit in trace["hits"]) == FILES
    size = trace["searched_bytes"] / 2**20
    yield Amount(f"A trace over {size:,.0f} MiB", size / tracing, "MiB/s")
    yield Amount(
        "Its time, beside downloading the same artifacts", tracing / downloading, "times as long", MOST_TIMES_AS_LONG
    )
    yield Amount("The most that a process grew meanwhile", most, "MB", MOST_GROWTH_MB)
