"""Which files are found behind a command. The search reads real folders, and needs no server."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from apps.policy.actions import Action, ActionKind, Pin
from apps.worker.calls.variables import BASE_VARIABLES
from apps.worker.review.pinning.files import SandboxFiles
from apps.worker.review.pinning.git_config import settings_in
from apps.worker.review.pinning.pins import pins_of
from sandgate_sandbox.local_tree import LocalTree
from tests.support.upstream import write_files

SCRIPT = "#!/bin/sh\n"
HUSKY = """#!/usr/bin/env sh
n=$(basename "$0")
s=$(dirname "$(dirname "$0")")/$n
[ ! -f "$s" ] && exit 0
init="${XDG_CONFIG_HOME:-$HOME/.config}/husky/init.sh"
[ -f "$init" ] && . "$init"
export PATH="node_modules/.bin:$PATH"
sh -e "$s" "$@"
"""


def package_json(**scripts):
    return json.dumps({"scripts": scripts})


def git_config(text):
    return {".git/config": text}


@pytest.fixture
def find_pins(tmp_path):
    def pins(command, files, escalated=False):
        """A name that starts with `~/` is in the home folder, and a text that starts with `->` makes a link."""
        workspace = tmp_path / "workspace"
        home = tmp_path / "home"
        workspace.mkdir()
        home.mkdir()
        for name, text in files.items():
            path = home / name[2:] if name.startswith("~/") else workspace / name.lstrip("-")
            path.parent.mkdir(parents=True, exist_ok=True)
            if text.startswith("->"):
                path.symlink_to(text[2:])
            else:
                path.write_text(text)
                path.chmod(0o755 if text.startswith("#!") else 0o644)
        areas = {"/workspace": LocalTree(workspace), "/home/agent": LocalTree(home)}
        action = Action(kind=ActionKind.COMMAND, command=command, escalated=escalated)
        return pins_of(action, SandboxFiles(areas, 2**26), BASE_VARIABLES)[0]

    return pins


# Every file must be pinned, except those whose names here start with `-`, which must not be.
COMMANDS_AND_FILES = [
    ("make", {"GNUmakefile": "", "makefile": "", "Makefile": "", "-sub/Makefile": ""}),
    ("make -C a -C b", {"a/b/Makefile": "x:\n\t./go", "a/b/go": "", "-Makefile": ""}),
    ("make --directory=a -sf rules", {"a/rules": "x: ; python3 -u t.py", "a/t.py": "", "-a/Makefile": ""}),
    ("make -sCfoo -j$(nproc) -I -fx", {"foo/Makefile": ""}),
    ("make --dir a --no-print-directory -fCustom", {"a/Custom": ""}),
    ("make", {"Makefile": "TOP := $(shell pwd)\ninclude $(TOP)/a", "a": ""}),
    ("make", {"Makefile": "Q = $(if $(V),,@)\nx:\n\t$(Q)sh $(or $(S),a)", "a": ""}),
    ("cd a && env X=1 timeout 5 make", {"a/Makefile": ""}),
    ("make", {"Makefile": "D := mk\ninclude $(D)/*.mk", "mk/a.mk": "-include b", "b": "x:\n\tsh c", "c": ""}),
    ("make -I inc", {"Makefile": "include $(wildcard x.mk)", "inc/x.mk": ""}),
    ("make", {"Makefile": "T = a\nT += b\nx:\n\t@for t in $(T); do \\\n\t sh $$t; done", "a": "", "b": ""}),
    ("make", {"Makefile": "V != ./a\nW = $(shell sh b)\nx:\n\techo $(W)", "a": "", "b": ""}),
    ("make", {"Makefile": "x:\n\t$(MAKE) -C a\n\tcd b && $(MAKE)", "a/Makefile": "", "b/Makefile": ""}),
    ("make", {"Makefile": "PY ?= python3\n%.out: %.py\n\t$(PY) $< > $@", "gen.py": "", "-gen.out": ""}),
    ("make", {"Makefile": "define go\n\tsh $(1)\nendef\nx:\n\t$(call go,a)", "a": ""}),
    ("make", {"Makefile": "SHELL := ./myshell\nx:\n\ttrue", "myshell": ""}),
    ("make S=a", {"Makefile": "x:\n\tsh tools/$(S)", "tools/a": ""}),
    ("make", {"Makefile": "O = $(S:.c=.o)\napp: $(O)\n\t$(CC) -o app main.c\n\t$(RM) app", "-main.c": "", "-app": ""}),
    ("make", {"Makefile": "x:\n\truff check app.py\n\tuv run tools/go", "-app.py": "", "tools/go": SCRIPT}),
    ("make", {"Makefile": "->real", "-real": "x:\n\tsh a", "a": ""}),
    ("cd a && just t", {"Justfile": 'd := "s"\nt:\n  @sh {{ d / "x" }}\n', "s/x": "", "-a/keep": ""}),
    ("just", {"justfile": "import 'a.just'\nmod b", "a.just": "v := `./c`", "b/mod.just": "", "c": ""}),
    ("just -f j", {"j": "set dotenv-load\nt:\n  #!/bin/bash\n  cd s\n  ./x\n", "s/x": "", ".env": ""}),
    (
        "npm test",
        {"package.json": package_json(pretest="sh a", test="node b", start="node c"), "a": "", "b": "", "-c": ""},
    ),
    ("npm run a", {"package.json": package_json(a="npm run b", b="jest"), "node_modules/.bin/jest": "->../jest/cli"}),
    ("npm --prefix w ci", {"w/package.json": package_json(postinstall="./a"), "w/a": "", ".npmrc": "", "~/.npmrc": ""}),
    (
        "npm t -ws",
        {"package.json": '{"workspaces": ["p/*"]}', "p/a/package.json": package_json(test="./t"), "p/a/t": ""},
    ),
    ("pnpm -r test", {"package.json": "{}", "pnpm-workspace.yaml": "packages:\n - 'p/*'", "p/a/package.json": "{}"}),
    (
        "yarn build",
        {"package.json": package_json(build="make"), "Makefile": "", ".yarnrc.yml": "yarnPath: y.js", "y.js": ""},
    ),
    ("npx tsc", {"node_modules/.bin/tsc": SCRIPT}),
    ("git commit", {".git/hooks/pre-commit": SCRIPT, "-.git/hooks/pre-push.sample": SCRIPT, "-.git/HEAD": ""}),
    ("git -C a/b status", {"a/.git/config": "[core]hooksPath = h", "a/h/post-index-change": "", "-a/b/x": ""}),
    ("git log", git_config('[includeIf "onbranch:x"]\npath = ../a') | {"a": "[include]\npath=~/b", "~/b": ""}),
    ("git st", git_config('[alias]\nst = go\ngo = "!sh a" # x\nother = !sh b') | {"a": "", "-b": ""}),
    ("git add .", git_config('[filter "x"]\nclean = ./a %f\n[core]\nfsmonitor = b/c') | {"a": "", "b/c": ""}),
    ("git -c core.hooksPath=h commit", git_config("") | {"h/commit-msg": ""}),
    ("GIT_DIR=g git status", {"g/config": ""}),
    ("git status", {".git": "gitdir: w", "w/commondir": "../c", "c/config": "", "c/hooks/pre-commit": ""}),
    ("cd b && git log", {"-b/HEAD": "", "-b/refs/x": "", "b/config": ""}),
    ("git status", git_config("") | {"a/b/c/d/.git/config": "[core]\nfsmonitor = ./x", "a/b/c/d/x": ""}),
    ("git push", git_config('[remote "o"]\nurl = ./r') | {"-r/HEAD": "", "-r/refs/x": "", "r/hooks/update": ""}),
    ("git status", {"~/.gitconfig": "", "~/.config/git/config": "", "~/.local/bin/git": SCRIPT}),
    ("git rebase -x 'make t' main", {"Makefile": ""}),
    (
        "git commit",
        git_config("[core]\nhooksPath = .husky/_")
        | {".husky/_/pre-commit": SCRIPT + '. "$(dirname "$0")/h"', ".husky/_/h": HUSKY}
        | {".husky/pre-commit": "lint-staged", "node_modules/.bin/lint-staged": "", ".lintstagedrc": ""},
    ),
    (
        "git commit",
        {".git/hooks/pre-commit": SCRIPT + 'PY=/usr/bin/python3\nexec "$PY" -mpre_commit "$@"'}
        | {".pre-commit-config.yaml": "- id: x\n  entry: python3 check.py", "check.py": ""},
    ),
    (
        "git commit",
        {".git/hooks/pre-commit": SCRIPT + 'for h in "$0".d/*; do "$h"; done', ".git/hooks/pre-commit.d/a": ""},
    ),
    ("git commit", {".git/hooks/pre-commit": SCRIPT + 'cd "$(git rev-parse --show-toplevel)/a"\n./b', "a/b": ""}),
    ("./a", {"a": SCRIPT + 'D="$(cd "$(dirname "$0")" && pwd)"\n. "$D/b"\nsh $C', "b": "C=c", "c": "sh a"}),
    ("bash -c 'sh < a'", {"a": "make", "Makefile": ""}),
    ("git add a.sh", {"a.sh": "sh b", "-b": ""}),
]
CASE_IDS = [f"{number} {command}" for number, (command, _) in enumerate(COMMANDS_AND_FILES)]


@pytest.mark.parametrize(("command", "files"), COMMANDS_AND_FILES, ids=CASE_IDS)
def test_it_pins_what_would_run_and_no_more(find_pins, command, files):
    files = files | {"-node_modules/jest/cli": ""}
    expected = {name.replace("~/", "/home/agent/") for name in files if not name.startswith("-")}
    assert {pin.gap or pin.path for pin in find_pins(command, files)} == expected


@pytest.mark.parametrize(
    ("command", "files", "words"),
    [
        ("sh $(cat which)", {}, "file whose name"),
        ('cd "$(cat where)" && make', {}, "folder whose name"),
        ("cat a | sh", {}, "fully parsed"),
        ("make", {"Makefile": "include $(shell cat which)"}, "file whose name"),
        ("make", {"Makefile": "#" * 300_000}, "too large"),
        ("make", {"Makefile": "->/tmp/rules"}, "/tmp"),
        ("make", {"Makefile": "A = $(A)$(A)\nx:\n\t$(A)"}, "more scripts"),
        ("make", {"Makefile": "A0 := x\n" + "".join(f"A{n + 1} := {f'$(A{n})' * 900}\n" for n in range(9))}, "more"),
        ("cat rules | make -f -", {}, "file whose name"),
        ("./a", {"a": "read x; sh $x"}, "file whose name"),
        ("./a", {"a": "for x in s/*; do sh $x; done"} | {f"s/{n}": "" for n in range(400)}, "more scripts"),
        ("npm test", {"package.json": "{"}, "fully parsed"),
        ("git status", git_config("[core]\nhooksPath = /tmp/hooks"), "/tmp"),
        ("git status", git_config("[core"), "fully parsed"),
        ("git status", {f"{name}/.git/HEAD": "" for name in (".", *range(101))}, "over 100 repositories"),
    ],
)
def test_it_says_what_it_cannot_pin(find_pins, command, files, words):
    assert words in " ".join(pin.gap for pin in find_pins(command, files))


def test_an_escalated_command_has_a_tmp_of_its_own(find_pins):
    assert find_pins("echo true > /tmp/a; sh /tmp/a", {}, escalated=True) == []


def test_gits_sample_hooks_for_commits_leave_no_gap(find_pins):
    samples = Path(shutil.which("git")).parent.parent.glob("share/git-core/templates/hooks/*commit*.sample")
    hooks = {f".git/hooks/{each.stem}": each.read_text() for each in samples}
    assert hooks
    assert {pin.gap or pin.path for pin in find_pins("git commit", hooks)} == set(hooks)


def test_a_config_is_read_as_git_reads_it(tmp_path):
    text = '; x\n[Core] hooksPath = "a b" c # d\n[a "B\\"c"]\n\tx = 1\\\n2\r\nflag\n[old.Style]\ny = "#;\\t"\n'
    command = ["git", "config", "--file", write_files(tmp_path, {"config": text}) / "config", "--list", "--null"]
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\0")[:-1]
    assert [value for _, value in settings_in(text)] == [each.partition("\n")[2] for each in listed]


def test_a_pin_that_was_stored_without_the_newer_fields_keeps_its_digest():
    stored = {"path": "a", "fingerprint": "sha256:0", "size": 1, "target": ""}
    assert Pin(**stored).model_dump() == stored


def test_a_folder_that_can_be_entered_but_not_listed_is_a_gap(tmp_path):
    (tmp_path / "locked").mkdir(0o111)
    action = Action(kind=ActionKind.COMMAND, command="make -C locked")
    pins, _ = pins_of(action, SandboxFiles({"/workspace": LocalTree(tmp_path)}, 2**26), BASE_VARIABLES)
    (tmp_path / "locked").chmod(0o700)
    assert [pin.gap for pin in pins] == ["It uses a folder that can't be listed."]


def test_a_file_of_very_many_lines_is_pinned_without_its_text(tmp_path):
    write_files(tmp_path, {"many": "y\n" * 50_000, "few": "y\n"})
    action = Action(kind=ActionKind.COMMAND, command="wc many few")
    pins, texts = pins_of(action, SandboxFiles({"/workspace": LocalTree(tmp_path)}, 2**26), BASE_VARIABLES)
    assert [pin.path for pin in pins] == ["few", "many"]
    assert list(texts) == ["few"]
