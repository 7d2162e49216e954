"""What git reads and runs: its config with all that it includes, its hooks, and the programs that settings name."""

import posixpath
import re
import shlex
from dataclasses import replace

from apps.policy.shell.wrappers import GIT_OPTIONS_WITH_VALUE
from apps.worker.review.pinning.files import folders_up_from, shown_path
from apps.worker.review.pinning.git_config import settings_in
from apps.worker.review.pinning.hook_managers import follow_managers
from apps.worker.review.pinning.search import NAMED_LATE, UNPARSED, Place, Search, option_values
from sandgate_sandbox.errors import UnprotectablePath

CONFIG = "git's config"
HOOK = re.compile(
    r"(pre|post|prepare|p4)-[a-z0-9-]+|applypatch-msg|commit-msg|update|proc-receive|reference-transaction"
    r"|push-to-checkout|sendemail-validate|fsmonitor-watchman",
    re.IGNORECASE,
)
INCLUDE_KEY = re.compile(r"include\.path|includeif\..*\.path")
PROGRAM_KEY = re.compile(
    r"pager\..*|.*\.(fsmonitor|editor|pager|askpass|gitproxy|clean|smudge|process|textconv|external|driver|helper"
    r"|program|path|uploadpack|receivepack|difffilter|packobjectshook|browser|tunnel|smtpserver|\w*command|\w*cmd)"
)
PROGRAM_VARIABLES = (
    *("GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "EDITOR", "VISUAL", "GIT_PAGER"),
    *("GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "GIT_EXTERNAL_DIFF"),
)
PROGRAM_OPTIONS = ("--exec", "--upload-pack", "--receive-pack", "--extcmd")

Setting = tuple[str, str, str]  # its key, its value, and the file that holds it


def follow(search: Search, words: list[str], place: Place) -> None:
    options, arguments = _split(words)
    place = search.folders([".", *option_values(options, "-C")], place)
    if not search.is_new("git", place.folders, *words):
        return
    if option_values(options, "--config-env") or any(word.startswith("\0") for word in arguments[:1]):
        search.gap(place.source, NAMED_LATE)
    given = _given_settings(search, options, place)
    repositories = _repositories(search, options, arguments, place)
    for tops, git_folder in repositories or [(place.folders, "")]:
        here = replace(place, folders=tuple(tops))
        settings = given + _own_settings(search, git_folder, here)
        _follow_hooks(search, settings, here)
        _follow_programs(search, settings, arguments, here)
    _follow_arguments(search, arguments, place)


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Returns git's own options, and the subcommand with its arguments."""
    position = 0
    while position < len(words) and words[position].startswith("-"):
        position += 2 if words[position] in GIT_OPTIONS_WITH_VALUE else 1
    return words[:position], words[position:]


def _given_settings(search: Search, options: list[str], place: Place) -> list[Setting]:
    """Returns the settings that apply to every repository: the user's, and those of the command."""
    variables = place.variables
    names = [f"{home}/{name}" for home in variables.get("HOME", ()) for name in (".gitconfig", ".config/git/config")]
    names += [f"{folder}/git/config" for folder in variables.get("XDG_CONFIG_HOME", ())]
    names += [*variables.get("GIT_CONFIG_GLOBAL", ()), *variables.get("GIT_CONFIG_SYSTEM", ())]
    settings = [each for name in names for path in search.paths(name, place) for each in _read(search, path, place)]
    pairs = [each.partition("=")[::2] for each in option_values(options, "-c")]
    for name, keys in variables.items():
        if name.startswith("GIT_CONFIG_KEY_"):
            pairs += [(key, value) for key in keys for value in variables.get(name.replace("KEY", "VALUE"), ())]
    for key, value in pairs:
        settings += _with_included(search, (key.lower(), value, place.source), place, ())
    return settings


def _repositories(
    search: Search, options: list[str], arguments: list[str], place: Place
) -> list[tuple[tuple[str, ...], str]]:
    """Returns each git folder that it may use, after the folders in which that one's programs may run."""
    files = search.files
    named = [*option_values(options, "--git-dir"), *place.variables.get("GIT_DIR", ())]
    named += place.variables.get("GIT_COMMON_DIR", ())
    trees = [*option_values(options, "--work-tree"), *place.variables.get("GIT_WORK_TREE", ())]
    worktrees = [folder for tree in trees for folder in search.folders([tree], place).folders]
    found = [((*place.folders, *worktrees), path) for name in named for path in search.paths(name, place)]

    # Git skips a `.git` that isn't valid, so each one above counts. A push to a folder runs the hooks there.
    candidates = [above for folder in place.folders for above in folders_up_from(folder)]
    tops = [folder for folder in candidates if files.find(f"{folder}/.git").node]
    if arguments[:1] in (["push"], ["fetch"], ["pull"], ["clone"]):
        remotes = [word for word in arguments[1:] if "\0" not in word and not word.startswith("-")]
        candidates += [files.find(posixpath.join(folder, word)).path for folder in place.folders for word in remotes]
    # To learn whether a nested repository has changed, git runs itself there, under that one's config.
    for top in tops:
        if search.is_new("nested repositories", top) and not any(top.startswith(f"{other}/") for other in tops):
            try:
                candidates += sorted(files.repositories(top))
            except UnprotectablePath as error:
                search.gap(place.source, f"Git also uses repositories inside its own, and {error}.")
    for folder in dict.fromkeys(candidates):
        if files.find(f"{folder}/.git").path != f"{folder}/.git" or files.find(f"{folder}/.git").node:
            found.append(((folder, *worktrees), f"{folder}/.git"))
        if files.find(f"{folder}/HEAD").node and files.find(f"{folder}/refs").node:  # it is a bare one
            found.append(((folder, *worktrees), folder))
    return found


def _own_settings(search: Search, git_folder: str, place: Place) -> list[Setting]:
    """Reads a repository's config. Its own hooks come as a `core.hooksPath`, so that all are found in one way."""
    if not git_folder:
        return []
    folders = search.paths(git_folder, place)
    if (pointer := search.read(git_folder, "points to git's folder")) is not None:
        target = pointer.removeprefix("gitdir:").strip()
        folders = search.paths(target, place.inside(git_folder, [posixpath.dirname(git_folder)]))
    for folder in list(folders):
        if (common := search.read(f"{folder}/commondir", "points to git's folder")) is not None:
            folders += search.paths(common.strip(), place.inside(f"{folder}/commondir", [folder]))
    settings = []
    for folder in (search.files.find(each).path for each in folders):
        settings.append(("core.hookspath", f"{folder}/hooks", ""))
        settings += [*_read(search, f"{folder}/config", place), *_read(search, f"{folder}/config.worktree", place)]
        # A rebase that is under way runs the `exec` lines that are left.
        todo = f"{folder}/rebase-merge/git-rebase-todo"
        for script in re.findall(
            r"(?m)^[ \t]*(?:exec|x)[ \t]+(.*)", search.read(todo, "the rebase's next steps") or ""
        ):
            search.shell(script, place.inside(todo))
    return settings


def _read(search: Search, path: str, place: Place, including: tuple[str, ...] = ()) -> list[Setting]:
    via = f"{CONFIG}, included by {shown_path(including[-1])}" if including else CONFIG
    if path in including or (text := search.read(path, via)) is None:
        return []
    search.spend(len(text))
    settings = []
    try:
        for key, value in settings_in(text):
            settings += _with_included(search, (key, value, path), place, (*including, path))
    except ValueError:
        search.gap(path, UNPARSED)
    return settings


def _with_included(search: Search, setting: Setting, place: Place, including: tuple[str, ...]) -> list[Setting]:
    """A conditional include counts whatever its condition."""
    key, value, source = setting
    if not INCLUDE_KEY.fullmatch(key):
        return [setting]
    beside = place.inside(source, [posixpath.dirname(source)] if including else [])
    return [each for path in _paths(search, value, beside) for each in _read(search, path, place, including)]


def _follow_hooks(search: Search, settings: list[Setting], place: Place) -> None:
    for key, value, source in settings:
        if key == "core.worktree":
            moved = search.folders([value], place.inside(source, [posixpath.dirname(source)] if source else []))
            place = replace(place, folders=tuple(dict.fromkeys([*place.folders, *moved.folders])))
    for key, value, source in settings:
        if key == "core.hookspath":
            for folder in _paths(search, value, place.inside(source)):
                for name in filter(HOOK.fullmatch, search.files.names_in(folder)):
                    for path in search.paths(f"{folder}/{name}", place):
                        search.script(path, "git's hook", place)
    follow_managers(search, place)


def _follow_programs(search: Search, settings: list[Setting], arguments: list[str], place: Place) -> None:
    for key, value, source in settings:
        inside = place.inside(source)
        if key == f"alias.{''.join(arguments[:1]).lower()}":
            search.shell(value[1:] if value.startswith("!") else f"git {value}", inside)
        elif PROGRAM_KEY.fullmatch(key) and not key.startswith(("alias.", "submodule.")):
            search.shell(value.removeprefix("!"), inside)
        elif key.startswith("submodule.") and value.startswith("!"):
            search.shell(value[1:], inside)
        elif key.endswith("url") and arguments[:1] == ["push"] and value.startswith(("/", ".", "file://")):
            search.shell(shlex.join(["git", "push", value.removeprefix("file://")]), inside)


def _follow_arguments(search: Search, arguments: list[str], place: Place) -> None:
    scripts = option_values(arguments, *PROGRAM_OPTIONS, *(["-x"] if arguments[:1] == ["rebase"] else []))
    scripts += [value for name in PROGRAM_VARIABLES for value in place.variables.get(name, ())]
    if arguments[:2] in (["bisect", "run"], ["submodule", "foreach"]):
        scripts.append(" ".join(word for word in arguments[2:] if word != "--recursive"))
    for script in scripts:
        search.shell(script, place)
    if arguments and "\0" not in arguments[0]:
        search.program(f"git-{arguments[0]}", place)


def _paths(search: Search, value: str, place: Place) -> list[str]:
    homes = place.variables.get("HOME", ())
    words = [home + value[1:] for home in homes] if value == "~" or value.startswith("~/") else [value]
    return [path for word in words for path in search.paths(word, place)]
