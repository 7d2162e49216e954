"""The program that Codex starts inside its sandbox. It becomes the command, with the command's folder and variables."""

import json
import os
import signal
import sys

TAG_VARIABLE = "SANDGATE_COMMAND"  # see `tagged_processes`
OPTIONS_VARIABLE = "SANDGATE_VARIABLES"  # the command's `cwd` and `env`, as JSON


def main() -> None:
    options = json.loads(os.environ[OPTIONS_VARIABLE])
    variables = {**options["env"], TAG_VARIABLE: os.environ[TAG_VARIABLE]}
    try:
        os.chdir(options["cwd"])
    except OSError as error:
        sys.exit(f"sandgate: could not start the command: {error}")
    if os.name != "posix":
        import subprocess

        sys.exit(subprocess.call(sys.argv[1:], env=variables))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execve(sys.argv[1], sys.argv[1:], variables)
