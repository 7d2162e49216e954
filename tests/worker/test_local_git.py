"""Everyday git in a sandbox: it works where `.git` is writable, and elsewhere the model is told why it doesn't."""

import json

import pytest

from tests.backends.test_executor import self_hosted
from tests.environments.test_workspaces import entry, root  # noqa: F401
from tests.support.examples import NODE_MODULES
from tests.support.executor import Executor
from tests.support.installation import eventually
from tests.support.model_server import escalate, freeform, run, say
from tests.support.upstream import write_files

REPOSITORY = "git init -q -b main && echo 1 > a && git add . && git commit -qm First"
REMOTE = "git init -q --bare remote && echo /remote >> .git/info/exclude && git remote add origin file://$PWD/remote"
PROTECTED = "Hint: .git is read-only for this command."
NO_HOME = "an escalated command doesn't have your home folder"
LONG = {"yield_time_ms": 120_000}


def results_of(cast, model, *commands, **options):
    script = model.script(*(run(command, **LONG) for command in commands), say("Done."))
    handle = cast.owner.finish(model=script, **options)
    assert handle.approvals == []
    return script.results


def project_with_husky():
    husky = {f"husky/{path.name}": path.read_bytes() for path in (NODE_MODULES / "husky").iterdir()}
    package = {"name": "app", "scripts": {"prepare": "husky"}, "devDependencies": {"husky": "file:husky"}}
    files = {**husky, "package.json": json.dumps(package), ".husky/pre-commit": "echo the hook ran"}
    return {"files": files, "setup": ["npm install --offline --package-lock-only --ignore-scripts", REPOSITORY]}


def test_a_push_sets_its_upstream(cast, model):
    cast.as_new_project()
    pushed, upstream = results_of(
        cast, model, "git push -u origin main", "git rev-parse --abbrev-ref @{u}", setup=[REPOSITORY, REMOTE]
    )
    assert "error:" not in pushed
    assert "Hint" not in pushed
    assert upstream.endswith("origin/main\n")


@pytest.mark.slow
def test_husky_installs_its_hooks(cast, model):
    cast.as_new_project()
    _, committed = results_of(cast, model, "npm ci --offline", "git commit --allow-empty -m x", **project_with_husky())
    assert "the hook ran" in committed


@pytest.mark.slow
def test_husky_gets_a_hint_where_git_is_protected(cast, model):
    [installed] = results_of(cast, model, "npm ci --offline", **project_with_husky())
    assert "exited with code 0" in installed
    assert PROTECTED in installed


def test_a_stash_takes_new_files_and_leaves_the_sandboxs_own_paths(cast, model, root):  # noqa: F811
    cast.as_new_project()
    data = entry(write_files(root / "data", {"rows": ""}), "read-only", path="my [data]")
    setup = ["git init -q && echo 1 > a && git add a && git commit -qm First", "mkdir .agents && touch .agents/skill"]
    stashed, left, added = results_of(
        cast,
        model,
        "echo 2 > a; touch new outputs/report; git stash -u",
        "cat a; ls -A . outputs",
        "git stash pop -q && git add -A && git diff --cached --name-only",
        setup=setup,
        workspace=[data],
    )
    assert "exited with code 0" in stashed
    assert "Hint" not in stashed
    assert left.endswith("\n1\n.:\n.agents\n.git\na\nmy [data]\noutputs\n\noutputs:\nreport\n")
    assert added.endswith("Output:\na\nnew\n")


def test_a_repository_that_tracks_outputs_keeps_seeing_it(cast, model):
    cast.as_new_project()
    command = "touch outputs/new; git status --short"
    [status] = results_of(cast, model, command, files={"outputs/old": ""}, setup=[REPOSITORY])
    assert "?? outputs/new" in status


def test_where_git_is_protected_only_a_write_gets_the_hint(cast, model):
    writes = ["git push -u origin main", "touch new; git stash -u; true", "git -C . commit -am x 2>/dev/null"]
    others = ["git status", "git stash list", "git log nothing", "false"]
    results = results_of(cast, model, *writes, *others, setup=[REPOSITORY, REMOTE])
    assert [PROTECTED in result for result in results] == [True] * len(writes) + [False] * len(others)


def test_a_read_only_run_gets_the_hint_too(cast, model):
    cast.as_new_project(sandbox_mode="read-only")
    [stashed] = results_of(cast, model, "git stash -u", setup=[REPOSITORY])
    assert "Hint: the workspace is read-only" in stashed


def with_a_hook_from_pip(cast, upstream, model, *steps):
    hook = "printf '#!/bin/sh\\ngreet' > .git/hooks/pre-commit && chmod +x .git/hooks/pre-commit"
    script = model.script(run("pip install -q greeter", **LONG), *steps, say("Done."))
    return script, cast.owner.start(model=script, setup=[REPOSITORY, hook], network="enabled")


@pytest.mark.slow
def test_a_hook_finds_what_pip_installed(cast, upstream, model):
    cast.as_new_project(network=upstream.network("pypi.test"))
    script, handle = with_a_hook_from_pip(cast, upstream, model, run("git commit --allow-empty -m x"))
    assert handle.wait().exit_codes == [0, 0]
    assert "hello from pip" in script.results[1]


@pytest.mark.slow
def test_an_approved_commit_is_told_why_its_hook_does_not_and_the_advice_works(cast, upstream, model):
    cast.set_policy(network=upstream.network("pypi.test"), rehearsal=False)
    script, handle = with_a_hook_from_pip(
        cast,
        upstream,
        model,
        escalate("git commit --allow-empty -m x"),
        run("python3 -m venv .venv && .venv/bin/pip install -q greeter", **LONG),
        escalate("PATH=/workspace/.venv/bin:$PATH git commit --allow-empty -m x"),
    )
    for _ in range(2):
        cast.reviewer.decide(handle.pending())
    assert handle.wait().exit_codes == [0, 1, 0, 0]
    assert NO_HOME in script.results[1]
    assert "hello from pip" in script.results[3]


@pytest.mark.slow
def test_codex_commits_freely_and_gets_the_hint_once_git_is_protected(cast, model, server):
    cast.as_new_project()
    script = model.script(
        run("git commit --allow-empty -m Second"),
        freeform("apply_patch", "*** Begin Patch\n*** Add File: .git/info/attributes\n+* text\n*** End Patch"),
        say("Done."),
        run("sleep 1; git stash -u", **LONG),
        say("It failed."),
        name="gpt-5.5",
    )
    handle = cast.owner.finish(model=script, setup=[REPOSITORY], options={"harness": "codex"})
    assert handle.approvals == []
    assert "Second" in (server.workspace(handle.id) / ".git/logs/HEAD").read_text()
    assert (server.workspace(handle.id) / ".git/info/attributes").exists()
    cast.as_new_project(git_writes="ask")
    handle.send("Stash it.").wait()
    assert PROTECTED in script.results[-1]


@pytest.mark.slow
def test_codexs_sandbox_on_an_executor_lets_git_write_and_follows_no_link(cast, tmp_path):
    cast.use("executor-codex", "rehearsal")
    cast.as_new_project()
    lines = [
        "git init -q && git -c user.name=a -c user.email=a commit -q --allow-empty -m First",
        f"rm -rf .git; ln -s {tmp_path} .git",
        "touch .git/x",
    ]
    handle = self_hosted(cast, "\n".join(lines))
    with Executor(handle, "--sandbox", "codex"):
        eventually(lambda: len(handle.calls) == len(lines))
        assert handle.wait().exit_codes[0] == 0, "\n".join(handle.outputs)
    assert list(tmp_path.iterdir()) == []
