"""The steps by which a run's environment is prepared, in order."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import methodcaller

from apps.core.paths import WORKSPACE, relative_path
from apps.environments.shapes import Folder, InputFile, Repository
from apps.policy.actions import Action, ActionKind
from apps.sealing import blobs
from apps.worker.host.lease import Lease
from apps.worker.workspace.filling import Cloner, unpack
from apps.worker.workspace.system_packages import INSTALL_SYSTEM, script_for
from sandgate_sandbox.tree import Tree

MAX_LISTED = 500


@dataclass(frozen=True)
class Step:
    label: str  # for errors, which the API returns, so it quotes no command
    action: Action
    on_host: Callable[[Tree], str | None] = lambda _: None  # runs first, and says what it did


def entry_steps(lease: Lease) -> Iterator[Step]:
    if system := lease.run.environment.packages.system:  # first, since git may be among them
        yield Step("Installing the system packages", _own(INSTALL_SYSTEM, script_for(system)))
    for entry in lease.run.environment.entries:
        if isinstance(entry, Repository):
            action = _own(f"Clone {entry.url} into {entry.path}", _clone_script(entry), [entry.path])
            yield Step(f"Cloning {entry.url}", action, methodcaller("make_folder", relative_path(entry.path)))
        elif isinstance(entry, InputFile):
            yield Step(
                f"Unpacking into {entry.path}",
                _own(f"Unpack an archive into {entry.path}"),
                partial(_unpack, lease, entry),
            )
        elif entry.mode == "clone":
            yield Step(
                f"Copying {entry.source}", _own(f"Copy {entry.source} to {entry.path}"), partial(_copy, lease, entry)
            )


def command_steps(lease: Lease, skipped: int) -> Iterator[Step]:
    environment = lease.run.environment
    if python := environment.packages.python:
        script = shlex.join(["python3", "-m", "pip", "install", "--progress-bar=off", "--", *python])
        yield Step("Installing the Python packages", _own("Install Python packages", script))
    if npm := environment.packages.npm:
        script = shlex.join(["npm", "install", "--global", "--no-audit", "--no-fund", "--", *npm])
        yield Step("Installing the npm packages", _own("Install npm packages", script))
    for number, each in enumerate(environment.setup_commands[skipped:], start=skipped + 1):
        yield Step(f"Setup command {number}", Action(kind=ActionKind.SETUP, command=each.command, workdir=each.cwd))


def _own(name: str, script: str | None = None, fills: list[str] | None = None) -> Action:
    return Action(kind=ActionKind.SETUP, name=name, command=script, workdir=script and WORKSPACE, paths=fills)


def _clone_script(repository: Repository) -> str:
    url, path, ref = map(shlex.quote, (repository.url, repository.path, repository.ref or ""))
    lines = [f"git clone --quiet{' --no-checkout' * bool(repository.ref)} -- {url} {path}", f"cd {path}"]
    if repository.ref:  # a ref such as a pull request's isn't part of a clone
        fetch = f"git fetch --quiet origin {ref} && git checkout --quiet --detach FETCH_HEAD"
        lines.append(f"{{ git checkout --quiet {ref} -- 2>/dev/null || {{ {fetch}; }}; }}")
    return " &&\n".join([*lines, "{ git log -1 --oneline || true; }"])


def _unpack(lease: Lease, archive: InputFile, tree: Tree) -> str:
    return _files(unpack(tree, relative_path(archive.path), b"".join(blobs.read(archive.id)), lease.check))


def _copy(lease: Lease, folder: Folder, tree: Tree) -> str:
    cloner = Cloner(tree, relative_path(folder.path), folder, lease.check)
    cloner.copy()
    if not cloner.hidden:
        return _files(cloner.count)
    rest = len(cloner.hidden) - MAX_LISTED
    listed = cloner.hidden[:MAX_LISTED] + [f"and {rest:,} more"] * (rest > 0)
    with lease.writing() as writer:
        writer.run.hidden = [*writer.run.hidden, *listed]
    return "\n".join([f"{_files(cloner.count)} Left out:", *listed])


def _files(count: int) -> str:
    return f"{count:,} file{'s' * (count != 1)}."
