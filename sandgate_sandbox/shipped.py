"""This package's own code inside a sandbox, and the programs that a host names without knowing their paths."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence

from sandgate_sandbox.places import CODE, HOME

SHELL, MODULE = "@shell", "@module"


def module_command(python: str, module: str, code: str = CODE) -> list[str]:
    script = f"import sys; sys.path.append({code!r}); from {__package__}.{module} import main; main()"
    return [python, "-I", "-S", "-B", "-X", "utf8", "-c", script]


def resolve(argv: list[str], code: str = CODE) -> list[str]:
    if argv[0] == MODULE:
        return [*module_command(sys.executable, argv[1], code), *argv[2:]]
    if argv[0] != SHELL:
        return argv
    if os.name == "nt":
        return ["powershell.exe", "-NoProfile", "-Command", argv[1]]
    return ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", "--", argv[1]]


def code_files(python: str, only: Iterable[str] = (), code: str = CODE, flags: Sequence[str] = ()) -> dict[str, bytes]:
    """By their paths below `code`."""
    import shlex  # a supervisor never comes here, and starts faster without these
    from pathlib import Path

    here = Path(__file__).parent
    modules = [here / f"{name}.py" for name in only] or sorted(here.rglob("*.py"))
    # Models trained on Codex also call it from the shell. There it is a command like any other.
    patcher = shlex.join([*module_command(python, "apply_patch", code), *flags])
    return {
        **{
            module.relative_to(here.parent).as_posix(): module.read_bytes()
            for module in [*modules, here / "node_proxy.cjs"]
        },
        "bin/apply_patch": f'#!/bin/sh\nexec {patcher} "$@"\n'.encode(),
    }


def etc_files(uid: int = 1000, gid: int = 1000) -> dict[str, bytes]:
    texts = {
        "passwd": f"agent:x:{uid}:{gid}:Agent:{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"agent:x:{gid}:\nnogroup:x:65534:\n",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "gitconfig": "[user]\nname = Sandgate agent\nemail = agent@sandgate.invalid\n[init]\ndefaultBranch = main\n",
    }
    return {f"/etc/{name}": text.encode() for name, text in texts.items()}
