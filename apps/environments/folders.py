"""Which of the server's folders a project's runs may use.

A root is a folder that an admin has listed. Runs may use any folder at or below it.
"""

import os
import sys
from pathlib import Path

from django.conf import settings
from django.db import transaction

from apps.accounts.access import Access, user_projects
from apps.accounts.models import Project, Role
from apps.audit import log as audit
from apps.audit.log import Actor
from apps.core.errors import BadRequest, Forbidden, NotFound
from apps.core.host_names import trimmed
from apps.environments.models import FolderRoot
from sandgate_sandbox.linked_git import BrokenLink, linked_git

SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/run", "/etc", "/boot", "/usr")


def may_add_roots(access: Access) -> bool:
    """Require an admin of every project, because a root opens the server's files, which no one project owns."""
    return not user_projects().exclude(id__in=access.project_ids(Role.ADMIN)).exists()


@transaction.atomic
def add_root(*, project: Project, path: str, actor: Actor) -> FolderRoot:
    folder = _resolved(path)
    if not os.path.isdir(folder):
        raise BadRequest(f"{folder} is not a folder on the server.")
    if folder == Path("/") or any(folder.is_relative_to(other) for other in _off_limits()):
        raise BadRequest(f"{folder} belongs to the system or to Sandgate, so no run can use it.")
    root, is_new = FolderRoot.objects.get_or_create(
        project=project, path=str(folder), defaults={"added_by": actor.username}
    )
    if is_new:
        audit.record("folder_root.added", actor=actor, project_id=project.id, subject_id=root.id, path=root.path)
    return root


@transaction.atomic
def remove_root(*, project: Project, root_id: str, actor: Actor) -> None:
    root = project.folder_roots.filter(id=root_id).first()
    if root is None:
        raise NotFound("There is no such folder.")
    audit.record("folder_root.removed", actor=actor, project_id=project.id, subject_id=root.id, path=root.path)
    root.delete()


def roots_of(project_id: str) -> list[str]:
    return list(FolderRoot.objects.filter(project_id=project_id).order_by("path").values_list("path", flat=True))


def permitted_folder(project_id: str, source: str) -> str:
    """Return the real path of a folder that the project may use.

    The errors never reveal whether something outside the roots exists.
    """
    folder = _resolved(source)
    roots = roots_of(project_id)
    if not any(folder.is_relative_to(root) for root in roots):
        listed = f"Its roots: {', '.join(roots)}." if roots else "An admin can list one on its Folders page."
        raise Forbidden(f"{source} is not under a folder that is listed for this project. {listed}")
    if any(folder.is_relative_to(other) or other.is_relative_to(folder) for other in _off_limits()):
        raise Forbidden(f"{source} overlaps a system folder, or Sandgate's own data or code, so no run can use it.")
    if not os.path.isdir(folder):
        raise BadRequest(f"{source} is not a folder on the server.")
    if _is_linked_to_off_limits(folder):
        raise Forbidden(f"{source} is a checkout of a repository that belongs to the system or to Sandgate.")
    return str(folder)


def _is_linked_to_off_limits(folder: Path) -> bool:
    try:
        link = linked_git(folder)
    except BrokenLink:  # it is never followed
        return False
    return link is not None and any(link.common.is_relative_to(other) for other in _off_limits())


def _resolved(path: str) -> Path:
    if not trimmed(path).startswith("/") or "\0" in path:
        raise BadRequest("Give the folder's full path on the server, starting with /.")
    return Path(os.path.realpath(trimmed(path)))


def _off_limits() -> list[Path]:
    code = Path(__file__).parents[2]
    ours = (settings.DATA.root, settings.DATA.sockets, code, sys.prefix, sys.base_prefix)
    return [Path(path).resolve() for path in (*ours, *SYSTEM_FOLDERS)]
