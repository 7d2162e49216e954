"""The submodules of a cloned repository. Whoever wrote the repository wrote its `.gitmodules`, so it is not trusted."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass

from apps.core.paths import relative_path
from apps.core.text import decode, shorten
from apps.environments.config_types import git_url
from apps.environments.git_addresses import submodule_url
from apps.worker.review.pinning.git_config import entries_in
from sandgate_sandbox.tree import Tree

MAX_GITMODULES_BYTES = 256 * 1024


class BadGitmodules(Exception):
    pass


@dataclass(frozen=True)
class Submodule:
    parent: str  # the folder of the repository that has it
    name: str
    path: str  # relative to `parent`
    url: str | None  # None if its address is not on the web

    @property
    def place(self) -> str:
        return posixpath.join(self.parent, self.path)

    @property
    def shown_place(self) -> str:
        return repr(shorten(self.place, 200))


def submodules_of(tree: Tree, folder: str, url: str) -> list[Submodule]:
    """Return those that git would clone, for the repository in `folder` that came from `url`."""
    submodules = []
    for name, settings in _settings_by_name(tree, folder).items():
        path = posixpath.normpath(settings.get("path", "."))
        is_below = not path.startswith("/") and path != "." and ".." not in path.split("/")
        if is_below and "\0" not in name + path and settings.get("update") != "none":
            submodules.append(Submodule(folder, name, path, _web_address(settings.get("url", ""), url)))
    return submodules


def awaits_clone(tree: Tree, submodule: Submodule) -> bool:
    """Git leaves an empty folder for each submodule. Without one, it is gone, or another entry has filled its place."""
    try:
        return not tree.children(relative_path(submodule.place))
    except (OSError, ValueError):
        return False


def _settings_by_name(tree: Tree, folder: str) -> dict[str, dict[str, str]]:
    try:
        with tree.reading(relative_path(f"{folder}/.gitmodules")) as file:
            content = file.read(MAX_GITMODULES_BYTES + 1)
    except (OSError, ValueError):
        return {}
    if len(content) > MAX_GITMODULES_BYTES:
        raise BadGitmodules(f"it is over {MAX_GITMODULES_BYTES >> 10} KiB")
    settings: dict[str, dict[str, str]] = defaultdict(dict)
    try:
        for section, key, value in entries_in(decode(content)):
            kind, _, name = section.partition(".")
            if kind.lower() == "submodule":
                settings[name][key.lower()] = value
    except ValueError:
        raise BadGitmodules("it is not in git's syntax") from None
    return settings


def _web_address(written: str, parent_url: str) -> str | None:
    try:
        return git_url(submodule_url(written, parent_url))
    except ValueError:
        return None
