"""Rules files, and the shell scripts that they judge."""

import json
import shlex
import subprocess
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from apps.policy import rules, starlark_file
from apps.policy.actions import Action
from apps.policy.decide import try_command
from apps.policy.document import Policy
from apps.policy.prefixes import prefixes_of, runs_bare_interpreter
from apps.policy.risks import risks_of
from apps.policy.shell.named_files import named_paths
from apps.policy.shell.scripts import read_script
from tests.support.generated import examples, soup, spliced

VALUES = st.sampled_from(
    [
        *('["git"]', '["git", ["a", "b"]]', '["git a"]', '[["git", "a"]]', '["\'"]', "[]", "[[]]", '[""]', "[1]"),
        *('"allow"', '"forbidden"', '"deny"', '"https"', '"a.test"', '"*.a"', '"git"', '""', '" "', '"\\x00"'),
        *("None", "True", "1", "1.5", 'float("nan")', "{}", "{1: 2}", "{(1,): 2}", '("a",)', "len", "range(2)"),
    ]
)
KEYWORDS = st.sampled_from(["", "", "", "decision=", "match=", "not_match=", "justification=", "paths=", "line="])
CALLS = st.builds(
    "{}({})\n".format,
    st.sampled_from(["prefix_rule", "network_rule", "host_executable", "_keep", 'prefix_rule(["git"], ']),
    st.lists(st.builds(str.__add__, KEYWORDS, VALUES), max_size=4).map(", ".join),
).map(lambda call: call.replace(", (", ", ", 1) if call.startswith('prefix_rule(["git"], (') else call)
FILES = st.lists(CALLS, min_size=1, max_size=2).map("".join)
SYNTAX = soup("(", ")", "[", "]", '"', "\\", "\n", "    ", ",", "#", "def f():", "load(", 'f"{', "\r", "é", most=3)
WORDS = st.text(st.characters(exclude_categories=["Cs"]), max_size=4)

SCRIPTS = soup(
    *(" ", " ", " ", " ", "\n", ";", "&&", "|", "&", "(", ")", "{ ", "}", "'", '"', "`", "\\", "\\\n", "#", "!", "="),
    *("$", "$(", "${", "$((", "$'", "$X", "*", "[", "]", "{a,b}", "<", ">", ">&-", "<(", "<<<", "<<E\n", "\nE\n", "\0"),
    *("git ", "push", "rm -rf ", "sh ", "-c ", "eval ", "env ", "-S", "xargs ", "-I", "t", "find -exec ", "alias "),
    *("if ", "then ", "fi", "time ", "export ", "cd ", "../", "/", "-", "python ", "-m ", "uv run "),
    most=14,
)
QUOTING = st.lists(
    st.sampled_from(
        [
            *("'", '"', "$'", '$"', "\\", "\\\\", "`", "#", " ", "\n", "a", "$", "${a:-", "${a#", "}", "$(", ")"),
            *("; [ a", " ]", " == ", " =~ ", "; export "),
        ]
    ),
    max_size=5,
).map("".join)
POLICY = Policy(
    rules='prefix_rule(["rm", "-rf"], "forbidden")\nprefix_rule(["marked"], "prompt")\nprefix_rule(["git", "log"])'
)


def compiled(text):
    """Compile in this process, since starting one for each example would leave time for few. No example loops."""

    def run(_command, input, **_):
        return mock.Mock(returncode=0, stdout=starlark_file.evaluate_json(input.decode()))

    with mock.patch.object(rules.subprocess, "run", run):
        return rules.compile_rules.__wrapped__(text)


@examples(300)
@given(FILES | spliced(FILES, SYNTAX))
@example("prefix_rule({(1,): 2})")
@example('_keep("", "prefix_rule", line="x")')
@example("_keep(1, 2)")
@example("{(1,): 2}")
@example("a = []\na.append(a)\nprefix_rule(a)")
def test_any_rules_file_compiles_or_is_refused_with_one_of_its_lines(text):
    try:
        compiled(text)
    except rules.BadRules as error:
        assert error.cause
        assert 1 <= error.line <= text.count("\n") + 1


@examples(50)
@given(st.lists(st.tuples(st.lists(st.lists(WORDS, min_size=1), min_size=1), st.sampled_from(rules.Decision))))
def test_rules_come_out_as_they_were_written(written):
    text = "\n".join(f"prefix_rule(*{json.dumps(each, ensure_ascii=False)})" for each in written)
    found = compiled(text).prefixes
    assert [(rule.pattern, rule.decision) for rule in found] == written
    assert [rule.line for rule in found] == list(range(1, len(written) + 1))


@examples(400)
@given(SCRIPTS)
@example("$'\\'")
@example("\\$((<")
def test_any_script_is_judged_and_one_that_cannot_be_read_is_never_allowed(script):
    verdict = try_command(POLICY, script).verdict
    assert read_script(script).is_readable or verdict != "allow"
    longer = f"rm -rf x\n{script}"
    after_forbidden = try_command(POLICY, longer).verdict
    assert after_forbidden == "deny" or (after_forbidden == "ask" and not read_script(longer).is_readable)
    risks_of(Action(kind="command", command=script), {})
    runs_bare_interpreter(script)
    prefixes_of(script)
    assert not any(path.startswith("/") or "\0" in path for path in named_paths(script, "/workspace"))


@examples(150, cost=10)
@given(QUOTING, st.sampled_from(["; ", "\n", " | ", " || ", " && "]), QUOTING)
@example("$'\\\\'", "; ", "#'")
@example("", "; ", "`` a")
@example("a =~ ", "; ", "}")
@example("; [ ! a", " || ", "]")
@example("; [ ", "\n", "]")
@example("; export $", "\n", "a")
def test_no_quoting_hides_a_command_that_bash_runs(before, joint, after):
    script = f": {before}{joint}marked {after}"
    # With no PATH and no redirection among the pieces, bash can do nothing but call this function.
    bash = ["/bin/bash", "--norc", "-c", f"marked() {{ echo ran >&2; }}\n{script}"]
    stderr = subprocess.run(bash, env={"PATH": "/nonexistent"}, capture_output=True, stdin=subprocess.DEVNULL).stderr
    assert b"ran" not in stderr.splitlines() or try_command(POLICY, script).verdict != "allow"


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("$(", ")"), ("( ", " )"), ('"${a:-', '}"'), ("a=", ""), ("a <<E >f ", ""), ("env ", ""), ("a && ", "")],
)
def test_a_script_nested_past_pythons_stack_is_judged(opening, closing):
    assert try_command(POLICY, f"{opening * 1100}a{closing * 1100}\nrm -rf x").verdict != "allow"


@examples(150)
@given(st.lists(WORDS | SCRIPTS, max_size=3))
def test_quoted_words_are_read_back_as_they_are(arguments):
    argv = ["program", *arguments]
    script = read_script(shlex.join(argv))
    if script.is_plain:
        readings = [[word.text for word in command] for command in script.written]
        assert readings[0] == argv
        assert len(readings) == 1 or "\\\n" in shlex.join(argv)
    else:
        assert not "".join(arguments).isalnum()
