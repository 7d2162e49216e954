"""Following a command through the scripts that it runs, and theirs.

Where the text leaves a choice, every reading counts: a file too many costs one more ask, and one too few lets the
agent change what was approved. What only running it would tell is recorded as a gap.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import re2

from apps.core.paths import is_within
from apps.core.text import decode
from apps.policy.actions import Pin
from apps.policy.prefixes import SHELL_OPTION_WITH_VALUE, is_interpreter
from apps.policy.shell.named_files import TOKEN
from apps.policy.shell.scripts import read_script
from apps.policy.shell.wrappers import SHELLS
from apps.worker.review.pinning.files import SandboxFiles, folders_up_from, shown_path
from apps.worker.review.pinning.variables import UNKNOWN, Variables, after_assignments, readings, unique

MAX_FILES = 300
MAX_FOLDERS = 32
MAX_DEPTH = 20
MAX_PARSED_CHARS = 400_000  # the run is locked meanwhile
LEAST_PARSED_CHARS = 100  # what each piece counts as, which bounds their number
STAR = "__star__"  # it stands for `*` while a script is parsed, which tells a wildcard from unknown text
WILDCARD = re.compile(r"(?<![$[])\*(?! *\d)")
SOURCING = (".", "source")
SHELL_ENDINGS = (".sh", ".bash", ".zsh")
SHELL_LINE = re.compile(rf"#!.*\b({'|'.join(SHELLS)})\b")
OPTIONS_WITH_VALUE = ("-r", "--require", "--import", "--loader", "--env-file", "-W", "-X", "-I")
TAKES_CODE = re.compile(r"-[a-zA-Z]*c|--eval|--print|--command")
FED_SHELL = re2.compile(rf"""\b({"|".join(SHELLS)})(?: +-\w+)* *< *["']?([\w./-]+)""")  # as in `sh < build`
SCRATCH = ("/tmp", "/dev/shm")

NOT_PINNED = "not pinned"
NAMED_LATE = "It runs a file whose name is known only when it runs."
FOLDER_NAMED_LATE = "It works in a folder whose name is known only when it runs."
IN_SCRATCH = "It runs a file in /tmp or /dev/shm, which the agent can write and Sandgate can't read."
UNREADABLE = "It is too large or can't be read as text, so what it runs is unknown."
UNPARSED = "It can't be fully parsed, so it may run more."
LOCKED = "It uses a folder that can't be listed."
TOO_MUCH = "It leads to more scripts than Sandgate follows."


@dataclass(frozen=True)
class Place:
    """Where a piece of script stands, and what it runs with."""

    folders: tuple[str, ...]  # each that may be the working folder. One that holds a NUL is unknown
    variables: Variables
    source: str = ""  # the file that holds it, or "" for the command itself
    depth: int = 0

    def inside(self, path: str, folders: Sequence[str] = ()) -> "Place":
        return replace(self, source=path, folders=tuple(folders) or self.folders, depth=self.depth + 1)

    def setting(self, name: str, *values: str) -> "Place":
        return replace(self, variables={**self.variables, name: unique(values)})


# Follows one command of a program that reads files of its own. It gets the words after the program's name.
Follower = Callable[["Search", list[str], Place], None]


class TooMuch(Exception):
    pass


class Search:
    def __init__(self, files: SandboxFiles, followers: Mapping[str, Follower], *, shares_scratch: bool) -> None:
        """`shares_scratch` if the command gets the /tmp that the agent writes to."""
        self.files = files
        self.pins: dict[str, Pin] = {}  # by absolute path, in the order of finding
        self.gaps: dict[Pin, None] = {}
        self._followers = followers
        self._shares_scratch = shares_scratch
        self._done: set[object] = set()
        self._room = MAX_PARSED_CHARS

    def follow_command(self, script: str, place: Place) -> None:
        try:
            self.shell(script, place)
        except (TooMuch, RecursionError):
            self.gap("", TOO_MUCH)
        except OSError:
            self.gap("", LOCKED)

    def gap(self, source: str, why: str) -> None:
        self.gaps[Pin(path=shown_path(source), fingerprint=NOT_PINNED, gap=why)] = None

    def is_new(self, *task: object) -> bool:
        """Returns True the first time, so that files which lead to each other are followed once."""
        is_new = task not in self._done
        self._done.add(task)
        return is_new

    def spend(self, chars: int) -> None:
        self._room -= max(chars, LEAST_PARSED_CHARS)
        if self._room < 0:
            raise TooMuch

    def paths(self, word: str, place: Place) -> list[str]:
        """Returns the absolute paths that the name of something to run can stand for."""
        if "\0" in word or UNKNOWN in word:
            self.gap(place.source, NAMED_LATE)
            return []
        paths = []
        for folder in ("/",) if word.startswith("/") else place.folders:
            if "\0" in folder:
                self.gap(place.source, FOLDER_NAMED_LATE)
            else:
                paths += self.files.matching(_joined(folder, word))
        self.spend(len(paths) * 10)
        if self._shares_scratch and any(_is_scratch(self.files.find(path).path) for path in paths):
            self.gap(place.source, IN_SCRATCH)
        return paths

    def folders(self, words: Sequence[str], place: Place) -> Place:
        """Returns the place after moving to each of the words in turn."""
        for word in words:
            found = [self.files.find(path).path for path in self.paths(word, place)]
            place = replace(place, folders=tuple(dict.fromkeys(found)))
        return place

    def pin(self, path: str, via: str) -> bool:
        """Returns whether there is a file to follow."""
        path = self.files.plain(path)
        if self.files.find(path).is_locked_away:
            self.gap("", LOCKED)
        if not (pin := self.files.pin(path, via)):
            return False
        if path not in self.pins or (via and not self.pins[path].via):
            self.pins[path] = pin
        if len(self.pins) > MAX_FILES:
            raise TooMuch
        return self.files.is_file(path)

    def read(self, path: str, via: str) -> str | None:
        """Pins a file that says what to run, and returns its text."""
        if not self.pin(path, via):
            return None
        if (text := self.files.content(self.files.find(path)).text) is None:
            self.gap(path, UNREADABLE)
            return None
        return decode(text)

    def shell(self, text: str, place: Place) -> None:
        if not text.strip() or not self.is_new(text, place.folders, place.source, tuple(place.variables.items())):
            return
        if place.depth > MAX_DEPTH:
            raise TooMuch
        self.spend(len(text) // 4)
        place = self.with_own_folder(place)
        given = place.variables
        place = replace(place, variables=after_assignments(text, given))
        commands, is_readable = self._commands(text, place)
        if sourced := list(self._sourced_texts(commands, self._after_moves(commands, place))):
            for each in sourced:
                given = after_assignments(each, given)
            place = replace(place, variables=after_assignments(text, given))
            commands, is_readable = self._commands(text, place)
        if not is_readable:
            self.gap(place.source, UNPARSED)
        place = self._after_moves(commands, place)
        for argv in commands:
            self._command(argv, place)
        if place.source:
            self.mentions(" ".join(word for argv in commands for word in argv), place)

    def mentions(self, text: str, place: Place) -> None:
        """Follows each word that names a script, since any program may be told to run one."""
        for word in dict.fromkeys(TOKEN.findall(text)):
            if "\0" in word or not re.search("[./]", word):
                continue
            for folder in (each for each in place.folders if "\0" not in each):
                self.spend(0)
                for path in self.files.matching(_joined(folder, word)):
                    if self._looks_like_a_script(path):
                        self.script(path, f"named in {shown_path(place.source)}", place)

    def script(self, path: str, via: str, place: Place, shell: str = "") -> None:
        """Pins a file that is run, and follows it. `shell` is the shell that is told to run it, if any."""
        path = self.files.plain(path)
        if not self.pin(path, via) or not self.is_new(path, place.folders, shell in SOURCING):
            return
        content = self.files.content(self.files.find(path))
        first_line = decode(content.start).partition("\n")[0]
        has_own_interpreter = first_line.startswith("#!") and not SHELL_LINE.match(first_line)
        if not shell and (has_own_interpreter or content.start.startswith(b"\x7fELF")):
            self.mentions(decode(content.text or b""), place.inside(path))
        elif (text := self.read(path, via)) is not None:
            inside = place.inside(path).setting("BASH_SOURCE", path)
            self.shell(text, inside if shell in SOURCING else inside.setting("0", path))

    def program(self, name: str, place: Place) -> None:
        if "/" in name or "\0" in name:
            paths = self.paths(name, place)
        else:
            folders = dict.fromkeys(each for value in place.variables.get("PATH", ()) for each in value.split(":"))
            paths = [path for folder in folders for path in self.paths(f"{folder or '.'}/{name}", place)]
        for path in paths:
            self.script(path, _run_by(place) or ("" if "/" in name else "found on its PATH"), place)

    def _command(self, argv: list[str], place: Place) -> None:
        name = posixpath.basename(argv[0])
        if name not in SOURCING:
            self.program(argv[0], place)
        if follower := self._followers.get(name):
            follower(self, argv[1:], place)
        elif name in (*SHELLS, *SOURCING):
            for word in _script_operands(argv):
                for path in self.paths(word, place):
                    self.script(path, _run_by(place), place, shell=name)
        elif is_interpreter(name) and not name.endswith("awk"):
            for word in _script_operands(argv):
                for path in self.paths(word, place):
                    if self.pin(path, _run_by(place)):
                        self.mentions(decode(self.files.content(self.files.find(path)).text or b""), place.inside(path))

    def _commands(self, text: str, place: Place) -> tuple[list[list[str]], bool]:
        """Returns the commands of every reading, and whether those are all."""
        commands: dict[tuple[str, ...], None] = {}
        for missing in ("", "_"):  # an empty variable can break the syntax, as in `case $1 in`
            is_readable = True
            for reading in readings(text, place.variables, missing):
                self.spend(len(reading))
                script = read_script(WILDCARD.sub(STAR, reading))
                is_readable = is_readable and script.is_readable
                found = sorted(tuple(word.text.replace(STAR, "*") for word in argv) for argv in script.commands)
                commands |= dict.fromkeys([*found, *FED_SHELL.findall(reading)])
            if is_readable:
                break
        return [list(argv) for argv in commands if argv[0]], is_readable

    def with_own_folder(self, place: Place) -> Place:
        """Sets the variables by which a script learns its working folder and the top of its repository."""
        folders = [UNKNOWN if "\0" in folder else folder for folder in place.folders]
        tops = [
            next((above for above in folders_up_from(folder) if self.files.find(f"{above}/.git").node), folder)
            for folder in folders
        ]
        return place.setting("PWD", *folders).setting("_TOP", *tops)

    def _after_moves(self, commands: list[list[str]], place: Place) -> Place:
        """The order of the commands is unknown, so each move is tried from wherever the others lead."""
        moves = dict.fromkeys(move for argv in commands for move in _moves(argv, place))
        used: dict[str, frozenset[str]] = dict.fromkeys(place.folders, frozenset())  # the moves that led to each
        pending = list(used)
        while pending:
            folder = pending.pop(0)
            for move in (each for each in moves if each not in used[folder]):
                for target in self._targets(folder, move):
                    if target not in used:
                        used[target] = used[folder] | {move}
                        pending.append(target)
            if len(used) > MAX_FOLDERS:
                raise TooMuch
        return replace(place, folders=tuple(used))

    def _targets(self, folder: str, move: str) -> Iterator[str]:
        if "\0" in (path := _joined(folder, move)):
            yield "\0"
            return
        for each in self.files.matching(path):
            for target in (self.files.find(each).path, self.files.find(posixpath.normpath(each)).path):
                if self.files.is_folder(target) or _is_scratch(target):
                    yield target

    def _sourced_texts(self, commands: list[list[str]], place: Place) -> Iterator[str]:
        known = replace(place, folders=tuple(each for each in place.folders if "\0" not in each))
        for argv in commands:
            if argv[0] in SOURCING and argv[1:] and "\0" not in argv[1]:
                for path in self.paths(argv[1], known):
                    if (text := self.read(path, _run_by(place))) is not None:
                        self.spend(len(text))
                        yield text

    def _looks_like_a_script(self, path: str) -> bool:
        found = self.files.find(path)
        if found.node is None or found.node.is_folder:
            return False
        return path.endswith(SHELL_ENDINGS) or (
            found.node.is_executable and self.files.content(found).start.startswith(b"#!")
        )


def option_values(words: Sequence[str], *options: str) -> list[str]:
    """Finds each value of the options, as in `-f x`, `-fx`, `--file x` and `--file=x`."""
    values = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        for option in options:
            pattern = rf"{option}(?:=(.*))?" if option.startswith("--") else rf"{option}(.+)?"
            if found := re.fullmatch(pattern, word, re.DOTALL):
                values.append(found[1] or following)
    return list(filter(None, values))


def _script_operands(argv: list[str]) -> Iterator[str]:
    """Yields an interpreter's script, and the values of the options before it, which may be loaded too."""
    is_shell = posixpath.basename(argv[0]) in (*SHELLS, *SOURCING)
    previous = ""
    for word in argv[1:]:
        if TAKES_CODE.fullmatch(word) or (not is_shell and word in ("-", "-e", "-p", "-E")):
            return
        module = re.fullmatch(r"-m(.+)", previous + word if previous == "-m" else word)
        if module and not is_shell:
            yield from (module[1].replace(".", "/") + ending for ending in (".py", "/__main__.py"))
            return
        if not word.startswith(("-", "+")) and word not in ("", "run"):
            yield word
            if previous not in OPTIONS_WITH_VALUE and not SHELL_OPTION_WITH_VALUE.fullmatch(previous):
                return
        previous = word


def _moves(argv: list[str], place: Place) -> Sequence[str]:
    if argv[0] in ("cd", "pushd"):
        return [word for word in argv[1:] if not word.startswith("-")][:1] or place.variables.get("HOME", ())
    return option_values(argv[1:], "-C", "--chdir") if argv[0] == "env" else ()


def _run_by(place: Place) -> str:
    return f"run by {shown_path(place.source)}" if place.source else ""


def _joined(folder: str, word: str) -> str:
    """A `..` stays, because after a link it leads elsewhere."""
    path = re.sub("/+", "/", posixpath.join(folder, word))
    return path if ".." in path.split("/") else posixpath.normpath(path)


def _is_scratch(path: str) -> bool:
    return any(is_within(path, each) for each in SCRATCH)
