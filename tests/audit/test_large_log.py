"""A log of over 100,000 entries, in an installation of its own, so that other tests needn't verify it."""

import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.clients import Caller
from tests.support.installation import SANDGATE, Installation
from tests.support.memory import Peak

pytestmark = pytest.mark.slow


def inside(sandgate, call):
    root = str(Path(__file__).parents[2])
    code = f"import sys; sys.path.append({root!r}); from tests.audit import large_log; large_log.{call}"
    return json.loads(sandgate.cli("shell", "--no-imports", "--command", code))


@pytest.fixture(scope="module")
def large():
    with Installation() as sandgate:
        yield SimpleNamespace(sandgate=sandgate, **inside(sandgate, "fill()"))


def test_the_page_reads_only_a_small_part_of_the_log(large):
    filters = [
        "",
        "action=group:decisions&period=last_week",
        "action=group:people",
        "action=approval.denied",
        f"actor={large.reviewer}",
        f"actor={large.officer}",
        "actor=model:",
    ]
    found = inside(large.sandgate, f"rows_read({large.officer!r}, {[f'/audit/?{each}' for each in filters]})")
    assert {path: step for path, step in found.items() if step[0] > 5000} == {}


def test_an_export_is_written_and_verified_in_bounded_memory(large, tmp_path):
    officer = Caller(large.sandgate.url, large.token)
    officer.http.get("/api/v1/audit/export", params={"period": "7_days"})  # the first export loads code
    path = tmp_path / "audit.csv"
    peak = Peak(large.sandgate.pid("web"))
    with officer.http.stream("GET", "/api/v1/audit/export?format=csv") as reply, path.open("wb") as file:
        file.writelines(reply.iter_bytes())
    megabytes = path.stat().st_size / 10**6
    assert peak.growth_mb() < megabytes / 4

    # This limit on the verifier's heap is less than the file's size.
    command = ["prlimit", f"--data={path.stat().st_size * 3 // 4}", SANDGATE, "verify", path]
    nowhere = {"SANDGATE_DATA_DIR": "/proc/nowhere", "PYTHONPATH": os.getcwd(), "PATH": os.environ["PATH"]}
    done = subprocess.run(command, env=nowhere, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "All 110," in done.stdout
