"""The workspace paths that a script names. Naming too many costs little, so anything like a path counts."""

import contextlib
import posixpath
import re
import shlex
from collections.abc import Iterator

from apps.core.paths import WORKSPACE, is_within
from apps.policy.shell.scripts import read_script

# Finds what the parser doesn't give as a word: redirections, option values, and paths in another language's code.
TOKEN = re.compile(r"[^\s;&|<>()'\"`=,:@$]+")
# As in `make -fbuild.mk`
OPTION_VALUE = re.compile(r"-[a-zA-Z](.+)")
# As in `$PWD/deploy.sh`, where that may be the working folder
BELOW_A_VARIABLE = re.compile(r"(?:.*\0.|/proc/self/cwd)/+([^\0]+)")
MAX_FOLDERS = 8


def named_paths(script: str, workdir: str) -> list[str]:
    """Relative to the workspace. Each word is tried in the working folder, and in any that the script moves to.

    One with `..` is also given as it is written, because after a link that leads elsewhere.
    """
    commands = sorted([word.text for word in argv] for argv in read_script(script).commands)
    words = {word for argv in commands for word in argv if "\0" not in word} | set(TOKEN.findall(script))
    with contextlib.suppress(ValueError):  # for a redirection's file whose name is quoted
        words.update(shlex.shlex(script, posix=True, punctuation_chars=True))
    for word in (word for argv in commands for word in argv):
        words.update(found[1] for each in (OPTION_VALUE, BELOW_A_VARIABLE) if (found := each.fullmatch(word)))
    moves = [move for argv in commands for move in _moves(argv)]
    folders = [workdir]
    for move in sorted(set(moves), key=script.find):
        folders = list(dict.fromkeys([*folders, *(posixpath.join(folder, move) for folder in folders)]))[:MAX_FOLDERS]
    written = {re.sub("/+", "/", posixpath.join(folder, word)) for folder in folders for word in words}
    paths = {*map(posixpath.normpath, written), *(path for path in written if "/../" in path)}
    inside = (path for path in paths if "\0" not in path and path != WORKSPACE and is_within(path, WORKSPACE))
    return sorted(path.removeprefix(f"{WORKSPACE}/") for path in inside)


def _moves(argv: list[str]) -> Iterator[str]:
    for at, word in enumerate(argv):
        if word in ("cd", "pushd", "-C", "--chdir", "--directory"):
            yield from [each for each in argv[at + 1 : at + 4] if not each.startswith("-")][:1]
        elif joined := re.fullmatch(r"(?:-C|--chdir=|--directory=)(.+)", word):
            yield joined[1]
