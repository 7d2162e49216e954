"""A real `sandgate up`, in a data folder of its own."""

import atexit
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

import httpx2
import psycopg

from tests.support.leftovers import require_no_sandbox_is_left

SANDGATE = str(Path(sys.executable).with_name("sandgate"))


def scratch_folder():
    """Not pytest's, which other users can't pass through."""
    folder = Path(tempfile.mkdtemp(prefix="sandgate-test-", dir="/tmp"))
    folder.chmod(0o755)
    atexit.register(subprocess.run, ["rm", "-rf", folder], check=False)
    return folder


def without_sandgate_settings():
    ours = ("SANDGATE_", "DATABASE_URL", "REDIS_URL", "OPENAI_", "DJANGO_ALLOW_ASYNC_UNSAFE", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def eventually(check, seconds=60):
    """Returns the first true value of `check()`. The limit only keeps a broken test from hanging."""
    deadline, pause = time.monotonic() + seconds, 0.1
    while not (value := check()):
        assert time.monotonic() < deadline, "Gave up waiting"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.4)  # polling takes the processor from what it waits for
    return value


def processes_with(text, source="cmdline"):
    """The ids of this machine's processes that have `text` in /proc/ID/`source`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if text.encode() in (folder / source).read_bytes().replace(b"\0", b" "):
                found.append(int(folder.name))
    return found


def logged_errors(log):
    """Each error in the text of a log, with its traceback laid out to be read."""
    lines = [json.loads(line) for line in log.splitlines() if line.startswith('{"time"') and line.endswith("}")]
    errors = [line for line in lines if line["level"] in ("ERROR", "CRITICAL")]
    return [f"{line['logger']}: {line['message']}\n{line.get('traceback', '')}" for line in errors]


class Installation:
    def __init__(self, data=None, environment=None, command=(SANDGATE,), **popen_options):
        self.data = Path(data or scratch_folder() / "data")
        ours = {"SANDGATE_DATA_DIR": str(self.data), "SANDGATE_DRAIN_SECONDS": "1"}
        ours["DOCKER_HOST"] = f"unix://{self.data}/no-engine"  # never this machine's own
        self.environment = {**without_sandgate_settings(), **ours, **(environment or {})}
        self.command = list(command)
        self.options = {"env": self.environment, "cwd": "/", "text": True, **popen_options}
        self.port = 0
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        require_no_sandbox_is_left(self.data)

    def start(self):
        self._output = scratch_folder() / "up.txt"
        with self._output.open("w") as output:
            command = [*self.command, "up", "--port", str(self.port)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, **self.options)
        atexit.register(self.process.kill)  # if it never gets ready, nothing else would end it
        eventually(lambda: "one-time" in self.output or self.process.poll() is not None, seconds=240)
        assert self.process.poll() is None, self.output
        self.url = (self.data / "state" / "url").read_text()
        self.port = int(self.url.rpartition(":")[2])

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(90)

    @property
    def database_url(self):
        sockets = quote(str((self.data / "sockets/postgres").resolve()), safe="")
        return self.environment.get("DATABASE_URL") or f"postgres://sandgate@{sockets}/postgres"

    @property
    def redis_url(self):
        return self.environment.get("REDIS_URL") or f"unix://{(self.data / 'sockets/redis/socket').resolve()}"

    def sql(self, query, *values):
        with psycopg.connect(self.database_url, autocommit=True) as database:
            cursor = database.execute(query, values or None)
            return cursor.fetchall() if cursor.description else None

    @property
    def output(self):
        return self._output.read_text()

    @property
    def first_link(self):
        return re.search(r"http\S+token=\S+", self.output)[0]

    def run(self, *arguments, stdin=""):
        return subprocess.run(
            [*self.command, *arguments], input=stdin, capture_output=True, check=False, **self.options
        )

    def cli(self, *arguments, stdin=""):
        result = self.run(*arguments, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def pid(self, child):
        return int((self.data / "state" / f"{child}.pid").read_text())

    def kill(self, child):
        """Kills one child, and waits until its replacement is started and all are ready."""
        pid = self.pid(child)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: self.pid(child) != pid)
        eventually(self.is_ready, seconds=60)

    def is_ready(self):
        with contextlib.suppress(httpx2.TransportError):
            return httpx2.get(f"{self.url}/readyz", timeout=30).status_code == 200
        return False

    def workspace(self, run_id):
        return self.data / "runs" / run_id / "workspace"

    def files_containing(self, marker):
        result = subprocess.run(["grep", "-rlaF", marker, self.data], capture_output=True, text=True, check=False)
        return result.stdout.splitlines()


class Worker:
    """A second `sandgate worker`, as on another machine: it has its own data folder, and fetches keys from the web."""

    def __init__(self, installation, environment=None):
        self.installation = installation
        self.data = scratch_folder() / "data"
        token = installation.environment.get("SANDGATE_WORKER_TOKEN")
        self.environment = {
            **installation.environment,
            "SANDGATE_DATA_DIR": str(self.data),
            "DATABASE_URL": installation.database_url,
            "REDIS_URL": installation.redis_url,
            "SANDGATE_WEB_URL": installation.url,
            "SANDGATE_WORKER_TOKEN": token or (installation.data / "state/worker-token").read_text(),
            **(environment or {}),
        }
        self.process = None
        self._output = self.data.with_name("worker.txt")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        require_no_sandbox_is_left(self.data)

    def launch(self):
        """Starts it without waiting."""
        self._launched_at = datetime.now(UTC)
        with self._output.open("a") as output:
            command = [*self.installation.command, "worker"]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=self.environment, cwd="/")
        atexit.register(self.process.kill)

    def start(self):
        self.launch()
        eventually(lambda: (self._is_ready() and self.is_answering()) or self.process.poll() is not None, seconds=240)
        assert self.process.poll() is None, self.output

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.send_signal(signal.SIGCONT)  # a test may have left it frozen
        return self.process.wait(90)

    def _is_ready(self):
        """Until then it has no handler for SIGTERM."""
        pulse = self.data / "state/worker.alive"
        return pulse.exists() and pulse.stat().st_mtime > self._launched_at.timestamp()

    def is_answering(self):
        query = "SELECT 1 FROM execution_host WHERE id = %s AND seen_at > greatest(%s, now() - interval '5 s')"
        with contextlib.suppress(FileNotFoundError, psycopg.OperationalError):
            return bool(self.installation.sql(query, self.id, self._launched_at))
        return False

    @property
    def id(self):
        return "host_" + (self.data / "state/host-id").read_text()[:16]

    @property
    def output(self):
        return self._output.read_text()

    def workspace(self, run_id):
        return self.data / "runs" / run_id / "workspace"
