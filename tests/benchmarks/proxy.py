"""A download over HTTPS from inside a sandbox, through the proxy, and the same from outside."""

import shlex
import subprocess

from tests.benchmarks.figures import Comparison
from tests.support.clients import Caller
from tests.support.installation import Installation
from tests.support.upstream import Upstream

ROUNDS, BYTES = 7, 100 * 10**6
CURL = ["curl", "--silent", "--show-error", "--output", "/dev/null", "--write-out", "%{size_download} %{time_total}"]


def milliseconds(report):
    size, seconds = report.split()
    assert int(size) == BYTES
    return float(seconds) * 1000


def measure():
    upstream, ours, theirs = Upstream(), [], []
    curl = [*CURL, upstream.url(path=f"/gigabit/{BYTES}")]
    direct = [*curl, "--noproxy", "*", "--cacert", upstream.ca_file, "--resolve", f"{upstream.entry()}:127.0.0.1"]
    with Installation(environment={"SANDGATE_EXTRA_CA_FILE": str(upstream.ca_file)}) as sandgate:
        admin = Caller.from_command_line(sandgate, "admin", "admin")
        admin.put("/projects/default/policy", network=upstream.network("api.test"))
        for _ in range(ROUNDS):
            ours.append(milliseconds(admin.finish(shlex.join(curl), network="enabled").outputs[0]))
            theirs.append(milliseconds(subprocess.check_output(direct, text=True)))
    yield Comparison("100 MB of HTTPS through the proxy, at 1 Gbit/s", "without the proxy", ours, theirs, 1.25)
