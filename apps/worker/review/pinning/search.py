"""Following a command through the scripts that it runs, and theirs.

Where the text leaves a choice, every reading counts: a file too many costs one more ask, and one too few lets the
agent change what was approved. What only running the command would tell is recorded as a gap.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import re2

from apps.core.text import decode
from apps.policy.actions import Pin
from apps.policy.prefixes import is_interpreter
from apps.policy.shell.named_files import PATH_TOKEN
from apps.policy.shell.scripts import read_script
from apps.policy.shell.wrappers import SHELLS
from apps.worker.review.pinning import gaps
from apps.worker.review.pinning.arguments import SOURCE_COMMANDS, is_known, script_operands
from apps.worker.review.pinning.files import SandboxFiles, is_scratch, join_path, shown_path
from apps.worker.review.pinning.gaps import SearchTooLarge
from apps.worker.review.pinning.scope import Scope, with_folder_variables, with_reachable_folders
from apps.worker.review.pinning.variables import UNKNOWN, after_assignments, readings

MAX_FILES = 300
MAX_DEPTH = 20
MAX_PARSED_CHARS = 400_000  # the run is locked meanwhile
MIN_CHARS_PER_STEP = 100  # each step counts as at least this many, which bounds the number of steps
STAR = "__star__"  # it stands for `*` while a script is parsed, which tells a wildcard from unknown text
WILDCARD = re.compile(r"(?<![$[])\*(?! *\d)")
SHELL_ENDINGS = (".sh", ".bash", ".zsh")
SHELL_SHEBANG = re.compile(rf"#!.*\b({'|'.join(SHELLS)})\b")
SHELL_READING_FILE = re2.compile(rf"""\b({"|".join(SHELLS)})(?: +-\w+)* *< *["']?([\w./-]+)""")  # as in `sh < build`
NOT_PINNED = "not pinned"

# Follows one command of a program that reads files of its own, such as make. It gets the words after the program.
Follower = Callable[["Search", list[str], Scope], None]


class Search:
    """Collects the pins and gaps of one command."""

    def __init__(self, files: SandboxFiles, followers: Mapping[str, Follower], *, shares_scratch: bool) -> None:
        """`shares_scratch` says that the command gets the /tmp which the agent writes to."""
        self.files = files
        self.pins: dict[str, Pin] = {}  # by absolute path, in the order of finding
        self.gap_pins: set[Pin] = set()
        self._followers = followers
        self._shares_scratch = shares_scratch
        self._visited: set[object] = set()
        self._chars_left = MAX_PARSED_CHARS

    def run(self, command: str, scope: Scope) -> None:
        try:
            self.follow_shell(command, scope)
        except (SearchTooLarge, RecursionError):
            self.add_gap("", gaps.TOO_MUCH)
        except OSError:
            self.add_gap("", gaps.LOCKED)

    def add_gap(self, source: str, why: str) -> None:
        self.gap_pins.add(Pin(path=shown_path(source), fingerprint=NOT_PINNED, gap=why))

    def is_first_visit(self, *key: object) -> bool:
        """Return True only the first time for a key, so that files which lead to each other are followed once."""
        is_first = key not in self._visited
        self._visited.add(key)
        return is_first

    def spend(self, chars: int = 0) -> None:
        """Count one step's work, in characters parsed, against the limit of the search."""
        self._chars_left -= max(chars, MIN_CHARS_PER_STEP)
        if self._chars_left < 0:
            raise SearchTooLarge

    def paths_for(self, name: str, scope: Scope) -> list[str]:
        """Return the absolute paths that the name of something to run can stand for."""
        if not is_known(name) or UNKNOWN in name:
            self.add_gap(scope.source, gaps.NAMED_LATE)
            return []
        folders = ("/",) if name.startswith("/") else scope.folders
        paths = []
        for folder in folders:
            if is_known(folder):
                paths += self.files.glob(join_path(folder, name))
            else:
                self.add_gap(scope.source, gaps.FOLDER_NAMED_LATE)
        self.spend(len(paths) * 10)
        if self._shares_scratch and any(is_scratch(self.files.resolve(path).path) for path in paths):
            self.add_gap(scope.source, gaps.IN_SCRATCH)
        return paths

    def paths_for_all(self, names: Iterable[str], scope: Scope) -> Iterator[str]:
        for name in names:
            yield from self.paths_for(name, scope)

    def folders_for(self, name: str, scope: Scope) -> tuple[str, ...]:
        """Return the folders that a name can stand for, with their links resolved."""
        return tuple(dict.fromkeys(self.files.resolve(path).path for path in self.paths_for(name, scope)))

    def change_folder(self, names: Sequence[str], scope: Scope) -> Scope:
        """Return the scope after moving to each of the folders in turn."""
        for name in names:
            scope = scope.with_folders(self.folders_for(name, scope))
        return scope

    def pin(self, path: str, via: str) -> bool:
        """Pin what is at the path, and return whether it is a file that can be followed."""
        path = self.files.normalize(path)
        if self.files.resolve(path).is_in_unlistable_folder:
            self.add_gap("", gaps.LOCKED)
        pin = self.files.make_pin(path, via)
        if pin is None:
            return False
        if path not in self.pins or (via and not self.pins[path].via):
            self.pins[path] = pin
        if len(self.pins) > MAX_FILES:
            raise SearchTooLarge
        return self.files.is_file(path)

    def pin_and_read(self, path: str, via: str) -> str | None:
        """Pin a file that says what to run, and return its text if it has one."""
        if not self.pin(path, via):
            return None
        text = self.files.content_of(path).text
        if text is None:
            self.add_gap(path, gaps.UNREADABLE)
            return None
        return decode(text)

    def follow_shell(self, text: str, scope: Scope) -> None:
        """Follow each command in a piece of shell script."""
        if not text.strip():
            return
        if not self.is_first_visit(text, scope.folders, scope.source, tuple(scope.variables.items())):
            return
        if scope.depth > MAX_DEPTH:
            raise SearchTooLarge
        self.spend(len(text) // 4)
        scope = with_folder_variables(scope, self.files)
        inherited = scope.variables
        scope = replace(scope, variables=after_assignments(text, inherited))
        commands, is_fully_parsed = self._parse(text, scope)

        # A sourced file can set variables that this text uses, so the text is then parsed again.
        sourced_texts = self._read_sourced_files(commands, with_reachable_folders(scope, commands, self.files))
        if sourced_texts:
            for sourced in sourced_texts:
                inherited = after_assignments(sourced, inherited)
            scope = replace(scope, variables=after_assignments(text, inherited))
            commands, is_fully_parsed = self._parse(text, scope)

        if not is_fully_parsed:
            self.add_gap(scope.source, gaps.UNPARSED)
        scope = with_reachable_folders(scope, commands, self.files)
        for argv in commands:
            self._follow_command(argv, scope)
        if scope.source:
            self.follow_mentions(" ".join(word for argv in commands for word in argv), scope)

    def follow_mentions(self, text: str, scope: Scope) -> None:
        """Follow each word that names a script, since any program may be told to run one."""
        for word in dict.fromkeys(PATH_TOKEN.findall(text)):
            looks_like_a_path = "." in word or "/" in word
            if not looks_like_a_path or not is_known(word):
                continue
            for folder in scope.known_folders:
                self.spend()
                for path in self.files.glob(join_path(folder, word)):
                    if self._looks_like_a_script(path):
                        self.follow_script(path, f"named in {shown_path(scope.source)}", scope)

    def follow_script(self, path: str, via: str, scope: Scope, shell: str = "") -> None:
        """Pin a file that is run, and follow it. `shell` is the shell that is told to run it, if any."""
        path = self.files.normalize(path)
        is_sourced = shell in SOURCE_COMMANDS
        if not self.pin(path, via) or not self.is_first_visit(path, scope.folders, is_sourced):
            return
        if not shell and _is_other_than_shell_script(self.files.content_of(path).start):
            self._follow_mentions_in_file(path, scope)
            return
        text = self.pin_and_read(path, via)
        if text is None:
            return
        inside = scope.inside(path).with_variable("BASH_SOURCE", path)
        if not is_sourced:
            inside = inside.with_variable("0", path)
        self.follow_shell(text, inside)

    def follow_program(self, name: str, scope: Scope) -> None:
        """Follow the file that a command's first word stands for, by its path or on the PATH."""
        if "/" in name or not is_known(name):
            paths = self.paths_for(name, scope)
        else:
            folders = dict.fromkeys(folder for value in scope.values_of("PATH") for folder in value.split(":"))
            paths = list(self.paths_for_all([f"{folder or '.'}/{name}" for folder in folders], scope))
        via = _run_by(scope)
        if not via and "/" not in name:
            via = "found on its PATH"
        for path in paths:
            self.follow_script(path, via, scope)

    def _follow_command(self, argv: list[str], scope: Scope) -> None:
        program = posixpath.basename(argv[0])
        if program not in SOURCE_COMMANDS:
            self.follow_program(argv[0], scope)
        if follower := self._followers.get(program):
            follower(self, argv[1:], scope)
        elif program in (*SHELLS, *SOURCE_COMMANDS):
            for path in self.paths_for_all(script_operands(argv), scope):
                self.follow_script(path, _run_by(scope), scope, shell=program)
        elif is_interpreter(program) and not program.endswith("awk"):
            for path in self.paths_for_all(script_operands(argv), scope):
                if self.pin(path, _run_by(scope)):
                    self._follow_mentions_in_file(path, scope)

    def _follow_mentions_in_file(self, path: str, scope: Scope) -> None:
        self.follow_mentions(decode(self.files.content_of(path).text or b""), scope.inside(path))

    def _parse(self, text: str, scope: Scope) -> tuple[list[list[str]], bool]:
        """Return the commands of every reading of the text, and whether each reading could be fully parsed."""
        commands: list[tuple[str, ...]] = []
        # An empty variable can break the syntax, as in `case $1 in`. A second try then puts a word in its place.
        for filler in ("", "_"):
            is_fully_parsed = True
            for reading in readings(text, scope.variables, filler):
                self.spend(len(reading))
                script = read_script(WILDCARD.sub(STAR, reading))
                if not script.is_readable:
                    is_fully_parsed = False
                commands += sorted(tuple(word.text.replace(STAR, "*") for word in argv) for argv in script.commands)
                commands += SHELL_READING_FILE.findall(reading)
            if is_fully_parsed:
                break
        return [list(argv) for argv in dict.fromkeys(commands) if argv[0]], is_fully_parsed

    def _read_sourced_files(self, commands: list[list[str]], scope: Scope) -> list[str]:
        names = [argv[1] for argv in commands if argv[0] in SOURCE_COMMANDS and len(argv) > 1 and is_known(argv[1])]
        texts = []
        for path in self.paths_for_all(names, scope.with_folders(scope.known_folders)):
            text = self.pin_and_read(path, _run_by(scope))
            if text is not None:
                self.spend(len(text))
                texts.append(text)
        return texts

    def _looks_like_a_script(self, path: str) -> bool:
        node = self.files.resolve(path).node
        if node is None or node.is_folder:
            return False
        if path.endswith(SHELL_ENDINGS):
            return True
        return node.is_executable and self.files.content_of(path).start.startswith(b"#!")


def _is_other_than_shell_script(start: bytes) -> bool:
    """Return whether a file's first bytes make it a binary, or name an interpreter that is no shell."""
    first_line = decode(start).partition("\n")[0]
    has_other_interpreter = first_line.startswith("#!") and not SHELL_SHEBANG.match(first_line)
    return has_other_interpreter or start.startswith(b"\x7fELF")


def _run_by(scope: Scope) -> str:
    return f"run by {shown_path(scope.source)}" if scope.source else ""
