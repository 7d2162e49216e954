"""The steps by which a run's environment is prepared, in order."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from apps.core.host_names import Destination
from apps.core.paths import relative_path
from apps.environments.config_types import Folder, InputFile, Repository
from apps.policy.actions import Action, ActionKind
from apps.sealing import blobs
from apps.worker.host.lease import Lease
from apps.worker.workspace.clone_scripts import clone_script, submodule_script
from apps.worker.workspace.filling import FolderCopier, unpack_archive
from apps.worker.workspace.submodules import Submodule
from apps.worker.workspace.system_packages import INSTALL_SYSTEM, install_script
from sandgate_sandbox.places import WORKSPACE
from sandgate_sandbox.tree import Tree

MAX_LISTED = 500
CLONE_SUBMODULE = "Clone the submodule"


@dataclass(frozen=True)
class Step:
    label: str  # errors name the step by this, and the API returns them, so it quotes no command
    action: Action
    # The worker calls this before the action's command, if there is one. It may return a report of what it did.
    on_host: Callable[[Tree], str | None] = lambda _: None
    repository: Repository | None = None  # the entry that it clones


def entry_steps(lease: Lease) -> Iterator[Step]:
    """Yield the steps that install the system packages and put the manifest's entries into the workspace."""
    environment = lease.run.environment
    if packages := environment.packages.system:  # these come first, since git may be among them
        yield Step("Installing the system packages", _built_in_action(INSTALL_SYSTEM, install_script(packages)))
    for entry in environment.entries:
        if isinstance(entry, Repository):
            action = _built_in_action(f"Clone {entry.url} into {entry.path}", clone_script(entry), [entry.path])
            yield Step(f"Cloning {entry.url}", action, partial(_make_folder, relative_path(entry.path)), entry)
        elif isinstance(entry, InputFile):
            action = _built_in_action(f"Unpack an archive into {entry.path}")
            yield Step(f"Unpacking into {entry.path}", action, partial(_unpack, lease, entry))
        elif entry.mode == "clone":
            action = _built_in_action(f"Copy {entry.source} to {entry.path}")
            yield Step(f"Copying {entry.source}", action, partial(_copy_folder, lease, entry))


def submodule_step(submodule: Submodule, url: str, depth: int | None, *, opens_host: bool) -> Step:
    """With `opens_host`, this one step reaches the submodule's host as it would a host of the manifest."""
    script = submodule_script(parent=submodule.parent, name=submodule.name, path=submodule.path, url=url, depth=depth)
    action = _built_in_action(f"{CLONE_SUBMODULE} {url} into {submodule.place}", script, [submodule.place])
    destination = Destination.of_url(url)
    network = {"host": destination.host, "port": destination.port, "is_registry": opens_host or None}
    return Step(f"Cloning the submodule {submodule.shown_place}", action.model_copy(update=network))


def command_steps(lease: Lease, already_run: int) -> Iterator[Step]:
    """Yield the steps that install the other packages, and the setup commands after the first `already_run`."""
    environment = lease.run.environment
    if packages := environment.packages.python:
        script = shlex.join(["python3", "-m", "pip", "install", "--progress-bar=off", "--", *packages])
        yield Step("Installing the Python packages", _built_in_action("Install Python packages", script))
    if packages := environment.packages.npm:
        script = shlex.join(["npm", "install", "--global", "--no-audit", "--no-fund", "--", *packages])
        yield Step("Installing the npm packages", _built_in_action("Install npm packages", script))
    for number, setup in enumerate(environment.setup_commands[already_run:], start=already_run + 1):
        yield Step(f"Setup command {number}", Action(kind=ActionKind.SETUP, command=setup.command, workdir=setup.cwd))


def _built_in_action(name: str, script: str | None = None, paths: list[str] | None = None) -> Action:
    """Return the action of one of Sandgate's own steps. Its name tells it from a user's command, which has none."""
    workdir = WORKSPACE if script else None
    return Action(kind=ActionKind.SETUP, name=name, command=script, workdir=workdir, paths=paths)


def _make_folder(path: str, tree: Tree) -> None:
    tree.make_folder(path)


def _unpack(lease: Lease, archive: InputFile, tree: Tree) -> str:
    into = relative_path(archive.path)
    data = b"".join(blobs.read(archive.id))
    return _file_count_sentence(unpack_archive(tree, into, data, lease.check))


def _copy_folder(lease: Lease, folder: Folder, tree: Tree) -> str:
    copier = FolderCopier(tree, relative_path(folder.path), folder, lease.check)
    copier.copy()
    report = _file_count_sentence(copier.file_count)
    if not copier.left_out:
        return report
    listed = copier.left_out[:MAX_LISTED]
    if len(copier.left_out) > MAX_LISTED:
        listed.append(f"and {len(copier.left_out) - MAX_LISTED:,} more")
    with lease.writing() as writer:
        writer.run.hidden = [*writer.run.hidden, *listed]
    return "\n".join([f"{report} Left out:", *listed])


def _file_count_sentence(count: int) -> str:
    return "1 file." if count == 1 else f"{count:,} files."
