"""HTTPS from inside a sandbox through the proxy: to a host that it tunnels to, and to a registry that it reads."""

import shlex
import subprocess

from tests.benchmarks.figures import Comparison
from tests.support.clients import Caller
from tests.support.installation import Installation
from tests.support.upstream import Upstream

ROUNDS = 7
BYTES = 100 * 10**6
PACKAGES = 300
PACKAGE_BYTES = 50_000
CURL = ["curl", "--silent", "--show-error", "--output", "/dev/null", "--write-out", "%{size_download} %{time_total}"]


def milliseconds(report):
    size, seconds = report.split()
    assert int(size) == BYTES
    return float(seconds) * 1000


def large_download(admin, upstream, host):
    command = shlex.join([*CURL, upstream.url(host, f"/gigabit/{BYTES}")])
    return milliseconds(admin.finish(command, network="enabled").outputs[0])


def direct_download(upstream):
    options = ["--noproxy", "*", "--cacert", upstream.ca_file, "--resolve", f"{upstream.entry()}:127.0.0.1"]
    return milliseconds(subprocess.check_output([*CURL, *options, upstream.url(path=f"/gigabit/{BYTES}")], text=True))


def many_downloads(admin, upstream, host):
    urls = shlex.quote(upstream.url(host, f"/distant/{PACKAGE_BYTES}?[1-{PACKAGES}]"))
    handle = admin.finish(f"curl --no-progress-meter --parallel --parallel-max 15 {urls} | wc -c", network="enabled")
    assert int(handle.outputs[0]) == PACKAGES * PACKAGE_BYTES
    return handle.calls[0]["duration_ms"]


def measure():
    upstream = Upstream()
    settings = {"SANDGATE_EXTRA_CA_FILE": str(upstream.ca_file), "PIP_INDEX_URL": upstream.url("pypi.test", "/simple")}
    tunnelled, read, direct, many_tunnelled, many_read = [], [], [], [], []
    with Installation(environment=settings) as sandgate:
        admin = Caller.from_command_line(sandgate, "admin", "admin")
        admin.put("/projects/default/policy", network=upstream.network("api.test", registries=True))
        for _ in range(ROUNDS):
            tunnelled.append(large_download(admin, upstream, "api.test"))
            read.append(large_download(admin, upstream, "pypi.test"))
            direct.append(direct_download(upstream))
            many_tunnelled.append(many_downloads(admin, upstream, "api.test"))
            many_read.append(many_downloads(admin, upstream, "pypi.test"))
    yield Comparison("100 MB of HTTPS through the proxy, at 1 Gbit/s", "without the proxy", tunnelled, direct, 1.25)
    yield Comparison("The same from a read-only registry", "without the proxy", read, direct, 1.25)
    yield Comparison(f"{PACKAGES} packages from a read-only registry", "through a tunnel", many_read, many_tunnelled, 4)
