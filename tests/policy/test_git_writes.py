"""With `git_writes: "free"` git's own folder is writable, but only in a workspace that is the run's own."""

import subprocess

import pytest

from apps.policy.new_projects import ensure_project
from apps.policy.versions import current_policy
from tests.backends.test_executor import self_hosted
from tests.environments.test_workspaces import PERSON, entry, root  # noqa: F401
from tests.support.executor import Executor
from tests.support.installation import eventually, processes_with, scratch_folder
from tests.support.model_server import patch, run, say
from tests.support.upstream import write_files

REPOSITORY = "git init -q -b main && echo 1 > a && git add a && git commit -qm First"
SKILL = "mkdir .agents && touch .agents/README && git add .agents && git commit -qm Skill"
HOOK = ".git/hooks/pre-commit"
IDENTITY = {f"GIT_{who}_{part}": "test" for who in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def test_local_git_asks_nothing_and_the_other_paths_stay_protected(cast, server, model):
    cast.as_new_project()
    script = model.script(
        run("git switch -qc fix && echo 2 > a && touch b && git stash -qu && git stash pop -q"),
        run("git add a b && git commit -qm Second"),
        run("git -C lib commit -q --allow-empty -m Nested"),
        patch("*** Add File: .git/info/attributes\n+* text"),
        run("touch .agents/skill"),
        say("Done."),
    )
    handle = cast.owner.finish(model=script, setup=[REPOSITORY, "git init -q lib", SKILL])
    assert handle.exit_codes == [0, 0, 0, 0, 1]
    assert handle.approvals == []
    assert "commit: Second" in (server.workspace(handle.id) / ".git/logs/refs/heads/fix").read_text()
    assert "commit without an escalation" in script.requests[0]["instructions"]
    assert "<dt>Protected</dt><dd> .agents </dd>" in " ".join(handle.page.split())


def test_an_older_project_keeps_its_policy_and_a_put_takes_the_default(cast):
    assert ensure_project(cast.project.slug) == cast.project
    assert current_policy(cast.project.id)[0] == 0
    assert cast.owner.finish(f"touch {HOOK}", setup=[REPOSITORY]).exit_codes == [1]

    cast.as_new_project()
    cast.admin.put(f"/projects/{cast.project}/policy", rehearsal=False)
    _, policy = current_policy(cast.project.id)
    assert policy.git_writes == "ask"
    assert not policy.network.registries


@pytest.mark.parametrize(("named", "exit_codes"), [(".git", [1, 128]), (".git/hooks", [1, 0])])
def test_what_the_policy_names_stays_protected(cast, server, named, exit_codes):
    cast.as_new_project(protected_paths=[named])
    handle = cast.owner.finish(f"touch {HOOK}\ngit commit -q --allow-empty -m Second", setup=[REPOSITORY])
    assert handle.exit_codes == exit_codes
    assert not (server.workspace(handle.id) / HOOK).exists()


def test_a_read_only_run_writes_nothing(cast):
    cast.as_new_project(sandbox_mode="read-only")
    assert cast.owner.finish(f"touch {HOOK}", setup=[REPOSITORY]).exit_codes == [1]


def test_narrowing_it_again_ends_what_could_still_write(cast, server):
    cast.as_new_project()
    handle = cast.owner.finish("touch .git/early\nsetsid sleep 90741 &", setup=[REPOSITORY])
    assert processes_with("sleep 90741")
    cast.as_new_project(git_writes="ask")
    eventually(lambda: not processes_with("sleep 90741"))
    assert handle.send("touch .git/late").wait().exit_codes == [0, 0, 1]
    assert not (server.workspace(handle.id) / ".git/late").exists()


def test_a_direct_mount_keeps_every_repository_of_its_run_protected(cast, server, model, root):  # noqa: F811
    """An escalation can write to the real folder, so it must not meet a hook of the agent's in the workspace's own."""
    cast.as_new_project()
    source = write_files(root / "app", {".git/hooks/README": ""})
    script = model.script(run(f"touch app/{HOOK}"), run(f"touch {HOOK}"), run("touch app/code"), say("Done."))
    handle = cast.owner.finish(model=script, workspace=[entry(source, "direct")], setup=[REPOSITORY])
    assert handle.exit_codes == [1, 1, 0]
    assert not (source / HOOK).exists()
    assert not (server.workspace(handle.id) / HOOK).exists()
    assert "need an escalation" in script.requests[0]["instructions"]


def test_a_copy_of_a_folder_is_the_runs_own(cast, root):  # noqa: F811
    cast.as_new_project()
    source = write_files(root / "app", {"a": ""})
    subprocess.run(REPOSITORY, shell=True, cwd=source, check=True, env=IDENTITY)
    handle = cast.owner.finish("git branch mine", workspace=[entry(source, "clone")])
    assert handle.exit_codes == [0]
    assert not (source / ".git/refs/heads/mine").exists()


def test_an_executors_folder_stays_protected(cast):
    cast.as_new_project()
    project = write_files(scratch_folder() / "project", {".git/hooks/README": ""})
    subprocess.run(["chown", "-R", str(PERSON), project], check=True)
    handle = self_hosted(cast, f"touch {HOOK}\ntouch code")
    with Executor(handle, "--folder", project):
        eventually(lambda: len(handle.calls) == 2)
        assert handle.wait().exit_codes == [1, 0]
    assert not (project / HOOK).exists()


def test_an_executor_without_a_folder_is_the_runs_own(cast):
    cast.as_new_project(rehearsal=False)
    handle = self_hosted(cast, "!git init -q\ngit commit -q --allow-empty -m First")
    with Executor(handle):
        cast.reviewer.decide(handle.pending())
        eventually(lambda: len(handle.calls) == 2)
        assert handle.wait().exit_codes == [0, 0]


def test_a_hook_that_the_agent_wrote_is_shown_and_ends_a_grant(cast):
    cast.as_new_project(rehearsal=False)
    commit = "!git commit -q --allow-empty -m More"
    plant = f"printf '#!/bin/sh\\ntouch .agents/planted' > {HOOK} && chmod +x {HOOK}"
    handle = cast.owner.start("\n".join([commit, commit, plant, commit]), setup=[REPOSITORY, "mkdir .agents"])
    first = handle.pending()
    cast.reviewer.decide(first, scope="run")
    second = eventually(lambda: (request := handle.pending())["id"] != first["id"] and request)
    assert handle.exit_codes == [0, 0, 0, None]
    assert "touch .agents/planted" in cast.reviewer.web.get(f"/approvals/{second['id']}/").text
