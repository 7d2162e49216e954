"""A real `sandgate up`, in a data folder of its own."""

import atexit
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2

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


def eventually(check, seconds=30):
    """Returns the first true value of `check()`. The limit only keeps a broken test from hanging."""
    deadline, pause = time.monotonic() + seconds, 0.04
    while not (value := check()):
        assert time.monotonic() < deadline, "Gave up waiting"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)  # polling takes the processor from what it waits for
    return value


def processes_with(text, source="cmdline"):
    """The ids of this machine's processes that have `text` in /proc/ID/`source`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if text.encode() in (folder / source).read_bytes().replace(b"\0", b" "):
                found.append(int(folder.name))
    return found


class Installation:
    def __init__(self, data=None, environment=None, command=(SANDGATE,), **popen_options):
        self.data = Path(data or scratch_folder() / "data")
        self.environment = {**without_sandgate_settings(), "SANDGATE_DATA_DIR": str(self.data), **(environment or {})}
        self.command = list(command)
        self.options = {"env": self.environment, "cwd": "/", "text": True, **popen_options}
        self.port = 0
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._output = scratch_folder() / "up.txt"
        with self._output.open("w") as output:
            command = [*self.command, "up", "--port", str(self.port)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, **self.options)
        eventually(lambda: "one-time" in self.output or self.process.poll() is not None, seconds=120)
        assert self.process.poll() is None, self.output
        self.url = (self.data / "state" / "url").read_text()
        self.port = int(self.url.rpartition(":")[2])

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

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
