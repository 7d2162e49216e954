"""`systemd-run … make run` starts a job in a cgroup of its own. These tests make such a cgroup themselves."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sandgate_sandbox.cgroups import SERVER_LEAF
from tests.support.installation import eventually

pytestmark = pytest.mark.backend
DELEGATE = """
import pathlib, sys
from sandgate_sandbox import cgroups
cgroups.ROOT, scope = map(pathlib.Path, sys.argv[1:])
cgroups.delegate()
cgroups.delegate()  # as the worker of `up` does
print(len((scope / "cgroup.procs").read_text().split()))
"""


@pytest.fixture
def root():
    """A machine that limits with version 1 still has a tree of version 2, without controllers."""
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    return next(Path(fields[1]) for fields in mounts if fields[2] == "cgroup2")


@pytest.fixture
def scope(root):
    own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].partition("\n")[0]
    folder = root / own / f"sandgate-test-{os.getpid()}"
    folder.mkdir()
    yield folder
    eventually(lambda: "populated 0" in (folder / "cgroup.events").read_text())
    for each, _, _ in os.walk(folder, topdown=False):
        os.rmdir(each)


def start_in(scope, command):
    script = f"echo $$ > {scope}/cgroup.procs && exec {command}"
    return subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True)


def left_behind_by_make(root, scope, folder):
    (folder / "delegate.py").write_text(DELEGATE)
    (folder / "Makefile").write_text(f"run:\n\t@exec {sys.executable} delegate.py {root} {scope}\n")
    return int(start_in(scope, f"make --no-print-directory -C {folder}").communicate()[0])


def test_make_moves_into_the_leaf_too_so_that_limits_can_apply(root, scope, tmp_path):
    assert left_behind_by_make(root, scope, tmp_path) == 0
    assert [path.parent for path in scope.glob("*/**/cgroup.procs")] == [scope / SERVER_LEAF]


def test_a_cgroup_that_holds_another_job_is_left_alone(root, scope, tmp_path):
    with start_in(scope, "sleep 600") as other:
        try:
            eventually(lambda: (scope / "cgroup.procs").read_text())
            assert left_behind_by_make(root, scope, tmp_path) == 3
            assert not (scope / SERVER_LEAF).exists()
        finally:
            other.kill()
