"""Getting a command's exact output from a provider, whose shell may greet first, add a newline, or cut it short."""

import secrets
from collections.abc import Sequence

from apps.worker.sandboxes.providers.interface import CommandResult

# `exec` finds the program, never a shell's built-in of the same name.
SCRIPT = 'echo "$0"; (exec "$@") </dev/null; code=$?; echo "$0"; exit $code'


class DelimitedCommand:
    """A command that prints a random delimiter before and after its output."""

    def __init__(self, argv: Sequence[str]) -> None:
        self.delimiter = f"sandgate-{secrets.token_hex(8)}"
        self.argv = ["sh", "-c", SCRIPT, self.delimiter, *argv]

    def read(self, exit_code: int, output: str, errors: str) -> CommandResult:
        """Keep the output between the delimiters. Raise ConnectionError if either is missing."""
        _, _, after_first = output.partition(f"{self.delimiter}\n")
        inside, last_delimiter, _ = after_first.rpartition(self.delimiter)
        if not last_delimiter:
            raise ConnectionError(f"The command's output came back incomplete (exit code {exit_code}). {errors[-500:]}")
        return CommandResult(exit_code, inside, errors)
