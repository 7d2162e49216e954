"""An `allow` rule covers the usual spellings of its command, and none that runs anything else."""

import random
import subprocess

import pytest

from apps.policy.decide import try_command
from apps.policy.document import Policy

POLICY = Policy(rules='prefix_rule(["git", ["add", "commit", "log"]])\nprefix_rule(["sh", "known.sh"])')
MESSAGE = 'fix(core): don\'t run `other` or $(other)\n\nIt says "no" to $HOME; other'
COVERED = [
    "cd app && git add -A && git commit -m 'Fix it'",
    "git -C app commit -m x",
    "git --no-pager -C app log",
    "git -c user.name=Agent -c user.email=agent@example.com commit -m x",
    "git commit -m x 2>&1",
    "git add . >/dev/null 2>&1 && git commit -m x 2> /dev/null </dev/null",
    "git commit -m 'see 2>&1' &>/dev/null",
    f"git commit -m \"$(cat <<'EOF'\n{MESSAGE}\nEOF\n)\"",
    f"cd app && git add . && git commit --message=\"$(cat <<'EOF'\n{MESSAGE}\nEOF\n  )\" 2>&1 && git log",
    f"git commit -F - <<'EOF'\n{MESSAGE}\n1) first\nEOF",
    f'git commit -F - <<"END" && git log -1\n{MESSAGE}\nEND\ngit log\n',
]
NOT_COVERED = [
    "cd app",
    "cd app && other",
    "cd $(other) && git log",
    "cd app {PATH}>/dev/null && git log",
    "git -C app push",
    "git -C log push",
    "git -c core.pager=other log",
    "git -c user.name=x -c core.hooksPath=x commit",
    "git --exec-path=. log",
    "git log 2>file",
    "git log >&file",
    "git log >/dev/null/../../file",
    "git log >/dev/nullx",
    "git >/dev/null push",
    "git log 2>&1 | other",
    "git log 2>&1; other",
    'git commit -m "$(cat <<EOF\n$(other)\nEOF\n)"',
    "git commit -m \"$(cat <<'EOF'\nx\nEOF\nother\n)\"",
    "git commit -m \"$(cat <<'EOF' | other\nx\nEOF\n)\"",
    "git commit -m \"$(cat <<'EOF'\nx\nEOF\n)$(other)\"",
    'git commit -m "$(cat <<\'EOF\'\nEOF)"; other; : "\nEOF\n)"',
    'git commit -m "$(cat <<\'EOF\'\n)"; other; : "\nEOF\n)"',
    "git \"$(cat <<'EOF'\npush\nEOF\n)\"",
    "git log # \"$(cat <<'EOF'\nother\nEOF\n)\"",
    "git log # <<'EOF'\nother\nEOF",
    "git log \" <<'EOF'\n$(other)\nEOF\n\"",
    "git commit -F - <<EOF\n$(other)\nEOF",
    "git commit -F - <<'EOF'\nx\nEOF\nother",
    "git commit -F - <<'EOF' && other\nx\nEOF",
    "git commit -F - <<'EOF' \\\n&& other\nEOF",
    'git commit -F - <<\'EOF\' "\n$(other)"\nEOF\n"',
    "git commit -F - <<'E'OF\nEOF\nother\nE",
    "git commit -F - <<'E'x\nE\ngit log '\nEx\nother\n'",
    "git log <<<'EOF'\nother\nEOF",
    "sh known.sh <<'EOF'\nother\nEOF",
]
PIECES = [
    *("git log ", "git commit -m ", "cd . ", "other", "\nother\n", "$(other)", "-C . ", "2>&1", " >/dev/null "),
    *("\"$(cat <<'EOF'\n", " <<'EOF'\n", " <<'EOF'", "\nEOF\n", '\nEOF\n)"', "EOF", ')"', "\n", " ", ";", " && "),
    *("'", '"', "\\", " #", "`", "(", ")", "<", "x"),
]


def is_allowed(script):
    return try_command(POLICY, script, escalated=True).verdict == "allow"


def run_in_bash(script, folder):
    """Return the names of the programs that bash ran."""
    programs = 'git() { echo git >> "$RAN"; }; command_not_found_handle() { echo "$1" >> "$RAN"; }\n'
    record = folder / "ran"
    record.write_text("")
    (folder / "app").mkdir(exist_ok=True)
    options = {"cwd": folder, "stdin": subprocess.DEVNULL, "capture_output": True}
    subprocess.run(["bash", "-c", programs + script], env={"RAN": str(record), "PATH": "/usr/bin:/bin"}, **options)
    return set(record.read_text().split())


@pytest.mark.parametrize("script", COVERED)
def test_a_usual_spelling_is_covered_and_bash_runs_only_git(script, tmp_path):
    assert is_allowed(script)
    assert run_in_bash(script, tmp_path) == {"git"}


@pytest.mark.parametrize("script", NOT_COVERED)
def test_a_spelling_that_could_do_more_still_asks(script):
    assert not is_allowed(script)


def test_a_stricter_rule_still_wins():
    policy = Policy(rules=POLICY.rules + '\nprefix_rule(["git", "commit"], "forbidden")')
    assert {try_command(policy, each).verdict for each in COVERED if "commit" in each} == {"deny"}


def test_bash_runs_nothing_else_in_any_altered_spelling_that_is_allowed(tmp_path):
    assert run_in_bash("git log $(other)", tmp_path) == {"git", "other"}
    chance = random.Random(1)
    allowed = set()
    for _ in range(1500):
        script = chance.choice(COVERED)
        for piece in chance.choices(PIECES, k=chance.randint(1, 3)):
            position = chance.randrange(len(script) + 1)
            script = script[:position] + piece + script[position:]
        if is_allowed(script):
            allowed.add(script)
    assert len(allowed) > 100
    assert [script for script in allowed if run_in_bash(script, tmp_path) - {"git"}] == []
