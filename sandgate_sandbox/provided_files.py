"""The files that Sandgate puts into a sandbox: a copy of this package, and a minimal /etc."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from sandgate_sandbox.command_lines import module_command
from sandgate_sandbox.places import CODE, HOME, MAVEN_SETTINGS

PACKAGE = Path(__file__).parent
# A mounted repository can belong to another user of the host. Git distrusts such a one because its config could run
# programs, but in a sandbox any repository's can.
GITCONFIG = """\
[user]
name = Sandgate agent
email = agent@sandgate.invalid
[init]
defaultBranch = main
[safe]
directory = *
"""


def code_files(python: str, only: Sequence[str] = (), code: str = CODE, flags: Sequence[str] = ()) -> dict[str, bytes]:
    """Return this package's files and the `apply_patch` script, by their paths below the folder `code`.

    `only` limits the modules to those that it names. The script runs on `python`, and passes `flags` to the module.
    """
    modules = [PACKAGE / f"{name}.py" for name in only] if only else sorted(PACKAGE.rglob("*.py"))
    files = {}
    for path in [*modules, PACKAGE / "node_proxy.cjs"]:
        files[path.relative_to(PACKAGE.parent).as_posix()] = path.read_bytes()
    # Models trained on Codex also call apply_patch from the shell. There it is a command like any other.
    apply_patch = shlex.join([*module_command(python, "apply_patch", code), *flags])
    files["bin/apply_patch"] = f'#!/bin/sh\nexec {apply_patch} "$@"\n'.encode()
    return files


def etc_files(uid: int = 1000, gid: int = 1000) -> dict[str, bytes]:
    texts = {
        "passwd": f"agent:x:{uid}:{gid}:Agent:{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"agent:x:{gid}:\nnogroup:x:65534:\n",
        "hosts": "127.0.0.1 localhost localhost.localdomain sandbox\n::1 localhost ip6-localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "gitconfig": GITCONFIG,
        # Each Maven's start script reads this. A command's own -gs comes earlier, and so wins.
        "mavenrc": f'if [ -f {MAVEN_SETTINGS} ]; then set -- "$@" --global-settings {MAVEN_SETTINGS}; fi\n',
    }
    return {f"/etc/{name}": text.encode() for name, text in texts.items()}
