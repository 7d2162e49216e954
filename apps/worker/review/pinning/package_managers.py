"""What npm, Yarn, pnpm and Bun read and run: `package.json`, their settings, and the scripts that are asked for.

A package is a folder with a `package.json`. "Workspaces" here are npm's: the member packages that one of those lists.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

import re2

from apps.worker.review.pinning import gaps
from apps.worker.review.pinning.arguments import is_known, option_values
from apps.worker.review.pinning.files import folders_up_from, shown_path
from apps.worker.review.pinning.scope import Scope
from apps.worker.review.pinning.search import Search

VIA_PACKAGE_MANAGER = "read by the package manager"
SETTINGS_FILES = (".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", "pnpm-workspace.yaml", "bunfig.toml")
# This matches a setting that names code to run, in any of those files.
CODE_SETTING = re2.compile(
    r"""(?mi)^[\s-]*(?:script-?shell|node-?options|yarn-?path|path|git|(?:global-)?pnpmfile|preload)\b[\s=:]*(.+)"""
)
YAML_LIST_ITEM = re2.compile(r"""(?m)^\s*-\s*["']?([^\s"'!]+)""")
TEST_ALIASES = ("t", "tst", "it", "cit", "install-test", "install-ci-test")
SCRIPT_COMMANDS = ("run", "run-script", "test", "t", "start", "stop", "exec")
LIFECYCLE_SCRIPTS = ("install", "uninstall", "prepare", "publish", "prepublishOnly", "pack", "version", "dependencies")
WORKSPACE_OPTION = re.compile(r"-(w|ws|r|F)|--(workspaces?|recursive|filter)(=.*)?|workspaces?")
TASK_RUNNER = re.compile(r"\b(?:npm-run-all|run-[sp]|concurrently|turbo|lerna|nx)\b")  # these run other scripts

Manifest = dict[str, Any]  # the content of a `package.json`


def follow(search: Search, words: list[str], scope: Scope) -> None:
    if "--" in words and "exec" not in words:  # the rest are the script's own arguments
        words = words[: words.index("--")]
    # Which of these options it knows depends on the program, so the working folder still counts.
    folders: list[str] = []
    for name in [".", *option_values(words, "--prefix", "--cwd", "--dir", "-C")]:
        folders += search.folders_for(name, scope)
    for path in search.paths_for_all(option_values(words, "--userconfig", "--globalconfig"), scope):
        _follow_settings_file(search, path, scope)
    for folder in dict.fromkeys(folders):
        if search.is_first_visit("packages", folder, *words):
            _follow_from_folder(search, folder, words, scope)


def follow_npx(search: Search, words: list[str], scope: Scope) -> None:
    follow(search, ["exec", *words], scope)


def _follow_from_folder(search: Search, start: str, words: list[str], scope: Scope) -> None:
    for folder in [*folders_up_from(start), *scope.values_of("HOME")]:
        for name in SETTINGS_FILES:
            _follow_settings_file(search, f"{folder}/{name}", scope)
    for package in _packages_whose_scripts_may_run(search, start, words):
        _follow_scripts(search, package, words, scope)
    _follow_named_program(search, words, _with_installed_programs(start, scope))


def _packages_whose_scripts_may_run(search: Search, start: str, words: list[str]) -> list[str]:
    """Return the nearest package, or all that belong to it if the command may run in workspaces."""
    packages = [folder for folder in folders_up_from(start) if search.files.is_file(f"{folder}/package.json")]
    # Each one is pinned, because a package above can make the nearest a workspace of its own.
    manifests = {package: _read_manifest(search, package) for package in packages}
    members = []
    if _may_run_in_workspaces(words):
        for package, manifest in manifests.items():
            members += _workspace_members(search, package, manifest)
    if not members:
        return packages[:1]
    return list(dict.fromkeys([*packages, *members]))


def _follow_scripts(search: Search, package: str, words: list[str], scope: Scope) -> None:
    scripts = _scripts_in(_read_manifest(search, package))
    wanted = {"test" if word in TEST_ALIASES else word for word in words}
    if "restart" in wanted:
        wanted.update(("stop", "start"))
    if _may_install_or_publish(words):
        wanted.update(LIFECYCLE_SCRIPTS)
        search.pin(f"{package}/binding.gyp", VIA_PACKAGE_MANAGER)
    if "start" in wanted:
        scripts.setdefault("start", "node server.js")

    chosen = [script for name, script in scripts.items() if name in wanted or re.sub("^(pre|post)", "", name) in wanted]
    has_unknown_word = not all(is_known(word) for word in words)
    if has_unknown_word or any(TASK_RUNNER.search(script) for script in chosen):
        chosen = list(scripts.values())
    in_package = _with_installed_programs(package, scope.inside(f"{package}/package.json", [package]))
    for script in chosen:
        search.follow_shell(script, in_package)


def _follow_named_program(search: Search, words: list[str], scope: Scope) -> None:
    """Follow the program in `npm exec jest`, `yarn jest` or `bun build.ts`."""
    operands = [word for word in words if not word.startswith("-") and word not in ("exec", "x", "run", "dlx")]
    if operands and is_known(operands[0]):
        program = operands[0]
        search.follow_program(program, scope)
        if program.endswith((".js", ".mjs", ".cjs", ".ts")):
            search.follow_shell(f"node {program}", scope)
    if "exec" in words:
        for script in option_values(words, "--call", "-c"):
            search.follow_shell(script, scope)


def _may_install_or_publish(words: list[str]) -> bool:
    """Return whether the command may run the lifecycle's scripts, as any may that doesn't just run a script."""
    command = next((word for word in words if not word.startswith("-")), "install")
    return command not in SCRIPT_COMMANDS


def _may_run_in_workspaces(words: list[str]) -> bool:
    return any(WORKSPACE_OPTION.fullmatch(word) for word in words) or _may_install_or_publish(words)


def _workspace_members(search: Search, package: str, manifest: Manifest) -> list[str]:
    members = []
    for pattern in _workspace_patterns(search, package, manifest):
        search.spend()
        manifest_pattern = posixpath.normpath(f"{package}/{pattern}/package.json").replace("\0", "")
        for path in search.files.glob(manifest_pattern):
            if search.files.is_file(path) and "/node_modules/" not in path:
                members.append(posixpath.dirname(path))
    return members


def _workspace_patterns(search: Search, package: str, manifest: Manifest) -> Iterator[str]:
    """Yield the patterns of the package's workspaces. A `**` is followed three folders deep."""
    listed = manifest.get("workspaces")
    if isinstance(listed, dict):
        listed = listed.get("packages")
    patterns = [str(pattern) for pattern in listed] if isinstance(listed, list) else []
    pnpm_settings = search.pin_and_read(f"{package}/pnpm-workspace.yaml", VIA_PACKAGE_MANAGER)
    patterns += YAML_LIST_ITEM.findall(pnpm_settings or "")
    for pattern in patterns:
        if "**" in pattern:
            for wildcards in ("*", "*/*", "*/*/*"):
                yield pattern.replace("**", wildcards)
        else:
            yield pattern


def _read_manifest(search: Search, package: str) -> Manifest:
    path = f"{package}/package.json"
    try:
        text = search.pin_and_read(path, VIA_PACKAGE_MANAGER) or "{}"
        manifest = json.loads(text.removeprefix("\ufeff"))
    except ValueError:
        search.add_gap(path, gaps.UNPARSED)
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _scripts_in(manifest: Manifest) -> dict[str, str]:
    scripts = manifest.get("scripts")
    if not isinstance(scripts, dict):
        return {}
    return {name: str(script) for name, script in scripts.items()}


def _follow_settings_file(search: Search, path: str, scope: Scope) -> None:
    text = search.pin_and_read(path, VIA_PACKAGE_MANAGER) or ""
    inside = scope.inside(path, [posixpath.dirname(path)])
    for value in CODE_SETTING.findall(text):
        for named in search.paths_for_all(re.findall(r"[\w./@-]+", value), inside):
            search.pin(named, f"named in {shown_path(path)}")
            search.follow_mentions(named, inside)


def _with_installed_programs(package: str, scope: Scope) -> Scope:
    """Add each `node_modules/.bin` at or above the package to the PATH, as the package manager does for a script."""
    folders = [f"{folder}/node_modules/.bin" for folder in folders_up_from(package)]
    return scope.with_variable("PATH", *scope.values_of("PATH"), ":".join(folders) or "/usr/bin")
