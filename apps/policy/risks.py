"""Marks that make a reviewer look twice. They come from the parsed command, and their absence proves nothing."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping

import idna

from apps.core.hosts import clean_host
from apps.core.secret_shapes import is_secret_name
from apps.core.text import is_hidden
from apps.policy.actions import Action, ActionKind
from apps.policy.prefixes import is_interpreter
from apps.policy.shell.named_files import TOKEN
from apps.policy.shell.scripts import read_script
from apps.policy.shell.wrappers import STANDARD_INPUT

DELETES, FORCE_PUSH, DOWNLOAD = "Deletes files", "Force-pushes", "Runs a download"
CREDENTIALS, HIDDEN, UNPARSED = "Touches credential files", "Has hidden characters", "Can't be fully parsed"
UNCHECKED = "Too long to check for risks"
REHEARSED_DELETE = "Deletes files in its rehearsal"
SECRET_FOLDERS = re.compile(r"(^|/)\.(ssh|aws|gnupg|kube|docker|npmrc)(/|$)|\.(pem|key)$")
SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|z)?sh\b")
FOREIGN_HOST = re.compile(r"(?:://|@)([^\s/:@'\"?#]+)")
MAX_SCRIPT_CHARS = 50_000


def risks_of(action: Action, pinned: Mapping[str, str]) -> list[str]:
    """`pinned` has the text of its pinned files, by path."""
    found = [*_of_script(action.script), *_of_other(action)]
    for pin in action.pins or []:
        text = pinned.get(pin.path)
        if pin.gap or not _is_shell_script(pin.path, text or ""):
            continue
        if text is not None and len(text) <= MAX_SCRIPT_CHARS:
            found += (f"{risk}, in {pin.path}" for risk in _of_script(text) if risk != UNPARSED)
        elif pin.size:
            found.append(f"{UNCHECKED}, in {pin.path}")
    return list(dict.fromkeys(found))


def _is_shell_script(path: str, text: str) -> bool:
    return path.endswith((".sh", ".bash")) or bool(SHELL_SCRIPT.match(text))


def _of_other(action: Action) -> Iterator[str]:
    if action.kind is ActionKind.PATCH:
        yield from [DELETES] * ("\n*** Delete File:" in (action.patch or ""))
        yield from [CREDENTIALS] * any(map(_is_credential, action.paths or []))
        yield from ["Writes bytes that can't be shown"] * bool(action.size)
        yield from [HIDDEN] * any(map(is_hidden, (action.patch or "").replace("\r\n", "\n")))
    if "deleted" in (action.changed_counts or {}):
        yield DELETES
    if action.arguments:
        yield from [HIDDEN] * any(map(is_hidden, json.dumps(action.arguments, ensure_ascii=False)))
    yield from ["Can't be undone"] * (action.is_reversible is False)
    yield from ["May hold secrets"] * bool(action.findings)
    if "xn--" in (action.host or ""):
        with contextlib.suppress(UnicodeError):
            yield f"Look-alike host: {idna.decode(action.host or '')} is {action.host}"


def _of_script(text: str) -> Iterator[str]:
    script = read_script(text)
    commands = sorted([argv[0].basename.text, *(word.text for word in argv[1:])] for argv in script.commands)
    yield from [DELETES] * any(map(_deletes, commands))
    yield from [FORCE_PUSH] * any(map(_force_pushes, commands))
    is_download = any(argv[0] in ("curl", "wget") for argv in commands) and any(map(_runs_its_input, commands))
    yield from [DOWNLOAD] * is_download
    yield from [CREDENTIALS] * any(
        map(_is_credential, [*TOKEN.findall(text), *(word for argv in commands for word in argv)])
    )
    yield from [HIDDEN] * any(map(is_hidden, text))
    yield from [UNPARSED] * (not script.is_readable and not is_download)
    for host in (host for host in FOREIGN_HOST.findall(text) if not host.isascii()):
        with contextlib.suppress(ValueError):
            yield f"Look-alike host: {host} is {clean_host(host)}"


def _deletes(argv: list[str]) -> bool:
    name, rest = argv[0], set(argv[1:])
    if name == "git":
        return argv[1:2] in (["clean"], ["rm"]) or (argv[1:2] == ["reset"] and "--hard" in rest)
    return name in ("rm", "rmdir", "unlink", "shred", "truncate") or bool(
        rest & {"-delete", "--delete"} and name in ("find", "rsync")
    )


def _force_pushes(argv: list[str]) -> bool:
    forced = re.compile(r"--force.*|--mirror|--delete|--prune|-[a-zA-Z]*[fd][a-zA-Z]*|[+:].+")
    return argv[:2] == ["git", "push"] and any(map(forced.fullmatch, argv[2:]))


def _runs_its_input(argv: list[str]) -> bool:
    operands = [word for word in argv[1:] if word == "-" or not word.startswith("-")]
    is_fed = not operands or "-s" in argv or operands[0] in STANDARD_INPUT or "\0" in operands[0]
    return is_fed and (is_interpreter(argv[0]) or argv[0] in ("eval", "source", "."))


def _is_credential(word: str) -> bool:
    return bool(word) and (is_secret_name(word) or bool(SECRET_FOLDERS.search(word)))
