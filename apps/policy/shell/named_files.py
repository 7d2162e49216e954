"""The workspace paths that a script names. Naming too many costs little, so anything like a path counts."""

import contextlib
import posixpath
import re
import shlex

from apps.core.paths import WORKSPACE, is_within
from apps.policy.shell.scripts import read_script

# Finds what the parser doesn't give as a word: redirections, option values, and paths in another language's code.
TOKEN = re.compile(r"[^\s;&|<>()'\"`=,:@$]+")
MAX_FOLDERS = 8


def named_paths(script: str, workdir: str) -> list[str]:
    """Relative to the workspace. Each word is tried in the working folder, and in any that the script moves to."""
    commands = sorted([word.text for word in argv] for argv in read_script(script).commands)
    words = {word for argv in commands for word in argv if "\0" not in word} | set(TOKEN.findall(script))
    with contextlib.suppress(ValueError):  # for a redirection's file whose name is quoted
        words.update(shlex.shlex(script, posix=True, punctuation_chars=True))
    moves = [argv[at + 1] for argv in commands for at, word in enumerate(argv[:-1]) if word in ("cd", "pushd", "-C")]
    folders = [workdir]
    for move in sorted(set(moves), key=script.find):
        folders = list(dict.fromkeys([*folders, *(posixpath.join(folder, move) for folder in folders)]))[:MAX_FOLDERS]
    paths = {posixpath.normpath(posixpath.join(folder, word)) for folder in folders for word in words}
    inside = (path for path in paths if "\0" not in path and path != WORKSPACE and is_within(path, WORKSPACE))
    return sorted(path.removeprefix(f"{WORKSPACE}/") for path in inside)
