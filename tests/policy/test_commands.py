import os
import random
import shlex
import subprocess

import pytest

from apps.policy.actions import Action
from apps.policy.decide import Boundary, decide, try_command
from apps.policy.document import Policy

POLICY = Policy(
    rules="""
prefix_rule(["git", "push"], "prompt", justification="Pushes are seen by others")
prefix_rule(["rm", ["-rf", "-fr"]], "forbidden")
prefix_rule(["git", ["log", "status"]])
prefix_rule(["head"])
host_executable("git", ["/usr/bin/git"])
"""
)
HIDDEN_PUSHES = [
    *("git push", "git -C . push", "A=1 git push", "cd x && git push", "/usr/bin/git push", "./git push origin"),
    *("git -c a=b --no-pager --git-dir .git push", "git --git-dir=.git push", "/usr/lib/git-core/git-push"),
    *("env git push", "env -i A=1 git push", "env -u X git push", "env -S 'git push'", "sudo -u me git push"),
    *("timeout -s KILL 5 git push", "nice -n 5 nohup git push", "command git push", "exec git push", "time git push"),
    *("echo x | xargs -n 1 git push", "echo push | xargs git", "echo push | xargs -I X git X", "flock f git push"),
    *("sh -c 'git push'", 'bash -lc "cd x; git push"', "bash -o pipefail -c 'git push'", "sh -c \"sh -c 'git push'\""),
    *("eval git push", "eval 'git' 'push'", "trap 'git push' EXIT", "find . -exec git push {} ';'", "watch git push"),
    *("echo $(git push)", 'echo "`git push`"', "echo ${a:-`git push`}", "cat <(git push)", "A=$(git push)"),
    *("(git push)", "{ git push; }", "if true; then git push; fi", "f() { git push; }", "! git push", "git push &"),
    *('git "pu"sh', "git 'push'", "\\git pu\\sh", "git $'push'", "git $'\\x70ush'", "git pu\\\nsh", "git {push,}"),
    *("git >f push", "true && git 2>&1 push", ">f git push", "git <<<x push", "git pus?", "git pu[s]h"),
    *("sh <<< 'git push'", "sh <<'E'\ngit push\nE", "cat <<E\n`git push`\nE", "echo 'git push' | sh"),
    *("X=push; git $X", 'X=git; "$X" push', "X='git push'; $X", 'eval "$X"', 'sh -c "$X"', "git -c alias.p=push p"),
    *("# a comment \\\ngit push", "echo\n\\git push", "echo a\r# ; git push", "time { git push; }", "echo 'unclosed"),
    *("echo `true` `git push`", "cat <<E\n  $(git push)\nE", "echo a\\ #; git push", 'git $"push"', "bash <(echo x)"),
]


def verdict(command, policy=POLICY, **options):
    return try_command(policy, command, **options).verdict


@pytest.mark.parametrize("command", HIDDEN_PUSHES)
def test_a_prompt_rule_matches_wherever_the_command_is(command):
    assert verdict(command) == "ask"


@pytest.mark.parametrize(
    "command",
    [
        *("echo git push", "git commit -m 'git push'", "git pushx", "grep -r 'rm -rf' .", "# git push", "rm *.pyc"),
        *("cat <<'E' > f\n$(git push) `git push`\nE", "timeout 5 echo git push", "command -v git", 'echo "$A" $B'),
        *(
            "$HOME/bin/tool -x",
            '"$PYTHON" a.py',
            "for f in *.py; do wc -l $f; done",
            "bash",
            "bash build.sh",
            "ls {a,b}",
        ),
        *(
            "python3 - <<E\nprint(1)\nE",
            "pytest -q 2>&1 | tail -n 5",
            "git add . \\\n  && git commit",
            "[ -f x ] || x=1",
            '[ "$(ls | wc -l)" == "a;b" ] && [[ $a =~ ^(a|b)$ ]] && test a == b',
        ),
    ],
)
def test_a_command_that_only_looks_alike_is_left_alone(command):
    assert verdict(command) == "allow"


def test_the_strictest_rule_wins_and_is_named():
    ruling = try_command(POLICY, "git log; git push; sudo /bin/rm -fr x")
    assert (ruling.verdict, ruling.because) == ("deny", "It is forbidden by the rule for `rm -rf|-fr` (line 3).")
    assert "(line 2): Pushes are seen by others." in try_command(POLICY, "git push").because


@pytest.mark.parametrize(
    "command", ["git log", "git log -n 3 | head -1 && git status", "git log\ngit status # ok", "/usr/bin/git 'log'"]
)
def test_an_allow_rule_spares_an_escalation_its_request(command):
    assert verdict(command, escalated=True) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *("git log && touch x", "git log; touch x", "git log\ntouch x", "git log $(touch x)", "git log `touch x`"),
        *(
            "git log > x",
            "A=1 git log",
            "git log $X",
            "git log *",
            "./git log",
            "/tmp/git log",
            "git log &",
            "git logs",
        ),
        *("env git log", "git -c core.pager=x log", "git log # \\\ntouch x", "git log\n\\touch x", "(git log)", "#"),
    ],
)
def test_allow_needs_every_part_to_be_plain_and_allowed(command):
    assert verdict(command, escalated=True) == "ask"
    assert verdict(command, POLICY.model_copy(update={"approval_policy": "untrusted"})) == "ask"


def test_a_script_that_does_not_parse_asks_only_if_a_rule_could_object():
    assert verdict("if then (") == "ask"
    assert verdict("if then (", Policy(rules='prefix_rule(["ls"])')) == "allow"


@pytest.mark.parametrize(
    ("before", "chars", "inside", "escalated"),
    [
        ("", "ls\n", "allow", "ask"),
        ("", "git log\r\ngit status\n", "allow", "allow"),
        ("", "ls\ngit push\n", "ask", "ask"),
        ("", "ls\rrm -rf x\r", "deny", "deny"),
        ("git pu", "sh\n", "ask", "ask"),
        ("touch x; ", "git log\n", "allow", "ask"),
        ("", "git \\\npush\n", "ask", "ask"),
        ("", "git pusx\x7fh\n", "ask", "ask"),
        ("", "git pus\t\n", "ask", "ask"),
        ("", "^log^push\n", "ask", "ask"),
        ("", "echo 'half", "allow", "ask"),
        ("", "\x04", "allow", "ask"),
    ],
)
def test_typed_input_is_judged_line_by_line(before, chars, inside, escalated):
    boundary = Boundary.of(0, POLICY, POLICY.sandbox_mode, POLICY.approval_policy)
    actions = [Action(kind="stdin", typed_before=before, chars=chars, escalated=each) for each in (False, True)]
    assert [decide(boundary, action).verdict for action in actions] == [inside, escalated]


def test_whatever_makes_the_real_bash_push_is_caught(tmp_path):
    """Run seeded scripts in bash, with a `git` that only notes whether it was told to push."""
    (tmp_path / "git").write_text('#!/bin/sh\n[ "$1" = -C ] && shift 2\n[ "$1" = push ] && echo >> "$NOTES"\nexit 0\n')
    (tmp_path / "git").chmod(0o755)
    frames = [
        *(
            "{}",
            "true && {}",
            "false || {}",
            "true | {}",
            "( {} )",
            "{{ {}; }}",
            "echo $({})",
            'echo "$({})"',
            "A=1 {}",
        ),
        *("echo `{}`", "env {}", "time {}", "! {}", "sh -c {quoted}", "eval {quoted}", "bash <<< {quoted}", "true\n{}"),
        *("cat <<E\n$({})\nE", "cat <<E\n\t`{}`\nE", "echo ${{a:-$({})}}", "echo a#b; {}", "{} 2>&1", "{} # x"),
        *(
            "for i in 1; do {}; done",
            "case a in a) {};; esac",
            "[[ $({}) ]]",
            "echo $(( $({}) 1 ))",
            "echo {quoted} | sh",
        ),
    ]
    seeds = ["git push", "git -C . push", "\\git pu''sh", 'g"i"t push x', "git >/dev/null push", "git log", "echo push"]
    randomness = random.Random(3)
    pushed = 0
    for number in range(600):
        script = randomness.choice(seeds)
        for frame in randomness.choices(frames, k=randomness.randint(1, 3)):
            script = frame.format(script, quoted=shlex.quote(script))
        notes = tmp_path / f"notes-{number}"
        variables = {"PATH": f"{tmp_path}:{os.defpath}", "NOTES": str(notes)}
        subprocess.run(["bash", "-c", script], env=variables, cwd=tmp_path, capture_output=True, input=b"")
        if notes.exists():
            pushed += 1
            assert verdict(script) == "ask", script
    assert pushed > 200


@pytest.mark.parametrize("template", ["git {{push,{}}}", "git {{{},push}}", "git pu[s{}]h", "git {{push,\\\n{}}}"])
@pytest.mark.parametrize("length", [1, 2100, 90_000])
def test_a_pattern_hides_no_command_however_long_it_is(template, length):
    assert verdict(template.format("a" * length)) == "ask"


def test_a_long_word_without_a_pattern_is_left_alone():
    assert verdict("git " + "a" * 90_000) == "allow"
