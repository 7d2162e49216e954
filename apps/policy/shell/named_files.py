"""The workspace paths that a script names. Naming too many costs little, so anything like a path counts."""

import contextlib
import posixpath
import re
import shlex
from collections.abc import Iterator

from apps.core.paths import is_within
from apps.policy.shell.scripts import read_script
from sandgate_sandbox.places import WORKSPACE

# This finds what the parser doesn't give as a word: redirections, option values, and paths in another language's code.
PATH_TOKEN = re.compile(r"[^\s;&|<>()'\"`=,:@$]+")
# This finds the file in `make -fbuild.mk`.
OPTION_VALUE = re.compile(r"-[a-zA-Z](.+)")
# This finds the file in `$PWD/deploy.sh`, where the variable may be the working folder. See `words` for the NUL.
BELOW_A_VARIABLE = re.compile(r"(?:.*\0.|/proc/self/cwd)/+([^\0]+)")
FOLLOWED_BY_A_FOLDER = ("cd", "pushd", "-C", "--chdir", "--directory")
OPTION_WITH_A_FOLDER = re.compile(r"(?:-C|--chdir=|--directory=)(.+)")
MAX_FOLDERS = 8


def named_paths(script: str, workdir: str) -> list[str]:
    """Return the paths relative to the workspace.

    Each word is tried in the working folder, and in any that the script changes to. A path with `..` is also given as
    it is written, because after a link `..` leads elsewhere than the normal form says.
    """
    commands = sorted([word.text for word in argv] for argv in read_script(script).commands)
    words = _possible_paths(script, commands)
    paths = set()
    for folder in _possible_folders(script, commands, workdir):
        for word in words:
            as_written = re.sub("/+", "/", posixpath.join(folder, word))
            paths.add(posixpath.normpath(as_written))
            if "/../" in as_written:
                paths.add(as_written)
    return sorted(path.removeprefix(f"{WORKSPACE}/") for path in paths if _is_below_workspace(path))


def _possible_paths(script: str, commands: list[list[str]]) -> set[str]:
    words = set(PATH_TOKEN.findall(script))
    with contextlib.suppress(ValueError):  # shlex finds a redirection's file whose name is quoted.
        words.update(shlex.shlex(script, posix=True, punctuation_chars=True))
    for argv in commands:
        for word in argv:
            if "\0" not in word:
                words.add(word)
            for pattern in (OPTION_VALUE, BELOW_A_VARIABLE):
                if match := pattern.fullmatch(word):
                    words.add(match[1])
    return words


def _possible_folders(script: str, commands: list[list[str]], workdir: str) -> list[str]:
    """Return the folders that the script can be in, since each change of folder may or may not happen."""
    targets = {target for argv in commands for target in _folder_changes(argv)}
    folders = [workdir]
    for target in sorted(targets, key=script.find):
        reached = [posixpath.join(folder, target) for folder in folders]
        folders = list(dict.fromkeys(folders + reached))[:MAX_FOLDERS]
    return folders


def _folder_changes(argv: list[str]) -> Iterator[str]:
    for index, word in enumerate(argv):
        if word in FOLLOWED_BY_A_FOLDER:
            following = argv[index + 1 : index + 4]
            operands = [each for each in following if not each.startswith("-")]
            if operands:
                yield operands[0]
        elif match := OPTION_WITH_A_FOLDER.fullmatch(word):
            yield match[1]


def _is_below_workspace(path: str) -> bool:
    return "\0" not in path and path != WORKSPACE and is_within(path, WORKSPACE)
