"""Providers run commands in shells that may greet first, add a last newline, or cut the output short."""

import secrets
from collections.abc import Sequence

from apps.worker.sandboxes.providers.interface import Ran

# `exec` finds the program, never a shell's built-in of the same name.
SCRIPT = 'echo "$0"; (exec "$@") </dev/null; code=$?; echo "$0"; exit $code'


class Frame:
    """Puts a mark before and after one command's output, and keeps what lies between."""

    def __init__(self, argv: Sequence[str]) -> None:
        self.mark = f"sandgate-{secrets.token_hex(8)}"
        self.argv = ["sh", "-c", SCRIPT, self.mark, *argv]

    def read(self, exit_code: int, output: str, errors: str) -> Ran:
        inside, last_mark, _ = output.partition(f"{self.mark}\n")[2].rpartition(self.mark)
        if not last_mark:
            raise ConnectionError(f"The command's output came back incomplete (exit code {exit_code}). {errors[-500:]}")
        return Ran(exit_code, inside, errors)
