"""Command lines for programs whose paths only the sandbox knows.

A worker starts a command line with `@shell` or `@module`, and the supervisor replaces that with the sandbox's shell, or
with its Python and one of this package's modules.
"""

from __future__ import annotations

import os
import sys

from sandgate_sandbox.places import CODE

SHELL = "@shell"
MODULE = "@module"


def module_command(python: str, module: str, code: str = CODE) -> list[str]:
    """Return the command that runs a module's `main`, from the copy of this package in the folder `code`."""
    script = f"import sys; sys.path.append({code!r}); from {__package__}.{module} import main; main()"
    return [python, "-I", "-S", "-B", "-X", "utf8", "-c", script]


def resolve(argv: list[str]) -> list[str]:
    """Replace a leading `@shell` or `@module` with the real program."""
    if argv[0] == MODULE:
        return [*module_command(sys.executable, argv[1]), *argv[2:]]
    if argv[0] != SHELL:
        return argv
    if os.name == "nt":
        return ["powershell.exe", "-NoProfile", "-Command", argv[1]]
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    return [shell, "-c", "--", argv[1]]
