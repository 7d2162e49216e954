"""Folders whose `.git` is a file: linked worktrees, and the checkouts of submodules."""

import os
import shutil
import subprocess

import pytest

from apps.audit.log import SYSTEM
from apps.backends.catalog import KINDS
from apps.environments.folders import remove_root
from sandgate_sandbox.linked_git import without_logins
from tests.backends.test_executor import self_hosted
from tests.environments.test_workspaces import PERSON, entry, names, root  # noqa: F401
from tests.support.engine import IMAGE
from tests.support.executor import Executor
from tests.support.installation import eventually, scratch_folder
from tests.support.upstream import commit, git, write_files

GROUP = PERSON if os.geteuid() == 0 else os.getegid()
LOCAL = ("-c", "protocol.file.allow=always")
LOOK = "git status --short; git branch --show-current; git log -1 --format=%s"
SEEN = " M a\nfeature\nOn feature\n"
# With -R, grep follows any link that the sandbox was given.
SEARCH = "grep -Rls 'hu[s]h' /workspace"


def own(folder):
    subprocess.run(["chown", "-hR", f"{PERSON}:{GROUP}", folder], check=True)


def worktree(top):
    """Return a repository with things to hide, and its worktree `app`, which has a submodule."""
    main = commit(top / "main", {"a": "one\n"})
    git(main, *LOCAL, "submodule", "--quiet", "add", commit(top / "origin", {"l": "lib\n"}, "In lib"), "lib")
    commit(main, {}, "Add lib")
    git(main, "worktree", "add", "--quiet", "-b", "other", top / "other")
    git(main, "worktree", "add", "--quiet", "-b", "feature", app := top / "app")
    git(app, *LOCAL, "submodule", "--quiet", "update", "--init")
    git(app, "commit", "--quiet", "--allow-empty", "--message", "On feature")
    for repository in (main, main / "lib", app / "lib"):
        git(repository, "config", "remote.origin.url", "https://me:hush@git.example/app")
    write_files(main, {"untracked": "hush", ".git/credentials": "hush", ".git/notes/mine": "hush"})
    write_files(app, {"a": "two\n"})
    own(top)
    return main, app


def submodule(top):
    """Return a superproject, and the checkout `app` of its submodule."""
    parent = commit(top / "parent", {"p": "hush"})
    git(parent, *LOCAL, "submodule", "--quiet", "add", commit(top / "origin", {"a": "one\n"}), "deep/app")
    app = parent / "deep/app"
    git(app, "switch", "--quiet", "--create", "feature")
    git(app, "commit", "--quiet", "--allow-empty", "--message", "On feature")
    git(parent, "config", "remote.origin.url", "https://me:hush@git.example/app")
    write_files(app, {"a": "two\n"})
    own(top)
    return parent, app


@pytest.mark.parametrize("mode", ["clone", "read-only", "direct"])
@pytest.mark.parametrize("make", [worktree, submodule])
def test_git_reads_it_and_nothing_else_of_the_host_shows(cast, root, make, mode):  # noqa: F811
    _, app = make(root)
    pointer = (app / ".git").read_text()
    commands = [
        f"touch /tmp/kept; cd app; {LOOK}",
        f"cat /tmp/kept; {SEARCH}",  # the sandbox has not been restarted
        "cd app; git commit -qam Unasked",
        "cd app; git branch unasked",
    ]
    handle = cast.owner.finish("\n".join(commands), workspace=[entry(app, mode, path="app")])
    assert handle.outputs[:2] == [SEEN, ""]
    assert 0 not in handle.exit_codes[2:]
    assert git(app, "log", "-1", "--format=%s") == "On feature\n"
    assert (app / ".git").read_text() == pointer
    assert cast.owner.get(f"/runs/{handle.id}/changes")["changes"] == []


@pytest.mark.parametrize("make", [worktree, submodule])
def test_a_copy_stands_alone_and_its_commits_stay_in_the_run(cast, root, make):  # noqa: F811
    cast.as_new_project()
    _, app = make(root)
    commands = "git commit -qam Copied && git fsck --no-dangling && git worktree list | wc -l; git log -1 --format=%s"
    assert cast.owner.finish(commands, workspace=[entry(app, "clone")]).outputs == ["1\nCopied\n"]
    assert git(app, "log", "-1", "--format=%s") == "On feature\n"


def test_a_copy_of_a_folder_that_holds_a_repository_and_its_worktree_has_both(cast, root):  # noqa: F811
    worktree(root)
    assert cast.owner.finish(f"cd app; {LOOK}", workspace=[entry(root, "clone")]).outputs == [SEEN]


@pytest.mark.slow
def test_a_worktree_of_a_bare_repository_hides_the_worktrees_beside_it(cast, root):  # noqa: F811
    git(
        root, "clone", "--quiet", "--bare", commit(root / "origin", {"a": "one\n"}, "On feature"), bare := root / "bare"
    )
    git(bare, "worktree", "add", "--quiet", "feature")
    git(bare, "worktree", "add", "--quiet", "other")
    write_files(bare, {"feature/a": "two\n", "other/.env": "hush"})
    own(root)
    copied = cast.owner.finish(f"{LOOK}; {SEARCH}", workspace=[entry(bare / "feature", "clone")])
    direct = cast.owner.start(f"!cd feature; {LOOK}; {SEARCH}", workspace=[entry(bare / "feature", "direct")])
    cast.reviewer.decide(direct.pending())
    assert copied.outputs == [SEEN]
    assert direct.wait().outputs == [SEEN]


@pytest.mark.parametrize("make", [worktree, submodule])
@pytest.mark.slow
def test_an_approved_command_commits_to_the_real_repository(cast, root, make):  # noqa: F811
    cast.as_new_project()
    _, app = make(root)
    hooks = git(app, "rev-parse", "--path-format=absolute", "--git-path", "hooks").strip()
    write_files(root, {f"{hooks}/pre-commit": "#!/bin/sh\nsh check.sh\n", app / "check.sh": "true\n"})
    subprocess.run(["chmod", "+x", f"{hooks}/pre-commit"], check=True)
    own(root)
    work = "git commit -qam Approved && git gc -q && git worktree prune && git tag t && git tag -d t >/dev/null"
    handle = cast.owner.start(f"true\n!cd app; {work}; {SEARCH}\ncd app; {LOOK}", workspace=[entry(app, "direct")])
    approval = handle.rehearsed()
    assert approval["rehearsal"]["output"] == ""
    assert approval["rehearsal"]["changes"]
    assert "app/check.sh" in [pin["path"] for pin in approval["action"]["pins"]]
    assert git(app, "log", "-1", "--format=%s") == "On feature\n"

    cast.reviewer.decide(approval)
    assert handle.wait().outputs[1:] == ["", "?? check.sh\nfeature\nApproved\n"]
    assert git(app, "log", "-1", "--format=%s") == "Approved\n"
    assert git(app, "status", "--short") == "?? check.sh\n"
    assert "prunable" not in git(app, "worktree", "list")
    if make is worktree:
        assert git(root / "other", "branch", "--show-current") == "other\n"
        assert "hush" in git(app, "config", "remote.origin.url")


def test_a_login_stays_hidden_when_the_person_rewrites_the_config_during_a_command(cast, root):  # noqa: F811
    main, app = worktree(root)
    waiting = f"touch app/began; until test -e app/go; do sleep 0.05; done; {SEARCH}"
    handle = cast.owner.start(f"{waiting}\ngit -C app config user.name", workspace=[entry(app, "direct")])
    eventually((app / "began").exists)
    git(main, "config", "user.name", "Renamed")
    (app / "go").touch()
    assert handle.wait().outputs == ["", "Renamed\n"]


def test_setup_reads_the_real_repository_but_cannot_plant_a_hook_there(cast, root):  # noqa: F811
    main, app = worktree(root)
    plant = "cd app; git log -1 --format=%s > seen; touch $(git rev-parse --git-common-dir)/hooks/post-checkout; true"
    cast.owner.finish("true", workspace=[entry(app, "direct")], setup=[plant])
    assert (app / "seen").read_text() == "On feature\n"
    assert not (main / ".git/hooks/post-checkout").exists()


def test_the_api_neither_reads_a_login_nor_writes_a_hook_there(cast, root):  # noqa: F811
    main, app = worktree(root)
    handle = cast.owner.finish("true", workspace=[entry(app, "direct")])
    shown = f".sandgate-git/0{main}/.git"
    content = f"/api/v1/runs/{handle.id}/files/content"
    assert "https://git.example/app" in cast.owner.http.get(content, params={"path": f"{shown}/config"}).text
    assert "hush" not in cast.owner.http.get(content, params={"path": f"{shown}/credentials"}).text
    file = {"type": "inline", "path": f"/workspace/{shown}/hooks/pre-push", "data": ""}
    reply = cast.owner.http.post(f"/v1/agents/environments/{handle.session.environment.id}/files", json=file)
    assert "read-only" in reply.text
    assert not (main / ".git/hooks/pre-push").exists()

    remove_root(project=cast.project, root_id=cast.project.folder_roots.get().id, actor=SYSTEM)
    assert cast.owner.http.get(content, params={"path": f"{shown}/config"}).status_code == 403


@pytest.mark.parametrize("mode", ["clone", "direct"])
def test_a_git_file_leads_to_no_repository_that_does_not_name_its_folder(cast, root, mode):  # noqa: F811
    private = commit(scratch_folder() / "private", {"secret": ""}, "Private")
    git(private, "worktree", "add", "--quiet", private.parent / "theirs")
    git(private, "worktree", "add", "--quiet", gone := private.parent / "gone")
    shutil.rmtree(gone)
    gone.symlink_to(root / "stale")
    own(private.parent)
    forged = {
        "whole/.git": f"gitdir: {private}/.git\n",
        "theirs/.git": f"gitdir: {private}/.git/worktrees/theirs\n",
        "stale/.git": f"gitdir: {private}/.git/worktrees/gone\n",
        "common/.git": f"gitdir: {root}/made/worktrees/common\n",
        "made/worktrees/common/gitdir": f"{root}/common/.git\n",
        "made/worktrees/common/commondir": f"{private}/.git\n",
        "made/worktrees/common/HEAD": "ref: refs/heads/main\n",
    }
    write_files(root, forged)
    for name in ("HEAD", "objects", "refs"):
        (root / "made" / name).symlink_to(private / ".git" / name)
    folders = ("whole", "theirs", "stale", "common")
    commands = [f"git -C {name} log" for name in folders] + ["find /workspace -name objects"]
    handle = cast.owner.finish("\n".join(commands), workspace=[entry(root / name, mode, path=name) for name in folders])
    assert handle.exit_codes == [128, 128, 128, 128, 0]
    assert handle.outputs[-1] == ""
    assert "no repository that has this folder as a worktree" in handle.page


@pytest.mark.slow
def test_an_executors_folder_can_be_a_worktree(cast):
    main, app = worktree(scratch_folder())
    handle = self_hosted(cast, f"{LOOK}; {SEARCH}\ngit commit -qam Unasked\n!git commit -qam Approved")
    with Executor(handle, "--folder", app):
        approval = handle.rehearsed()
        assert f".sandgate-git/0{main}/.git/config" in [pin["path"] for pin in approval["action"]["pins"]]
        cast.reviewer.decide(approval)
        eventually(lambda: handle.exit_codes == [1, 128, 0])
        assert handle.wait().outputs[0] == SEEN
    assert git(app, "log", "--format=%s", "-2") == "Approved\nOn feature\n"
    assert names(app) == [".git", ".gitmodules", "a", "lib", "outputs"]


@pytest.mark.backend
@pytest.mark.parametrize("backend", ["docker", "microvm"])
def test_other_backends_mount_a_worktree_too(cast, root, request, backend):  # noqa: F811
    if backend == "docker":
        request.getfixturevalue("engine")
    cast.use(backend, *KINDS[backend].lacks, options={"image": IMAGE} if backend == "docker" else {}, is_default=True)
    _, app = worktree(root)
    commands = [f"cd app; {LOOK}; {SEARCH}", "git -C app commit -qam Unasked", "!git -C app commit -qam Approved"]
    handle = cast.owner.start("\n".join(commands), workspace=[entry(app, "direct")]).wait("waiting", seconds=300)
    cast.reviewer.decide(handle.pending())
    eventually(lambda: handle.exit_codes == [1, 128, 0], 300)
    assert handle.outputs[0] == SEEN
    assert git(app, "log", "--format=%s", "-2") == "Approved\nOn feature\n"


def test_git_reads_a_read_only_repository_of_another_user(cast, root):  # noqa: F811
    source = commit(root / "data", {"a": ""}, "Theirs")
    handle = cast.owner.finish("git -C data log --format=%s", workspace=[entry(source, "read-only")])
    assert handle.outputs == ["Theirs\n"]


@pytest.mark.parametrize(
    "line",
    [
        "url = https://me:hush@a.example/app",
        '[url "https://hush@a.example/"]',
        "extraHeader = Authorization: \\\n hush",
        "token = hush",
        "smtpPass = hush",
        'helper = "!f() { echo password=hush; }; f"',
    ],
)
def test_logins_are_taken_out_of_a_config(line):
    kept = b"[core]\nhelper = store\nurl = ssh://git@a.example/app\n"
    cleaned = without_logins(f"{line}\n".encode() + kept)
    assert b"hush" not in cleaned
    assert cleaned.endswith(kept)
