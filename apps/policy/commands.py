"""What the prefix rules say about a shell script, or about input that is typed into a running command.

The strict rules, 'forbidden' and 'prompt', apply to a command wherever it is in the script. 'allow' rules apply only
if the script is plain (see `Script`), or differs from that only by `plain_spellings`, and each of its commands is
allowed.
"""

import posixpath
import re
from dataclasses import dataclass

from apps.policy.rules import Decision, PrefixRule, Rules
from apps.policy.shell.plain_spellings import only_changes_folder, plain_form, without_harmless_git_options
from apps.policy.shell.scripts import Script, read_script
from apps.policy.shell.wrappers import Argv

CTRL_C = "\x03"
CTRL_D = "\x04"
MAX_TYPED_LINES = 200
_HISTORY_EXPANSION = re.compile(r"^\^|![^\s=(]")
_COMMENT_START = re.compile(r"(^|[\s;&|])#")


@dataclass(frozen=True)
class Finding:
    """What the rules decide about some text, and the reason that a person is shown."""

    decision: Decision
    because: str


UNREADABLE = Finding(
    Decision.PROMPT, "It can't be read well enough to tell whether a 'prompt' or 'forbidden' rule applies."
)


def judge_script(rules: Rules, text: str) -> Finding | None:
    """Return the strictest finding, or None if the rules say nothing about the script."""
    if not rules.prefixes:
        return None
    script = read_script(text)
    return _strict_finding(rules, script) or _allowing_finding(rules, text)


def judge_typed(rules: Rules, text: str) -> Finding | None:
    """Judge each line as a script. `text` starts with what was typed before and isn't entered yet."""
    all_lines = _join_continued_lines(text).removesuffix(CTRL_D).replace(CTRL_C, "\n").split("\n")
    lines = [line for line in all_lines if line.strip()]
    findings = [judge_script(rules, line) for line in lines[:MAX_TYPED_LINES]]
    last_line_is_unfinished = bool(all_lines[-1].strip())
    if last_line_is_unfinished and findings[-1] == UNREADABLE:
        findings[-1] = None  # The line is judged again when it ends.
    if any(map(_shell_may_edit, lines)) or len(lines) > MAX_TYPED_LINES:
        findings.append(UNREADABLE if _strict_rules(rules) else None)
    return _strictest(findings)


def unfinished_line(text: str) -> str:
    """Return what is left waiting for its line to end, once `text` is typed."""
    return re.split(f"[\n{CTRL_C}]", _join_continued_lines(text))[-1]


def _strict_rules(rules: Rules) -> list[PrefixRule]:
    return [rule for rule in rules.prefixes if rule.decision is not Decision.ALLOW]


def _strict_finding(rules: Rules, script: Script) -> Finding | None:
    strict_rules = _strict_rules(rules)
    for decision, verb in ((Decision.FORBIDDEN, "It is forbidden by"), (Decision.PROMPT, "It matches")):
        for rule in strict_rules:
            if rule.decision is decision and any(_matches(rule, argv) for argv in script.commands):
                return Finding(decision, _sentence(f"{verb} {rule}"))
    for rule in strict_rules:
        if any(_could_match(rule, argv) for argv in script.commands):
            return Finding(Decision.PROMPT, _sentence(f"Part of it is known only when it runs, and could match {rule}"))
    if strict_rules and not script.is_readable:
        return UNREADABLE
    return None


def _allowing_finding(rules: Rules, text: str) -> Finding | None:
    script = read_script(text)
    if not script.is_plain:
        script = read_script(plain_form(text))
    if not script.is_plain:
        return None
    citations = []
    for command in script.written:
        argv = [word.text for word in command]
        if rule := _allowing_rule(rules, argv):
            citations.append(str(rule))
        elif not only_changes_folder(argv):
            return None
    if not citations:
        return None
    cited = "; and by ".join(dict.fromkeys(citations))
    return Finding(Decision.ALLOW, _sentence(f"It is allowed by {cited}"))


def _strictest(findings: list[Finding | None]) -> Finding | None:
    """Return the first finding that forbids, or else the first that prompts. To allow, every line must be allowed."""
    for decision in (Decision.FORBIDDEN, Decision.PROMPT):
        for finding in findings:
            if finding and finding.decision is decision:
                return finding
    if findings and all(findings):
        return findings[0]
    return None


def _shell_may_edit(line: str) -> bool:
    """Return whether completion or history expansion can make a shell run something else than was typed."""
    return "\t" in line or bool(_HISTORY_EXPANSION.search(line))


def _join_continued_lines(text: str) -> str:
    *ended_lines, rest = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    pieces = [line[:-1] if _is_continued(line) else line + "\n" for line in ended_lines]
    return "".join(pieces) + rest


def _is_continued(line: str) -> bool:
    if _COMMENT_START.search(line):  # In a comment a backslash continues nothing.
        return False
    without_escaped_backslashes = line.replace("\\\\", "")
    return without_escaped_backslashes.endswith("\\")


def _matches(rule: PrefixRule, argv: Argv) -> bool:
    """Return whether the command begins as the rule says. The program counts by its name, in any folder."""
    if len(argv) < len(rule.pattern) or argv[0].basename.text not in _program_names(rule):
        return False
    return all(word.text in alternatives for word, alternatives in zip(argv[1:], rule.pattern[1:], strict=False))


def _could_match(rule: PrefixRule, argv: Argv) -> bool:
    """Return whether the command can match the rule once the shell has expanded its words."""
    for index, (word, alternatives) in enumerate(zip(argv, rule.pattern, strict=False)):
        if index == 0:
            word = word.basename
            alternatives = _program_names(rule)
        if not any(map(word.could_be, alternatives)):
            return False
        if word.can_split:
            return True
    return len(argv) >= len(rule.pattern)


def _program_names(rule: PrefixRule) -> list[str]:
    return [posixpath.basename(program) for program in rule.pattern[0]]


def _allowing_rule(rules: Rules, argv: list[str]) -> PrefixRule | None:
    spellings = [argv]
    name = posixpath.basename(argv[0])
    # A path counts as the program only if `host_executable` lists it: the agent can write its own ./git.
    if argv[0] in (rules.paths_of(name) or []):
        spellings.append([name, *argv[1:]])
    spellings.append(without_harmless_git_options(spellings[-1]))
    for rule in rules.prefixes:
        if rule.decision is Decision.ALLOW and any(map(rule.is_prefix_of, spellings)):
            return rule
    return None


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
