"""What the rules say about a command, or about typed input."""

import posixpath
import re
from dataclasses import dataclass

from apps.policy.rules import Decision, PrefixRule, Rules
from apps.policy.shell.scripts import CONTINUATION, read_script
from apps.policy.shell.wrappers import Argv

CTRL_C, CTRL_D = "\x03", "\x04"
MAX_TYPED_LINES = 200
UNREADABLE = "It can't be read well enough to tell whether a 'prompt' or 'forbidden' rule applies."
_HISTORY_EXPANSION = re.compile(r"^\^|![^\s=(]")


@dataclass(frozen=True)
class Finding:
    decision: Decision
    because: str


def judge_script(rules: Rules, text: str) -> Finding | None:
    """None if the rules say nothing about it."""
    if not rules.prefixes:
        return None
    script = read_script(text)
    strict = [rule for rule in rules.prefixes if rule.decision is not Decision.ALLOW]
    for rule in sorted(strict, key=lambda rule: rule.decision is not Decision.FORBIDDEN):
        if any(_matches(rule, argv) for argv in script.commands):
            verb = "It is forbidden by" if rule.decision is Decision.FORBIDDEN else "It matches"
            return Finding(rule.decision, _sentence(f"{verb} {rule}"))
    for rule in strict:
        if any(_could_match(rule, argv) for argv in script.commands):
            return Finding(Decision.PROMPT, _sentence(f"Part of it is known only when it runs, and could match {rule}"))
    if strict and not script.is_readable:
        return Finding(Decision.PROMPT, UNREADABLE)
    allowing = [_allowing_rule(rules, [word.text for word in argv]) for argv in script.written]
    if script.is_plain and allowing and all(allowing):
        return Finding(
            Decision.ALLOW, _sentence(f"It is allowed by {'; and by '.join(dict.fromkeys(map(str, allowing)))}")
        )
    return None


def judge_typed(rules: Rules, text: str) -> Finding | None:
    """`text` starts with what was typed before and isn't entered yet. Each line counts as a script."""
    *entered, unfinished = _as_lines(text).removesuffix(CTRL_D).replace(CTRL_C, "\n").split("\n")
    lines = [line for line in (*entered, unfinished) if line.strip()]
    findings = [judge_script(rules, line) for line in lines[:MAX_TYPED_LINES]]
    if findings and unfinished.strip() and findings[-1] == Finding(Decision.PROMPT, UNREADABLE):
        findings[-1] = None  # it is judged again when its line ends
    is_edited = any("\t" in line or _HISTORY_EXPANSION.search(line) for line in lines) or len(lines) > MAX_TYPED_LINES
    if is_edited:
        has_strict = any(rule.decision is not Decision.ALLOW for rule in rules.prefixes)
        findings.append(Finding(Decision.PROMPT, UNREADABLE) if has_strict else None)
    for decision in (Decision.FORBIDDEN, Decision.PROMPT):
        if strictest := next((each for each in findings if each and each.decision is decision), None):
            return strictest
    return findings[0] if findings and all(findings) else None


def unfinished_line(text: str) -> str:
    """What is left waiting for its line to end, once `text` is typed."""
    return re.split(f"[\n{CTRL_C}]", _as_lines(text))[-1]


def _as_lines(text: str) -> str:
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    # In a comment a backslash continues nothing, and two of them stand for one.
    ends = ("" if _is_continued(line) else "\n" for line in lines[:-1])
    return "".join(line[:-1] if not end else line + end for line, end in zip(lines, ends, strict=False)) + lines[-1]


def _is_continued(line: str) -> bool:
    return not re.search(r"(^|[\s;&|])#", line) and f"{line.replace(2 * CONTINUATION[0], '')}\n".endswith(CONTINUATION)


def _matches(rule: PrefixRule, argv: Argv) -> bool:
    if len(argv) < len(rule.pattern) or argv[0].basename.text not in map(posixpath.basename, rule.pattern[0]):
        return False
    return all(word.text in alternatives for word, alternatives in zip(argv[1:], rule.pattern[1:], strict=False))


def _could_match(rule: PrefixRule, argv: Argv) -> bool:
    for index, (word, alternatives) in enumerate(zip(argv, rule.pattern, strict=False)):
        if index == 0:
            word, alternatives = word.basename, [posixpath.basename(name) for name in alternatives]
        if not any(map(word.could_be, alternatives)):
            return False
        if word.splits:
            return True
    return len(argv) >= len(rule.pattern)


def _allowing_rule(rules: Rules, argv: list[str]) -> PrefixRule | None:
    # A path counts as the program only if `host_executable` lists it: the agent can write its own ./git.
    name = posixpath.basename(argv[0])
    spellings = [argv, [name, *argv[1:]]] if argv[0] in (rules.paths_of(name) or []) else [argv]
    allowing = (rule for rule in rules.prefixes if rule.decision is Decision.ALLOW)
    return next((rule for rule in allowing if any(map(rule.is_prefix_of, spellings))), None)


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
