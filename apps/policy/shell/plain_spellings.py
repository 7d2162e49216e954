"""Spellings of a script that can run nothing but what its plain form runs, so that an `allow` rule covers them too.

Each is found in the text, exactly as bash would read it, since the grammar is at its least sure in here-documents.
"""

import re

from apps.policy.shell.grammar_faults import CONTROL_CHARACTER
from apps.policy.shell.scripts import read_script

# The script is parsed again for each spelling, under the run's lock.
MAX_LENGTH = 20_000
MAX_SPELLINGS = 12

# It must stand alone: in `cd x {PATH}>/dev/null`, the redirection sets a variable.
_REDIRECTION = r"(?<=[ \t])(?<!\\[ \t])(?:[12]?>&[12]|(?:[12&]?>>?|<) ?/dev/null)(?=[ \t\n;&|]|\Z)"
_DELIMITER = r"""<< ?(?P<quote>['"])(?P<delimiter>\w+)(?P=quote)(?=[ \t\n;&|])"""
_SPELLING = re.compile(
    rf"""(?P<redirection>{_REDIRECTION})|(?:(?<=[ \t\w=])(?P<substitution>"\$\(cat )|(?<=[ \t])){_DELIMITER}""",
    re.ASCII,
)
_END_OF_SUBSTITUTION = re.compile(r'[ \t]*\)"')
_SIMPLE_BRACKETS = re.compile(r"""(?<!\\)\([^()'"`\\#\n]*\)""")
_HARMLESS_GIT_FLAGS = ("--no-pager", "-P", "--no-optional-locks")
_HARMLESS_GIT_SETTINGS = ("user.name=", "user.email=")


def plain_form(text: str) -> str:
    """Return the script without the spellings that run nothing. All else stays, so the result may not be plain.

    These go: `2>&1`, a redirection to /dev/null, and a quoted here-document as git's input. `"$(cat <<'EOF' … )"`
    becomes the word that it stands for.
    """
    if len(text) > MAX_LENGTH or CONTROL_CHARACTER.search(text):
        return text
    position = 0
    for _ in range(MAX_SPELLINGS):
        found = _SPELLING.search(text, position)
        if found is None:
            break
        before = text[: found.start()]
        rewritten = _rewrite(found, before, text[found.end() :]) if _ends_outside_quotes(before) else None
        if rewritten is None:
            position = found.end()
        else:
            text = before + rewritten
            position = len(before)
    return text


def only_changes_folder(argv: list[str]) -> bool:
    """`cd` adds nothing to what a rule allows, since a command can have any working folder anyway."""
    return len(argv) == 2 and argv[0] == "cd" and not argv[1].startswith("-")


def without_harmless_git_options(argv: list[str]) -> list[str]:
    """Return a git command without the leading options that name no program. Most of `-c` can name one."""
    if argv[0] != "git":
        return argv
    rest = argv[1:]
    while len(rest) > 1:
        if rest[0] in _HARMLESS_GIT_FLAGS:
            rest = rest[1:]
        elif rest[0] == "-C" or (rest[0] == "-c" and rest[1].startswith(_HARMLESS_GIT_SETTINGS)):
            rest = rest[2:]
        else:
            break
    return ["git", *rest]


def _ends_outside_quotes(text: str) -> bool:
    """Return whether the text is plain, and what follows it is neither quoted nor in a comment."""
    one = read_script(f"{text}a")
    another = read_script(f"{text}b")
    return one.is_plain and one.written != another.written


def _rewrite(found: re.Match[str], before: str, after: str) -> str | None:
    """Return what replaces the spelling and all that follows it, or None if that isn't sure to be the same."""
    if found["redirection"]:
        return after
    rest_of_line, _, following = after.partition("\n")
    lines = following.split("\n")
    # Within a substitution, bash ends a here-document even at a line that only starts with its delimiter.
    end = next((index for index, line in enumerate(lines) if line.startswith(found["delimiter"])), None)
    if end is None or lines[end] != found["delimiter"]:
        return None
    body = "\n".join(lines[:end])
    remainder = "\n".join(lines[end + 1 :])
    if found["substitution"]:
        return None if rest_of_line else _as_word(body, remainder)
    is_for_git = read_script(f"{before}a").written[-1][0].text == "git"  # another program may run its input
    if not is_for_git or not _is_whole_line(rest_of_line):
        return None
    return f"{rest_of_line}\n{remainder}"


def _is_whole_line(rest_of_line: str) -> bool:
    """Return whether the here-document's body begins on the next line. An open quote or a backslash would delay it."""
    return not re.search(r"""['"\\`$(<]""", rest_of_line)


def _as_word(body: str, remainder: str) -> str | None:
    closing = _END_OF_SUBSTITUTION.match(remainder)
    if closing is None:
        return None
    after = remainder[closing.end() :]
    # The bash of macOS finds a substitution's end by counting brackets, even in a here-document.
    if ")" in _SIMPLE_BRACKETS.sub("", body) or ")" in after:
        return None
    # Always quoted, or a body such as `A=1` or `time` would turn from a word into syntax.
    quoted = body.rstrip("\n").replace("'", "'\"'\"'")
    return f"'{quoted}'{after}"
