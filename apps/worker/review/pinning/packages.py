"""What npm, Yarn, pnpm and Bun read and run: `package.json`, their settings, and the scripts that are asked for."""

import json
import posixpath
import re
from typing import Any

import re2

from apps.worker.review.pinning.files import folders_up_from, shown_path
from apps.worker.review.pinning.search import UNPARSED, Place, Search, option_values

VIA = "read by the package manager"
SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", "pnpm-workspace.yaml", "bunfig.toml")
# A setting that names code to run, in any of those files
CODE_SETTING = re2.compile(
    r"""(?mi)^[\s-]*(?:script-?shell|node-?options|yarn-?path|path|git|(?:global-)?pnpmfile|preload)\b[\s=:]*(.+)"""
)
ALIASES = {"t": "test", "tst": "test", "it": "test", "cit": "test", "install-test": "test", "install-ci-test": "test"}
ONLY_RUN_SCRIPTS = ("run", "run-script", "test", "t", "start", "stop", "exec")
LIFECYCLE = ("install", "uninstall", "prepare", "publish", "prepublishOnly", "pack", "version", "dependencies")
WORKSPACE_OPTIONS = re.compile(r"-(w|ws|r|F)|--(workspaces?|recursive|filter)(=.*)?|workspaces?")
RUN_SEVERAL = re.compile(r"\b(?:npm-run-all|run-[sp]|concurrently|turbo|lerna|nx)\b")


def follow(search: Search, words: list[str], place: Place) -> None:
    words = words[: words.index("--")] if "--" in words and "exec" not in words else words
    # Which of these options it knows depends on the program, so the working folder still counts.
    moves = [".", *option_values(words, "--prefix", "--cwd", "--dir", "-C")]
    starts = dict.fromkeys(folder for move in moves for folder in search.folders([move], place).folders)
    for name in option_values(words, "--userconfig", "--globalconfig"):
        for path in search.paths(name, place):
            _read_settings(search, path, place)
    for start in starts:
        if not search.is_new("packages", start, *words):
            continue
        above = folders_up_from(start)
        for folder in [*above, *place.variables.get("HOME", ())]:
            for name in SETTINGS:
                _read_settings(search, f"{folder}/{name}", place)
        roots = [folder for folder in above if search.files.is_file(f"{folder}/package.json")]
        # Only the nearest one's scripts run, but one above can make this a workspace of its own.
        manifests = {root: _manifest(search, root) for root in roots}
        members = _members(search, manifests) if _may_run_in_workspaces(words) else []
        for root in dict.fromkeys([*(roots if members else roots[:1]), *members]):
            _follow_scripts(search, root, words, place)
        _follow_program(search, words, _with_programs_of(start, place))


def follow_npx(search: Search, words: list[str], place: Place) -> None:
    follow(search, ["exec", *words], place)


def _follow_scripts(search: Search, root: str, words: list[str], place: Place) -> None:
    scripts = _manifest(search, root).get("scripts")
    scripts = {name: str(text) for name, text in scripts.items()} if isinstance(scripts, dict) else {}
    wanted = {ALIASES.get(word, word) for word in words}
    if "restart" in wanted:
        wanted |= {"stop", "start"}
    if not _only_runs_a_script(words):
        wanted |= set(LIFECYCLE)
        search.pin(f"{root}/binding.gyp", VIA)
    if "start" in wanted:
        scripts.setdefault("start", "node server.js")
    chosen = [text for name, text in scripts.items() if {name, re.sub("^(pre|post)", "", name)} & wanted]
    if any("\0" in word for word in words) or any(map(RUN_SEVERAL.search, chosen)):
        chosen = list(scripts.values())
    for text in chosen:
        search.shell(text, _with_programs_of(root, place.inside(f"{root}/package.json", [root])))


def _follow_program(search: Search, words: list[str], place: Place) -> None:
    """Follows `npm exec jest`, `yarn jest` and `bun build.ts`."""
    operands = [word for word in words if not word.startswith("-") and word not in ("exec", "x", "run", "dlx")]
    for name in operands[:1]:
        if "\0" not in name:
            search.program(name, place)
            if name.endswith((".js", ".mjs", ".cjs", ".ts")):
                search.shell(f"node {name}", place)
    for script in option_values(words, "--call", "-c") if "exec" in words else ():
        search.shell(script, place)


def _only_runs_a_script(words: list[str]) -> bool:
    """Any other command may install or publish, which runs the lifecycle's scripts."""
    return next((word for word in words if not word.startswith("-")), "install") in ONLY_RUN_SCRIPTS


def _may_run_in_workspaces(words: list[str]) -> bool:
    return any(map(WORKSPACE_OPTIONS.fullmatch, words)) or not _only_runs_a_script(words)


def _members(search: Search, manifests: dict[str, dict[str, Any]]) -> list[str]:
    found: list[str] = []
    for root, manifest in manifests.items():
        listed = manifest.get("workspaces") or []
        patterns = listed.get("packages", []) if isinstance(listed, dict) else listed
        patterns = list(patterns) if isinstance(patterns, list) else []
        patterns += re2.findall(
            r"""(?m)^\s*-\s*["']?([^\s"'!]+)""", search.read(f"{root}/pnpm-workspace.yaml", VIA) or ""
        )
        for pattern in map(str, patterns):
            for depth in ("*", "*/*", "*/*/*") if "**" in pattern else ("",):
                wanted = posixpath.normpath(f"{root}/{pattern.replace('**', depth)}/package.json").replace("\0", "")
                search.spend(0)
                found += filter(search.files.is_file, search.files.matching(wanted))
    return [posixpath.dirname(path) for path in found if "/node_modules/" not in path]


def _manifest(search: Search, root: str) -> dict[str, Any]:
    path = f"{root}/package.json"
    try:
        manifest = json.loads((search.read(path, VIA) or "{}").removeprefix("\ufeff"))
    except ValueError:
        search.gap(path, UNPARSED)
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _read_settings(search: Search, path: str, place: Place) -> None:
    inside = place.inside(path, [posixpath.dirname(path)])
    for value in CODE_SETTING.findall(search.read(path, VIA) or ""):
        for word in re.findall(r"[\w./@-]+", value):
            for named in search.paths(word, inside):
                search.pin(named, f"named in {shown_path(path)}")
                search.mentions(named, inside)


def _with_programs_of(root: str, place: Place) -> Place:
    """A script finds its programs in each `node_modules/.bin` above it first."""
    folders = [f"{folder}/node_modules/.bin" for folder in folders_up_from(root)]
    return place.setting("PATH", *place.variables.get("PATH", ()), ":".join(folders) or "/usr/bin")
