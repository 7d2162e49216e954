"""What git reads and runs: its config with all that it includes, its hooks, and the programs that settings name."""

import posixpath
import re
import shlex
from typing import NamedTuple

from apps.policy.shell.wrappers import GIT_OPTIONS_WITH_VALUE
from apps.worker.review.pinning import gaps
from apps.worker.review.pinning.arguments import UNKNOWN_MARK, is_known, option_values
from apps.worker.review.pinning.files import folders_up_from, shown_path
from apps.worker.review.pinning.git_config import settings_in
from apps.worker.review.pinning.hook_managers import follow_hook_managers
from apps.worker.review.pinning.scope import Scope
from apps.worker.review.pinning.search import Search
from sandgate_sandbox.errors import UnprotectablePath

VIA_CONFIG = "git's config"
VIA_POINTER = "points to git's folder"
HOOK_NAME = re.compile(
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
    "GIT_EDITOR",
    "GIT_SEQUENCE_EDITOR",
    "EDITOR",
    "VISUAL",
    "GIT_PAGER",
    "GIT_SSH",
    "GIT_SSH_COMMAND",
    "GIT_ASKPASS",
    "GIT_EXTERNAL_DIFF",
)
PROGRAM_OPTIONS = ("--exec", "--upload-pack", "--receive-pack", "--extcmd")
SUBCOMMANDS_WITH_REMOTE = ("push", "fetch", "pull", "clone")
REBASE_EXEC_LINE = re.compile(r"(?m)^[ \t]*(?:exec|x)[ \t]+(.*)")


class _Command(NamedTuple):
    options: list[str]  # git's own, which come before the subcommand
    subcommand: str
    arguments: list[str]  # the subcommand's
    has_subcommand: bool


class _Setting(NamedTuple):
    key: str
    value: str
    source: str  # the file that holds it


class _Repository(NamedTuple):
    git_folder: str
    working_folders: tuple[str, ...]  # where its hooks and programs may run


def follow(search: Search, words: list[str], scope: Scope) -> None:
    command = _parse(words)
    scope = search.change_folder([".", *option_values(command.options, "-C")], scope)
    if not search.is_first_visit("git", scope.folders, *words):
        return
    if option_values(command.options, "--config-env") or command.subcommand.startswith(UNKNOWN_MARK):
        search.add_gap(scope.source, gaps.NAMED_LATE)
    shared_settings = _user_settings(search, scope) + _command_settings(search, command, scope)
    repositories = _repositories(search, command, scope)
    for repository in repositories:
        in_repository = scope.with_folders(repository.working_folders)
        own_settings = _repository_settings(search, repository.git_folder, in_repository)
        _follow_settings(search, shared_settings + own_settings, command, in_repository)
    if not repositories:
        _follow_settings(search, shared_settings, command, scope)
    _follow_programs_of_command(search, command, scope)


def _parse(words: list[str]) -> _Command:
    position = 0
    while position < len(words) and words[position].startswith("-"):
        position += 2 if words[position] in GIT_OPTIONS_WITH_VALUE else 1
    if position >= len(words):
        return _Command(words, "", [], has_subcommand=False)
    return _Command(words[:position], words[position], words[position + 1 :], has_subcommand=True)


def _repositories(search: Search, command: _Command, scope: Scope) -> list[_Repository]:
    """Return each repository that the command may use."""
    files = search.files
    worktrees: list[str] = []
    for name in [*option_values(command.options, "--work-tree"), *scope.values_of("GIT_WORK_TREE")]:
        worktrees += search.folders_for(name, scope)

    named = option_values(command.options, "--git-dir")
    named += scope.values_of("GIT_DIR")
    named += scope.values_of("GIT_COMMON_DIR")
    repositories = [_Repository(path, (*scope.folders, *worktrees)) for path in search.paths_for_all(named, scope)]

    for folder in _folders_that_may_be_repositories(search, command, scope):
        dot_git = f"{folder}/.git"
        is_behind_link = files.resolve(dot_git).path != dot_git
        if is_behind_link or files.exists(dot_git):
            repositories.append(_Repository(dot_git, (folder, *worktrees)))
        is_bare = files.exists(f"{folder}/HEAD") and files.exists(f"{folder}/refs")
        if is_bare:
            repositories.append(_Repository(folder, (folder, *worktrees)))
    return repositories


def _folders_that_may_be_repositories(search: Search, command: _Command, scope: Scope) -> list[str]:
    files = search.files
    # Git skips a `.git` that isn't valid, so each one above counts.
    candidates = [above for folder in scope.folders for above in folders_up_from(folder)]
    tops = [folder for folder in candidates if files.exists(f"{folder}/.git")]

    # A push to a folder runs the hooks there.
    if command.subcommand in SUBCOMMANDS_WITH_REMOTE:
        remotes = [word for word in command.arguments if is_known(word) and not word.startswith("-")]
        for folder in scope.folders:
            candidates += [files.resolve(posixpath.join(folder, remote)).path for remote in remotes]

    # To learn whether a nested repository has changed, git runs itself there, under that one's config.
    for top in tops:
        is_outermost = not any(top.startswith(f"{other}/") for other in tops)
        if search.is_first_visit("nested repositories", top) and is_outermost:
            try:
                candidates += sorted(files.repositories_in(top))
            except UnprotectablePath as error:
                search.add_gap(scope.source, f"Git also uses repositories inside its own, and {error}.")
    return list(dict.fromkeys(candidates))


def _user_settings(search: Search, scope: Scope) -> list[_Setting]:
    names = []
    for home in scope.values_of("HOME"):
        names += [f"{home}/.gitconfig", f"{home}/.config/git/config"]
    names += [f"{folder}/git/config" for folder in scope.values_of("XDG_CONFIG_HOME")]
    names += scope.values_of("GIT_CONFIG_GLOBAL")
    names += scope.values_of("GIT_CONFIG_SYSTEM")
    settings = []
    for path in search.paths_for_all(names, scope):
        settings += _read_config(search, path, scope)
    return settings


def _command_settings(search: Search, command: _Command, scope: Scope) -> list[_Setting]:
    """Return the settings from the command's `-c` options, and from GIT_CONFIG_KEY_n with GIT_CONFIG_VALUE_n."""
    pairs = []
    for option in option_values(command.options, "-c"):
        key, _, value = option.partition("=")
        pairs.append((key, value))
    for name, keys in scope.variables.items():
        if name.startswith("GIT_CONFIG_KEY_"):
            values = scope.values_of(name.replace("KEY", "VALUE"))
            pairs += [(key, value) for key in keys for value in values]
    settings = []
    for key, value in pairs:
        settings += _expand_include(search, _Setting(key.lower(), value, scope.source), scope, including=())
    return settings


def _repository_settings(search: Search, git_folder: str, scope: Scope) -> list[_Setting]:
    """Read a repository's config. Its own hooks come as a `core.hooksPath`, so that all are found in one way."""
    settings = []
    for path in _real_git_folders(search, git_folder, scope):
        folder = search.files.resolve(path).path
        settings.append(_Setting("core.hookspath", f"{folder}/hooks", ""))
        settings += _read_config(search, f"{folder}/config", scope)
        settings += _read_config(search, f"{folder}/config.worktree", scope)
        _follow_unfinished_rebase(search, folder, scope)
    return settings


def _real_git_folders(search: Search, git_folder: str, scope: Scope) -> list[str]:
    """Follow git's pointers: a `.git` that is a file names the real folder, and a worktree's names a common one."""
    folders = search.paths_for(git_folder, scope)
    pointer = search.pin_and_read(git_folder, VIA_POINTER)
    if pointer is not None:
        target = pointer.removeprefix("gitdir:").strip()
        folders = search.paths_for(target, scope.inside(git_folder, [posixpath.dirname(git_folder)]))
    common_folders = []
    for folder in folders:
        pointer = search.pin_and_read(f"{folder}/commondir", VIA_POINTER)
        if pointer is not None:
            common_folders += search.paths_for(pointer.strip(), scope.inside(f"{folder}/commondir", [folder]))
    return folders + common_folders


def _follow_unfinished_rebase(search: Search, git_folder: str, scope: Scope) -> None:
    """Follow the `exec` lines that a rebase has left to run."""
    path = f"{git_folder}/rebase-merge/git-rebase-todo"
    steps = search.pin_and_read(path, "the rebase's next steps") or ""
    for script in REBASE_EXEC_LINE.findall(steps):
        search.follow_shell(script, scope.inside(path))


def _read_config(search: Search, path: str, scope: Scope, including: tuple[str, ...] = ()) -> list[_Setting]:
    """Return a file's settings, with all that it includes. `including` is the chain of files that led to it."""
    if path in including:
        return []
    via = f"{VIA_CONFIG}, included by {shown_path(including[-1])}" if including else VIA_CONFIG
    text = search.pin_and_read(path, via)
    if text is None:
        return []
    search.spend(len(text))
    settings = []
    try:
        for key, value in settings_in(text):
            settings += _expand_include(search, _Setting(key, value, path), scope, (*including, path))
    except ValueError:
        search.add_gap(path, gaps.UNPARSED)
    return settings


def _expand_include(search: Search, setting: _Setting, scope: Scope, including: tuple[str, ...]) -> list[_Setting]:
    """Replace an include by the settings of its file, whatever its condition. Any other setting stays as it is."""
    if not INCLUDE_KEY.fullmatch(setting.key):
        return [setting]
    relative_to = [posixpath.dirname(setting.source)] if including else []
    settings = []
    for path in _paths_for_value(search, setting.value, scope.inside(setting.source, relative_to)):
        settings += _read_config(search, path, scope, including)
    return settings


def _follow_settings(search: Search, settings: list[_Setting], command: _Command, scope: Scope) -> None:
    _follow_hooks(search, settings, _with_configured_worktrees(search, settings, scope))
    for setting in settings:
        search.follow_shell(_script_of(setting, command), scope.inside(setting.source))


def _with_configured_worktrees(search: Search, settings: list[_Setting], scope: Scope) -> Scope:
    for key, value, source in settings:
        if key == "core.worktree":
            relative_to = [posixpath.dirname(source)] if source else []
            worktrees = search.folders_for(value, scope.inside(source, relative_to))
            scope = scope.with_folders([*scope.folders, *worktrees])
    return scope


def _follow_hooks(search: Search, settings: list[_Setting], scope: Scope) -> None:
    for key, value, source in settings:
        if key != "core.hookspath":
            continue
        for folder in _paths_for_value(search, value, scope.inside(source)):
            hooks = [f"{folder}/{name}" for name in search.files.names_in(folder) if HOOK_NAME.fullmatch(name)]
            for path in search.paths_for_all(hooks, scope):
                search.follow_script(path, "git's hook", scope)
    follow_hook_managers(search, scope)


def _script_of(setting: _Setting, command: _Command) -> str:
    """Return the script that the setting may have this command run, or "" if there is none."""
    key, value, _ = setting
    if key == f"alias.{command.subcommand.lower()}":
        return value[1:] if value.startswith("!") else f"git {value}"
    if PROGRAM_KEY.fullmatch(key) and not key.startswith(("alias.", "submodule.")):
        return value.removeprefix("!")
    if key.startswith("submodule.") and value.startswith("!"):
        return value[1:]
    is_local_remote = key.endswith("url") and value.startswith(("/", ".", "file://"))
    if is_local_remote and command.subcommand == "push":
        return shlex.join(["git", "push", value.removeprefix("file://")])
    return ""


def _follow_programs_of_command(search: Search, command: _Command, scope: Scope) -> None:
    """Follow what the command's own arguments and variables have git run, and a subcommand that is on the PATH."""
    subcommand = command.subcommand
    arguments = command.arguments
    options = (*PROGRAM_OPTIONS, "-x") if subcommand == "rebase" else PROGRAM_OPTIONS
    scripts = option_values(arguments, *options)
    for name in PROGRAM_VARIABLES:
        scripts += scope.values_of(name)
    if [subcommand, *arguments[:1]] in (["bisect", "run"], ["submodule", "foreach"]):
        scripts.append(" ".join(word for word in arguments[1:] if word != "--recursive"))
    for script in scripts:
        search.follow_shell(script, scope)
    if command.has_subcommand and is_known(subcommand):
        search.follow_program(f"git-{subcommand}", scope)


def _paths_for_value(search: Search, value: str, scope: Scope) -> list[str]:
    names = [value]
    if value == "~" or value.startswith("~/"):
        names = [home + value[1:] for home in scope.values_of("HOME")]
    return list(search.paths_for_all(names, scope))
