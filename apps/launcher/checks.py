"""What `sandgate doctor` tries, and the fix for each failure."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings
from django.core.management import CommandError

from apps.compliance.search.reader_sandbox import ReaderSandbox, SandboxUnavailable
from apps.core import disk, programs
from apps.core.postgres import POOLER_CONNECTIONS
from apps.launcher import embedded
from apps.launcher.check import Check
from apps.launcher.database_check import UnusableDatabase, database_problem, is_behind_pooler
from apps.launcher.toolchain_checks import toolchain_checks
from apps.llm.endpoints import server_endpoint
from apps.llm.server_facts import connection_problem
from apps.operations.readiness import readiness, redis_answers
from apps.worker.sandboxes.probes import probe_sandbox

APPARMOR_FIX = """\
AppArmor restricts user namespaces here, as on Ubuntu 24.04 and later. Allow them for bubblewrap alone:
  echo 'abi <abi/4.0>, profile sandgate-bwrap {program} flags=(unconfined) {{ userns, }}' \\
    | sudo tee /etc/apparmor.d/sandgate-bwrap
  sudo apparmor_parser -r /etc/apparmor.d/sandgate-bwrap"""
HOST_APPARMOR_FIX = """\
AppArmor on the container's host restricts user namespaces, as on Ubuntu 24.04 and later. On the host, run:
  echo 'abi <abi/4.0>, profile sandgate-worker flags=(unconfined) { userns, }' \\
    | sudo tee /etc/apparmor.d/sandgate-worker
  sudo apparmor_parser -r /etc/apparmor.d/sandgate-worker
Then put SANDGATE_APPARMOR_PROFILE=sandgate-worker in .env, and run `docker compose up` again."""
NEWER_BUBBLEWRAP_FIX = """\
Install bubblewrap 0.11 or later, and start Sandgate again. Debian 12 has it among its security updates.
On Ubuntu 24.04, put micromamba on PATH and run `make setup`, or name a build of your own in SANDGATE_BWRAP."""
OVERLAY_FIX = "Use Linux 5.11 or later, with the data folder on a local file system such as ext4, XFS or Btrfs."
CGROUP_FIX = "Start it in a cgroup of its own: systemd-run --user --scope -p Delegate=yes sandgate up"
CONTAINER_FIX = "A container needs --security-opt for seccomp, systempaths and apparmor, each set to unconfined."
POOLER_FIX = f"Check that its pool (default_pool_size) has {POOLER_CONNECTIONS} connections for each Sandgate process."
# Each has a program, its package, and what is lost without it.
AGENT_TOOLS = (
    ("rg", "ripgrep", "agents search more slowly"),
    ("pip3", "python3-pip", "Python packages can't be installed"),
    ("npm", "npm", "npm packages can't be installed"),
)
# Each has a kernel setting, the value that blocks sandboxes, and its fix.
BLOCKING_SETTINGS = (
    ("kernel/unprivileged_userns_clone", "0", "Run: sudo sysctl kernel.unprivileged_userns_clone=1"),
    ("user/max_user_namespaces", "0", "Run: sudo sysctl user.max_user_namespaces=15000"),
)


def all_checks() -> Iterator[Check]:
    problem = embedded.closed_parent_problem()
    yield Check("data folder", not problem, str(settings.DATA.root), problem or "")
    is_up = settings.DATA.is_served()
    may_have_database = is_up or bool(settings.EXTERNAL_DATABASE_URL)
    postgres = _postgres_check() if may_have_database else _installed_postgres_check()
    yield postgres
    if is_up and postgres.passed:
        yield _worker_check()
    yield _redis_check(is_up)
    sandbox = list(sandbox_checks())
    yield from sandbox
    yield _readers_check()
    yield _disk_check()
    if shutil.which("git", path="/usr/local/bin:/usr/bin") is None:
        loss = "not in /usr, so repositories can't be cloned, and pushes can't be examined"
        yield Check("git", False, loss, "Install the package git.")
    for name, package, loss in AGENT_TOOLS:
        if shutil.which(name, path="/usr/local/bin:/usr/bin") is None:
            yield Check(name, True, f"not in /usr, so {loss}", f"Install the package {package}.")
    if all(check.passed for check in sandbox):
        yield from toolchain_checks(has_database=may_have_database and postgres.passed)
    yield _model_check()


def sandbox_checks() -> Iterator[Check]:
    sandbox = _sandbox_check()
    yield sandbox
    if sandbox.passed:
        yield _rehearsal_check()


def _rehearsal_check() -> Check:
    lost = "reviewers will decide without seeing what a command would do"
    if not programs.bubblewrap_with_overlays():
        return Check("rehearsal", True, f"this bubblewrap has no overlays, so {lost}", NEWER_BUBBLEWRAP_FIX)
    if problem := probe_sandbox(as_rehearsal=True).problem:
        return Check("rehearsal", True, f"none can be made here, so {lost}: {problem}", OVERLAY_FIX)
    return Check("rehearsal", True, "a command ran on a throwaway copy, and left the real files alone")


def _sandbox_check() -> Check:
    program = programs.bubblewrap()
    if program is None:
        fix = f"{embedded.SET_UP}. It needs the options {' and '.join(programs.BUBBLEWRAP_FLAGS)}."
        return Check("sandbox", False, "bubblewrap is not installed, or is too old", fix)
    trial = probe_sandbox()
    if trial.problem:
        return Check("sandbox", False, trial.problem, embedded.closed_parent_problem() or sandbox_fix(program))
    finding = "a real sandbox ran a command, and blocked what it should"
    if trial.limits_by == "cgroup":
        return Check("sandbox", True, f"{finding}; limits on memory, processes and CPU use a cgroup")
    if trial.limits_by == "rlimit":
        lacks = "no cgroup is writable, so limits use rlimits: this host can't limit a run's CPU, or its total memory"
    else:
        lacks = "the cgroup limits memory and processes, but this host can't limit CPU"
    return Check("sandbox", True, f"{finding}; {lacks}", CGROUP_FIX)


def _readers_check() -> Check:
    with contextlib.closing(ReaderSandbox()) as sandbox:
        try:
            sandbox.start()
        except SandboxUnavailable as error:
            finding = f"no sandbox can read documents, so a trace lists them as not searched: {error}"
            return Check("traces", False, finding, sandbox_fix(programs.bubblewrap() or "bwrap"))
    finding = "the sandbox that reads documents starts"
    if shutil.which("tesseract", path="/usr/local/bin:/usr/bin") is None:
        loss = "Tesseract is not in /usr, so pictures and scans are listed as not searched"
        return Check("traces", True, f"{finding}, but {loss}", "Install the package tesseract-ocr.")
    return Check("traces", True, f"{finding}, and Tesseract is installed")


def sandbox_fix(program: str, kernel_settings: Path = Path("/proc/sys")) -> str:
    if _setting(kernel_settings / "kernel/apparmor_restrict_unprivileged_userns") == "1":
        if programs.is_in_container():
            return HOST_APPARMOR_FIX
        return APPARMOR_FIX.format(program=os.path.realpath(program))
    for name, blocking, fix in BLOCKING_SETTINGS:
        if _setting(kernel_settings / name) == blocking:
            return fix
    return f"The kernel must allow unprivileged user namespaces and seccomp. {CONTAINER_FIX}"


def _setting(path: Path) -> str:
    return path.read_text().strip() if os.access(path, os.R_OK) else ""


def _installed_postgres_check() -> Check:
    try:
        return Check("postgres", True, f"installed in {embedded.postgres_binaries()}; `sandgate up` starts it")
    except CommandError as error:
        return Check("postgres", False, "not usable", str(error))


def _postgres_check() -> Check:
    try:
        problem = database_problem()
    except UnusableDatabase as error:
        return Check("postgres", False, error.cause, error.fix)
    if problem:
        return Check("postgres", False, problem, _store_fix("DATABASE_URL", "postgres"))
    if is_behind_pooler():
        return Check("postgres", True, "answers, through a pooler in session mode", POOLER_FIX)
    return Check("postgres", True, "answers")


def _worker_check() -> Check:
    if readiness()["worker"]:
        return Check("worker", True, "answers")
    return Check("worker", False, "none answers", f"See {settings.DATA.logs / 'worker.log'}.")


def _redis_check(is_up: bool) -> Check:
    if not settings.EXTERNAL_REDIS_URL and not is_up:
        if program := programs.redis():
            return Check("redis", True, f"installed at {program}; `sandgate up` starts it")
        return Check("redis", False, "not installed", f"{embedded.SET_UP}, or set REDIS_URL.")
    if redis_answers():
        return Check("redis", True, "answers")
    return Check("redis", False, "doesn't answer", _store_fix("REDIS_URL", "redis"))


def _disk_check() -> Check:
    free = shutil.disk_usage(settings.DATA.runs).free
    finding = f"{free >> 20:,} MiB free; runs are kept out of the last {disk.room().reserve >> 20} MiB"
    fix = "Free some space, or drain this worker." if free < settings.LOW_DISK_BYTES else ""
    return Check("disk", True, finding, fix)


def _model_check() -> Check:
    endpoint = server_endpoint()
    if endpoint is None:
        return Check("model", True, "no default endpoint; 'playbook' and projects' own endpoints work")
    if problem := connection_problem(endpoint):
        fix = "Check SANDGATE_MODEL_BASE_URL, SANDGATE_MODEL_API_KEY and that server."
        return Check("model", False, f"{endpoint.address} {problem}", fix)
    return Check("model", True, f"{endpoint.address} answers")


def _store_fix(variable: str, name: str) -> str:
    if os.environ.get(variable):
        return f"Check {variable} and that server."
    return f"See {settings.DATA.logs / name}.log."
