"""The folders of programs outside /usr that an admin has listed for a project's sandboxes."""

import os
import pwd
import stat
from collections.abc import Sequence
from pathlib import Path

from django.conf import settings
from django.db import transaction

from apps.accounts.models import Project
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.core.errors import BadRequest, NotFound
from apps.core.host_names import trimmed
from apps.environments.models import Toolchain
from apps.environments.toolchain_layouts import ToolchainLayout, layout_of
from sandgate_sandbox.places import HOME, INSTALLED, WORKSPACE

SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/run", "/etc", "/boot")
SANDBOX_FOLDERS = (WORKSPACE, INSTALLED, HOME)
SHARED_FOLDERS = ("/tmp", "/usr", "/var/lib", "/var/tmp", "/srv", "/mnt", "/media")  # each holds much else


@transaction.atomic
def add_toolchain(*, project: Project, path: str, bin_folders: Sequence[str] = (), actor: Actor) -> Toolchain:
    """List the folder, or change its `bin_folders` if it is listed. They may be relative to it."""
    folder = _checked_folder(path)
    chosen = [_checked_bin_folder(folder, name) for name in bin_folders]
    layout = layout_of(str(folder), chosen)
    _check_layout(folder, layout)
    toolchain, _ = Toolchain.objects.update_or_create(
        project=project, path=str(folder), defaults={"bin_folders": chosen, "added_by": actor.username}
    )
    audit.record(
        "toolchain.added",
        actor=actor,
        project_id=project.id,
        subject_id=toolchain.id,
        path=toolchain.path,
        bin_folders=layout.bin_folders,
    )
    return toolchain


@transaction.atomic
def remove_toolchain(*, project: Project, toolchain_id: str, actor: Actor) -> None:
    toolchain = project.toolchains.filter(id=toolchain_id).first()
    if toolchain is None:
        raise NotFound("There is no such toolchain.")
    audit.record("toolchain.removed", actor=actor, project_id=project.id, subject_id=toolchain.id, path=toolchain.path)
    toolchain.delete()


def layouts_of(project_id: str) -> list[ToolchainLayout]:
    """Return the project's toolchains, in the order in which they were listed. That is their order on the PATH."""
    return [each.layout for each in Toolchain.objects.filter(project_id=project_id).order_by("created_at")]


def _checked_folder(path: str) -> Path:
    if not trimmed(path).startswith("/") or not trimmed(path).isprintable():
        raise BadRequest("Give the folder's full path on the server, starting with /.")
    folder = Path(os.path.realpath(trimmed(path)))
    if not os.path.isdir(folder):
        raise BadRequest(f"{folder} is not a folder on the server.")
    code = Path(__file__).parents[2]
    ours = [str(each.resolve()) for each in (settings.DATA.root, settings.DATA.sockets, code)]
    for other in map(Path, (*SYSTEM_FOLDERS, *SANDBOX_FOLDERS, *ours)):
        if folder.is_relative_to(other) or other.is_relative_to(folder):
            raise BadRequest(f"{folder} overlaps {other}, which belongs to the system, a sandbox or Sandgate.")
    homes = [user.pw_dir for user in pwd.getpwall() if user.pw_uid == 0 or user.pw_uid >= 1000]
    if any(Path(other).resolve().is_relative_to(folder) for other in (*homes, *SHARED_FOLDERS)):
        raise BadRequest(f"{folder} holds more than a toolchain. Name the toolchain's own folder, inside it.")
    return folder


def _checked_bin_folder(folder: Path, name: str) -> str:
    path = os.path.normpath(folder / trimmed(name))
    if not path.isprintable() or not os.path.isdir(path) or not Path(path).resolve().is_relative_to(folder):
        raise BadRequest(f"{trimmed(name)!r} is not a folder inside {folder}.")
    return path


def _check_layout(folder: Path, layout: ToolchainLayout) -> None:
    if not layout.bin_folders and not layout.variables:
        raise BadRequest(f"{folder} has no folder named bin. Name the folder inside it that has its programs, or '.'.")
    for path in layout.bin_folders:
        if ":" in path:
            raise BadRequest(f"{path} has a colon in its name, so it can't be on a PATH.")
        if not any(Path(path).is_relative_to(mounted) for mounted in layout.folders):
            raise BadRequest(f"{path} is outside what a sandbox sees of {folder}: {', '.join(layout.folders)}.")
    for path in layout.folders:
        if problem := mount_problem(path):
            raise BadRequest(problem)


def mount_problem(path: str) -> str:
    """Return why a sandbox can't be shown this folder of a toolchain now, or ""."""
    if not os.path.isdir(path):
        return f"{path} is not a folder on this machine."
    if os.path.realpath(path) != path:
        return f"{path} is a link, or behind one. List the folder that it leads to."
    if not os.stat(path).st_mode & stat.S_IROTH or not os.stat(path).st_mode & stat.S_IXOTH:
        return f"A sandbox sees only what every user may read. Run: chmod -R o+rX {path}"
    return ""
