"""Marks that make a reviewer look twice. They come from the parsed command, and their absence proves nothing."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping

import idna

from apps.core.host_names import clean_host
from apps.core.secret_shapes import is_secret_name
from apps.core.text import is_hidden
from apps.policy.actions import Action, ActionKind, Pin
from apps.policy.prefixes import is_interpreter
from apps.policy.shell.named_files import PATH_TOKEN
from apps.policy.shell.scripts import read_script
from apps.policy.shell.wrappers import STANDARD_INPUT

DELETES = "Deletes files"
FORCE_PUSH = "Force-pushes"
DOWNLOAD = "Runs a download"
CREDENTIALS = "Touches credential files"
HIDDEN = "Has hidden characters"
UNPARSED = "Can't be fully parsed"
UNCHECKED = "Too long to check for risks"
# An owner can store any value, and so could choose one that hides a word from the reviewer.
OWNER_MASKED = "Asterisks hide a value from the owner's own vault"
REHEARSED_DELETE = "Deletes files in its rehearsal"

CREDENTIAL_PATH = re.compile(r"(^|/)\.(ssh|aws|gnupg|kube|docker|npmrc)(/|$)|\.(pem|key)$")
SHELL_SHEBANG = re.compile(r"#!.*\b(ba|da|z)?sh\b")
HOST_IN_ADDRESS = re.compile(r"(?:://|@)([^\s/:@'\"?#]+)")
FORCING_PUSH_ARGUMENT = re.compile(r"--force.*|--mirror|--delete|--prune|-[a-zA-Z]*[fd][a-zA-Z]*|[+:].+")
MAX_SCRIPT_CHARS = 50_000


def risks_of(action: Action, pinned: Mapping[str, str]) -> list[str]:
    """Return the action's marks. `pinned` has the text of its pinned files, by path."""
    risks = list(_script_risks(action.script))
    if action.kind is ActionKind.PATCH:
        risks += _patch_risks(action)
    risks += _other_risks(action)
    for pin in action.pinned:
        risks += _pinned_file_risks(pin, pinned.get(pin.path))
        if pin.is_owner_masked:
            risks.append(f"{OWNER_MASKED}, in {pin.path}")
    return list(dict.fromkeys(risks))


def _script_risks(text: str) -> Iterator[str]:
    script = read_script(text)
    commands = []
    for program, *arguments in script.commands:
        commands.append([program.basename.text, *(word.text for word in arguments)])
    words = [word for argv in commands for word in argv]
    downloads = any(argv[0] in ("curl", "wget") for argv in commands)
    runs_a_download = downloads and any(map(_runs_its_input, commands))

    if any(map(_deletes, commands)):
        yield DELETES
    if any(map(_force_pushes, commands)):
        yield FORCE_PUSH
    if runs_a_download:
        yield DOWNLOAD
    if any(map(_is_credential_path, PATH_TOKEN.findall(text) + words)):
        yield CREDENTIALS
    if _has_hidden_characters(text):
        yield HIDDEN
    if not script.is_readable and not runs_a_download:
        yield UNPARSED
    for host in HOST_IN_ADDRESS.findall(text):
        if not host.isascii():
            with contextlib.suppress(ValueError):
                yield f"Look-alike host: {host} is {clean_host(host)}"


def _patch_risks(action: Action) -> Iterator[str]:
    patch = action.patch or ""
    if "\n*** Delete File:" in patch:
        yield DELETES
    if any(map(_is_credential_path, action.paths or [])):
        yield CREDENTIALS
    if f"\n({OWNER_MASKED})" in patch:
        yield OWNER_MASKED
    if action.size:
        yield "Writes bytes that can't be shown"
    if _has_hidden_characters(patch.replace("\r\n", "\n")):
        yield HIDDEN


def _other_risks(action: Action) -> Iterator[str]:
    if "deleted" in (action.changed_counts or {}):
        yield DELETES
    if action.arguments and _has_hidden_characters(json.dumps(action.arguments, ensure_ascii=False)):
        yield HIDDEN
    if action.is_reversible is False:
        yield "Can't be undone"
    if any(ref.is_forced for ref in action.refs or []):
        yield FORCE_PUSH
    if any(ref.new is None for ref in action.refs or []):
        yield "Deletes a ref"
    if any(ref.name == action.default_branch for ref in action.refs or []):
        yield "Changes the default branch"
    if any(_has_hidden_characters(ref.name) for ref in action.refs or []):
        yield HIDDEN
    if _has_hidden_characters(f"{action.title or ''}{action.body or ''}"):
        yield HIDDEN
    if action.ci_files:
        yield "Changes CI"
    if action.unchecked:
        yield "Not all of it was checked"
    if action.findings:
        yield "May hold secrets"
    if action.host and "xn--" in action.host:
        with contextlib.suppress(UnicodeError):
            yield f"Look-alike host: {idna.decode(action.host)} is {action.host}"


def _pinned_file_risks(pin: Pin, text: str | None) -> list[str]:
    is_shell_script = pin.path.endswith((".sh", ".bash")) or SHELL_SHEBANG.match(text or "")
    if not is_shell_script:
        return []
    if text is not None and len(text) <= MAX_SCRIPT_CHARS:
        return [f"{risk}, in {pin.path}" for risk in _script_risks(text) if risk != UNPARSED]
    if pin.size:
        return [f"{UNCHECKED}, in {pin.path}"]
    return []


def _deletes(argv: list[str]) -> bool:
    name, *arguments = argv
    if name == "git":
        subcommand = arguments[0] if arguments else ""
        return subcommand in ("clean", "rm") or (subcommand == "reset" and "--hard" in arguments)
    if name in ("find", "rsync"):
        return "-delete" in arguments or "--delete" in arguments
    return name in ("rm", "rmdir", "unlink", "shred", "truncate")


def _force_pushes(argv: list[str]) -> bool:
    return argv[:2] == ["git", "push"] and any(map(FORCING_PUSH_ARGUMENT.fullmatch, argv[2:]))


def _runs_its_input(argv: list[str]) -> bool:
    if not (is_interpreter(argv[0]) or argv[0] in ("eval", "source", ".")):
        return False
    operands = [word for word in argv[1:] if word == "-" or not word.startswith("-")]
    if not operands or "-s" in argv:
        return True
    is_known_only_when_run = "\0" in operands[0]  # as in `bash <(curl ...)`
    return operands[0] in STANDARD_INPUT or is_known_only_when_run


def _is_credential_path(word: str) -> bool:
    if not word:
        return False
    return is_secret_name(word) or bool(CREDENTIAL_PATH.search(word))


def _has_hidden_characters(text: str) -> bool:
    return any(map(is_hidden, text))
