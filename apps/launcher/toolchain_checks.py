"""`sandgate doctor` tries each toolchain that it finds in a real sandbox."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from django.db import DatabaseError

from apps.environments.models import Toolchain
from apps.environments.toolchain_layouts import ToolchainLayout
from apps.launcher.check import Check
from apps.worker.sandboxes.host_programs import problem_with
from apps.worker.sandboxes.probes import try_scripts
from sandgate_sandbox.errors import SandboxError
from sandgate_sandbox.places import SYSTEM_PATH

# For each program, a script that prints its version. Some also build a small program, which needs much more in place.
TRIALS = {
    "git": "git --version && git init -q . && git commit -q --allow-empty -m Trial",
    "rg": "rg --version",
    "python3": "python3 --version && python3 -c 'import ssl'",
    "uv": "uv --version",
    "node": "node --version",
    "npm": "npm --version",
    "pnpm": "pnpm --version",
    "java": "java -version",
    "javac": "javac -version && echo 'class A {}' > A.java && javac A.java",
    "mvn": "mvn --batch-mode --version",
    "gradle": "gradle --version > version && grep ^Gradle version",
    "go": "go version",
    "cargo": "cargo --version && echo 'fn main() {}' > a.rs && rustc a.rs && ./a",
    "cc": "cc --version && echo 'int main(void) { return 0; }' > a.c && cc a.c && ./a.out",
    "ruby": "ruby --version",
    "php": "php --version",
    "chromium": "chromium --version",
}
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
FAILURE_FIX = "See that it runs on the server for an ordinary user, and that its files are readable by everyone."


@dataclass(frozen=True)
class Listed:
    path: str
    projects: list[str]
    layouts: list[ToolchainLayout]  # its own, and then the others of a project that lists it, which it may need


def toolchain_checks(has_database: bool) -> Iterator[Check]:
    in_usr = [name for name in TRIALS if _is_in_usr(shutil.which(name, path=SYSTEM_PATH))]
    yield from _try(in_usr, [], "")
    listed = _listed() if has_database else []
    for toolchain in listed:
        yield from _listed_checks(toolchain)
    shown = [folder for toolchain in listed for folder in toolchain.layouts[0].folders]
    yield from _unlisted_checks(shown, in_usr, has_database)


def _listed() -> list[Listed]:
    try:
        toolchains = list(Toolchain.objects.select_related("project").order_by("created_at"))
    except DatabaseError:  # the schema is yet to be made
        return []
    listed: dict[tuple[str, ...], Listed] = {}
    for toolchain in toolchains:
        others = [each.layout for each in toolchains if each.project_id == toolchain.project_id and each != toolchain]
        first = Listed(toolchain.path, [], [toolchain.layout, *others])
        listed.setdefault((toolchain.path, *toolchain.bin_folders), first).projects.append(toolchain.project.slug)
    return list(listed.values())


def _listed_checks(toolchain: Listed) -> Iterator[Check]:
    layout = toolchain.layouts[0]
    if problem := problem_with(layout):
        finding = f"sandboxes in {', '.join(toolchain.projects)} start without it"
        yield Check(toolchain.path, True, finding, f"{problem}\nOr remove it on the project's Toolchains page.")
        return
    usable = [each for each in toolchain.layouts if not problem_with(each)]
    names = [name for name in TRIALS if shutil.which(name, path=":".join(layout.bin_folders))]
    if names:
        yield from _try(names, usable, f" in {toolchain.path}")
    else:
        yield Check(toolchain.path, True, "can be mounted, but has no program that doctor knows how to try")


def _try(names: Sequence[str], toolchains: Sequence[ToolchainLayout], where: str) -> Iterator[Check]:
    """A toolchain that fails is a note, since Sandgate itself works without it."""
    try:
        results = try_scripts([TRIALS[name] for name in names], toolchains)
    except SandboxError as error:
        yield Check(f"toolchains{where}", False, f"no sandbox starts: {error}", FAILURE_FIX)
        return
    for name, (has_worked, output) in zip(names, results, strict=True):
        plain_lines = COLOUR.sub("", output).splitlines() or ["no output"]
        lines = ["".join(filter(str.isprintable, line))[:200] for line in plain_lines]
        if has_worked:
            yield Check(name + where, True, f"runs in a sandbox: {lines[0]}")
        else:
            fix = f"{FAILURE_FIX}\nIf it needs a folder outside /usr, list that too: sandgate add_toolchain FOLDER"
            yield Check(name + where, True, f"fails in a sandbox: {' '.join(lines[-3:])}", fix)


def _unlisted_checks(shown: Sequence[str], in_usr: Sequence[str], has_database: bool) -> Iterator[Check]:
    """Find the programs that the server's user has, and sandboxes don't."""
    path = f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}:/usr/local/go/bin:{os.path.expanduser('~/.cargo/bin')}"
    names_by_folder: dict[Path, list[str]] = {}
    for name in TRIALS:
        found = shutil.which(name, path=path)
        if not found or (name in in_usr and _is_in_usr(found)):
            continue
        program = Path(found)
        if str(program.parent) in SYSTEM_PATH.split(":"):  # it is a link that leads out of /usr
            program = program.resolve()
        is_shown = any(program.parent.resolve().is_relative_to(folder) for folder in shown)
        is_virtual_environment = (program.parent.parent / "pyvenv.cfg").exists()
        if not is_shown and not is_virtual_environment:
            names_by_folder.setdefault(program.parent, []).append(name)
    for folder, names in names_by_folder.items():
        has_usual_name = folder.name in ("bin", "shims")
        arguments = [str(folder.parent)] if has_usual_name else [str(folder), "--bin", "."]
        unknown = "" if has_database else ", unless it is listed (Postgres isn't running to say)"
        finding = f"found in {folder}, which sandboxes don't use{unknown}"
        yield Check(
            ", ".join(names), True, finding, f"To give it to them, run: sandgate add_toolchain {shlex.join(arguments)}"
        )


def _is_in_usr(program: str | None) -> bool:
    return program is not None and os.path.realpath(program).startswith("/usr/")
