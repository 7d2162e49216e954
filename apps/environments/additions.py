"""Adding files, packages and setup to an environment that already has some."""

import re
from collections.abc import Sequence
from typing import Any

from apps.core.paths import workspace_path
from apps.environments.config_types import Folder, Packages, Repository
from apps.environments.manifest import NewEnvironment

# A name, and then the end or whatever starts a version. A package that is given by its URL doesn't match.
PACKAGE_NAME = re.compile(r"((?:@[\w.-]+/)?[\w.+-]+)\s*(?:$|[@=<>!~;\[(])")


def merge_additions(base: NewEnvironment, added: dict[str, Any]) -> dict[str, Any]:
    """Return the fields in `added`, joined with the base's. An addition replaces only what has its path or name."""
    joined = dict(added)
    if "files" in added:
        paths = {_normal_path(path) for path, _ in added["files"]}
        kept = [(path, content) for path, content in base.files if path not in paths]
        joined["files"] = [*kept, *added["files"]]
    if "repositories" in added:
        joined["repositories"] = _joined_by_path(base.repositories, added["repositories"])
    if "folders" in added:
        joined["folders"] = _joined_by_path(base.folders, added["folders"])
    if "archives" in added:
        joined["archives"] = [*base.archives, *added["archives"]]
    if "setup_commands" in added:
        joined["setup_commands"] = [*base.setup_commands, *added["setup_commands"]]
    if "packages" in added:
        packages = added["packages"]
        joined["packages"] = Packages(
            python=_joined_packages("python", base.packages.python, packages.python),
            npm=_joined_packages("npm", base.packages.npm, packages.npm),
            system=_joined_packages("system", base.packages.system, packages.system),
        )
    return joined


def _joined_by_path(
    old: Sequence[Repository | Folder], new: Sequence[Repository | Folder]
) -> list[Repository | Folder]:
    paths = {entry.path for entry in new}
    kept = [entry for entry in old if entry.path not in paths]
    return [*kept, *new]


def _normal_path(path: str) -> str:
    try:
        return workspace_path(path)
    except ValueError:
        return path  # the check of the whole environment says what is wrong with it


def _joined_packages(kind: str, old: list[str], new: list[str]) -> list[str]:
    names = {_package_name(kind, package) for package in new}
    kept = [package for package in old if _package_name(kind, package) not in names]
    return [*kept, *new]


def _package_name(kind: str, package: str) -> str:
    found = PACKAGE_NAME.match(package)
    if found is None:
        return package
    if kind == "python":  # pip ignores case, and treats these three characters alike
        return re.sub(r"[-_.]+", "-", found[1]).lower()
    return found[1]
