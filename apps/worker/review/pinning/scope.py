"""Where a piece of script stands: its possible working folders, its variables, and the file that holds it."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from apps.worker.review.pinning.arguments import UNKNOWN_MARK, is_known, option_values
from apps.worker.review.pinning.files import SandboxFiles, folders_up_from, is_scratch, join_path
from apps.worker.review.pinning.gaps import SearchTooLarge
from apps.worker.review.pinning.variables import UNKNOWN, Variables, distinct_values

MAX_FOLDERS = 32


@dataclass(frozen=True)
class Scope:
    folders: tuple[str, ...]  # each folder that may be the working one, known or not
    variables: Variables
    source: str = ""  # the file that holds the script, or "" for the command itself
    depth: int = 0  # how many files lie between the command and the script

    @property
    def known_folders(self) -> list[str]:
        return [folder for folder in self.folders if is_known(folder)]

    def values_of(self, variable: str) -> tuple[str, ...]:
        return self.variables.get(variable, ())

    def inside(self, path: str, folders: Sequence[str] = ()) -> "Scope":
        """Return the scope of a file that this script leads to. It keeps these folders unless it is given others."""
        return replace(self, source=path, folders=tuple(folders) or self.folders, depth=self.depth + 1)

    def with_folders(self, folders: Iterable[str]) -> "Scope":
        return replace(self, folders=tuple(dict.fromkeys(folders)))

    def with_variable(self, name: str, *values: str) -> "Scope":
        return replace(self, variables={**self.variables, name: distinct_values(values)})


def with_folder_variables(scope: Scope, files: SandboxFiles) -> Scope:
    """Set the variables by which a script learns its working folder and the top of its repository."""
    folders = [folder if is_known(folder) else UNKNOWN for folder in scope.folders]
    tops = [_repository_top(folder, files) for folder in folders]
    return scope.with_variable("PWD", *folders).with_variable("_TOP", *tops)


def with_reachable_folders(scope: Scope, commands: list[list[str]], files: SandboxFiles) -> Scope:
    """Add each folder that the commands can move to, as with `cd`.

    The order of the commands is unknown, so each move is tried from wherever the others lead.
    """
    moves = dict.fromkeys(move for argv in commands for move in _moves_of(argv, scope))
    moves_leading_to: dict[str, frozenset[str]] = dict.fromkeys(scope.folders, frozenset())
    pending = list(moves_leading_to)
    while pending:
        folder = pending.pop(0)
        for move in moves:
            if move in moves_leading_to[folder]:
                continue
            for target in _targets_of_move(folder, move, files):
                if target not in moves_leading_to:
                    moves_leading_to[target] = moves_leading_to[folder] | {move}
                    pending.append(target)
        if len(moves_leading_to) > MAX_FOLDERS:
            raise SearchTooLarge
    return scope.with_folders(moves_leading_to)


def _repository_top(folder: str, files: SandboxFiles) -> str:
    for candidate in folders_up_from(folder):
        if files.exists(f"{candidate}/.git"):
            return candidate
    return folder


def _moves_of(argv: list[str], scope: Scope) -> Sequence[str]:
    if argv[0] in ("cd", "pushd"):
        operands = [word for word in argv[1:] if not word.startswith("-")]
        return operands[:1] if operands else scope.values_of("HOME")
    if argv[0] == "env":
        return option_values(argv[1:], "-C", "--chdir")
    return ()


def _targets_of_move(folder: str, move: str, files: SandboxFiles) -> Iterator[str]:
    pattern = join_path(folder, move)
    if not is_known(pattern):
        yield UNKNOWN_MARK
        return
    for path in files.glob(pattern):
        # After a link, `cd ..` and `cd -P ..` lead to different folders.
        physical = files.resolve(path).path
        logical = files.resolve(posixpath.normpath(path)).path
        for target in (physical, logical):
            if files.is_folder(target) or is_scratch(target):
                yield target
