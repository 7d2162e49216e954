"""Runs inside Codex's sandbox, and becomes the command with its own folder and variables."""

import json
import os
import signal
import sys

MARK, CARRIER = "SANDGATE_COMMAND", "SANDGATE_VARIABLES"


def main() -> None:
    given = json.loads(os.environ[CARRIER])
    variables = {**given["env"], MARK: os.environ[MARK]}
    try:
        os.chdir(given["cwd"])
    except OSError as error:
        sys.exit(f"sandgate: could not start the command: {error}")
    if os.name != "posix":
        import subprocess

        sys.exit(subprocess.call(sys.argv[1:], env=variables))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
        signal.signal(number, signal.SIG_DFL)
    os.execve(sys.argv[1], sys.argv[1:], variables)
