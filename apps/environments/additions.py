"""Adding files, packages and setup to an environment that already has some."""

import re
from typing import Any

from apps.core.paths import workspace_path
from apps.environments.manifest import NewEnvironment
from apps.environments.shapes import Packages

# A name, and then the end or whatever starts a version. A package that is given by its URL doesn't match.
PACKAGE_NAME = re.compile(r"((?:@[\w.-]+/)?[\w.+-]+)\s*(?:$|[@=<>!~;\[(])")


def on_top_of(base: NewEnvironment, added: dict[str, Any]) -> dict[str, Any]:
    """Return the fields in `added`, joined with the base's. An addition replaces only what has its path or name."""
    joined = dict(added)
    if "files" in added:
        paths = {_normal_path(path) for path, _ in added["files"]}
        joined["files"] = [*(file for file in base.files if file[0] not in paths), *added["files"]]
    for name in added.keys() & {"repositories", "folders"}:
        paths = {each.path for each in added[name]}
        joined[name] = [*(each for each in getattr(base, name) if each.path not in paths), *added[name]]
    for name in added.keys() & {"archives", "setup_commands"}:
        joined[name] = [*getattr(base, name), *added[name]]
    if "packages" in added:
        lists = {kind: _joined_packages(kind, old, getattr(added["packages"], kind)) for kind, old in base.packages}
        joined["packages"] = Packages(**lists)
    return joined


def _normal_path(path: str) -> str:
    try:
        return workspace_path(path)
    except ValueError:
        return path  # the check of the whole environment says what is wrong with it


def _joined_packages(kind: str, old: list[str], new: list[str]) -> list[str]:
    names = {_package_name(kind, each) for each in new}
    return [*(each for each in old if _package_name(kind, each) not in names), *new]


def _package_name(kind: str, package: str) -> str:
    found = PACKAGE_NAME.match(package)
    if found is None:
        return package
    return re.sub(r"[-_.]+", "-", found[1]).lower() if kind == "python" else found[1]
