"""The real `sandgate-executor`, as its owner starts it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.installation import scratch_folder

PROGRAM = str(Path(sys.executable).with_name("sandgate-executor"))
FLAGS = {"executor": [], "executor-codex": ["--sandbox", "codex"], "local-unix": ["--unconfined"]}


class Executor:
    def __init__(self, handle, *flags, url=None, credential=None, variables=None):
        self.credential = credential or handle.owner.post(f"/runs/{handle.id}/executor/credential").json()["credential"]
        self.handle = handle
        self.url = url or f"{handle.owner.url.replace('http', 'ws')}/executor/{handle.id}/"
        self.state = scratch_folder() / "state"
        self.flags = list(map(str, flags))
        self.process = None
        self.variables = {
            "PATH": os.environ["PATH"],
            "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
            "SANDGATE_EXECUTOR_CREDENTIAL": self.credential,
            **(variables or {}),
        }

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self.state.with_name("output").open("w") as output:
            command = [PROGRAM, self.url, "--state", self.state, *self.flags]
            self.process = subprocess.Popen(command, env=self.variables, stdin=subprocess.DEVNULL, stderr=output)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    @property
    def status(self):
        return self.handle.owner.sdk.beta.agents.environments.retrieve(self.handle.id.replace("run_", "env_")).status

    @property
    def output(self):
        return self.state.with_name("output").read_text()

    @property
    def folder(self):
        return self.state / self.handle.id
