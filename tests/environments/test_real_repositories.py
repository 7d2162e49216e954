"""Every `.git` in a person's real folder is protected, and they hear of a new one."""

import subprocess

from tests.backends.test_executor import self_hosted
from tests.environments.test_workspaces import PERSON, entry, root  # noqa: F401
from tests.support.executor import Executor
from tests.support.installation import eventually, processes_with, scratch_folder
from tests.support.upstream import write_files

DEEP = "a/b/c/d/e"
REPOSITORY = {f"{DEEP}/.git/hooks/README": ""}
TOLD = "A new git repository"


def test_a_deep_repository_in_a_direct_mount_is_protected(cast, root):  # noqa: F811
    source = write_files(root / "app", REPOSITORY)
    commands = [
        f"touch app/{DEEP}/.git/hooks/pre-commit",
        "mv app/a/b/c/d/e app/a/b/c/d/moved",
        f"touch app/{DEEP}/code",
    ]
    handle = cast.owner.finish("\n".join(commands), workspace=[entry(source, "direct")])
    assert not (source / DEEP / ".git/hooks/pre-commit").exists()
    assert handle.exit_codes == [1, 1, 0]
    assert TOLD not in handle.page


def test_one_that_its_owner_adds_later_is_protected_too(cast, root):  # noqa: F811
    source = write_files(root / "app", {"a.txt": ""})
    handle = cast.owner.finish("true", workspace=[entry(source, "direct")])
    entry(write_files(source, REPOSITORY), "direct")
    handle.send(f"touch app/{DEEP}/.git/hooks/pre-commit").wait()
    assert not (source / DEEP / ".git/hooks/pre-commit").exists()


def test_the_owner_is_told_once_of_one_that_the_agent_makes(cast, root):  # noqa: F811
    source = write_files(root / "app", {"a.txt": ""})
    commands = [f"git init -q app/{DEEP}", f"touch app/{DEEP}/.git/x", "git init -q own", "touch own/.git/x"]
    handle = cast.owner.finish("\n".join(commands), workspace=[entry(source, "direct")])
    [notice] = [item.to_json() for item in handle.items if TOLD in item.to_json()]
    assert f"app/{DEEP}/.git" in notice
    assert handle.exit_codes == [0, 1, 0, 0]


def test_the_owner_is_told_even_if_the_run_is_stopped_first(cast, root):  # noqa: F811
    source = write_files(root / "app", {"a.txt": ""})
    handle = cast.owner.start("git init -q app/sub; sleep 90731", workspace=[entry(source, "direct")])
    eventually(lambda: (source / "sub/.git/HEAD").exists() and processes_with("sleep 90731"))
    cast.operator.post(f"/runs/{handle.id}/stop", reason="No")
    eventually(lambda: TOLD in handle.page, 20)


def test_a_folder_too_deep_to_search_fails_closed(cast, root):  # noqa: F811
    source = write_files(root / "app", {"d/" * 101 + "file": ""})
    handle = cast.owner.finish("touch app/made", workspace=[entry(source, "direct")])
    assert not (source / "made").exists()
    assert "over 100 folders deep" in handle.turn.error.message


def test_past_the_bound_only_an_escalated_command_runs(cast, root):  # noqa: F811
    cast.set_policy(rehearsal=False)
    source = write_files(root / "app", {"a.txt": ""})
    commands = ["mkdir -p app/many/{1..101}/.git", "touch app/early", "!rm -r app/many", "touch app/late"]
    handle = cast.owner.start("\n".join(commands), workspace=[entry(source, "direct")])
    cast.reviewer.decide(handle.pending())
    handle.wait()
    assert sorted(path.name for path in source.iterdir()) == ["a.txt", "late"]
    assert "over 100 repositories" in handle.page


def test_an_executors_folder_gets_the_same(cast):
    project = write_files(scratch_folder() / "project", REPOSITORY)
    subprocess.run(["chown", "-R", str(PERSON), project], check=True)
    handle = self_hosted(cast, f"touch {DEEP}/.git/hooks/pre-commit\ntouch {DEEP}/code\ngit init -q new")
    with Executor(handle, "--folder", project):
        eventually(lambda: len(handle.calls) == 3)
        assert handle.wait().exit_codes == [1, 0, 0]
    assert not (project / DEEP / ".git/hooks/pre-commit").exists()
    assert TOLD in handle.page
