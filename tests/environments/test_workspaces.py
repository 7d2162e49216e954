"""Repositories and the host's folders."""

import os
import socket
import subprocess

import openai
import pytest

from apps.audit.log import SYSTEM
from apps.environments.folders import add_root, remove_root
from tests.environments.test_archives import archive
from tests.support.installation import eventually, processes_with, scratch_folder
from tests.support.upstream import commit, git, write_files, zip_of

PERSON = 54321 if os.geteuid() == 0 else os.geteuid()
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "A" * 70


@pytest.fixture
def root(cast):
    add_root(project=cast.project, path=str(folder := scratch_folder()), actor=SYSTEM)
    return folder


def entry(source, mode, **fields):
    subprocess.run(["chown", "-hR", str(PERSON), source], check=True)
    return {"type": "folder", "source": str(source), "mode": mode, **fields}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_repository_is_cloned_at_its_ref_and_its_git_is_protected(cast, upstream):
    cast.set_policy(network=upstream.network())
    folder, url = upstream.repository("app", {"v": "first "})
    first = git(folder, "rev-parse", "HEAD").strip()
    git(folder, "tag", "v1")
    git(folder, "switch", "--quiet", "--detach")
    git(commit(folder, {"v": "pull "}), "update-ref", "refs/pull/1/head", "HEAD")
    git(folder, "switch", "--quiet", "main")
    commit(folder, {"v": "latest "})
    refs = {".": None, "tag": "v1", "deep/er/commit": first, "pull": "refs/pull/1/head"}
    workspace = [{"type": "git", "url": url, "path": path, "ref": ref} for path, ref in refs.items()]
    commands = [
        "cat v tag/v deep/er/commit/v pull/v",
        "touch tag/v",
        "touch .git/x",
        "touch tag/.git/x",
        "mv deep moved",
    ]
    handle = cast.owner.finish("\n".join(commands), workspace=workspace)
    assert handle.outputs[0] == "latest first first pull " and handle.exit_codes == [0, 0, 1, 1, 1]

    failed = cast.owner.finish("true", workspace=[{"type": "git", "url": url, "ref": "missing"}])
    assert failed.state == "failed" and "couldn't find remote ref missing" in failed.page


def test_no_entry_is_written_through_a_repositorys_link(cast, upstream):
    cast.set_policy(network=upstream.network())
    folder, url = upstream.repository("linked", {"a": ""})
    (folder / "out").symlink_to(outside := scratch_folder())
    commit(folder, {})
    repository = {"type": "git", "url": url}
    for more in (
        {"type": "inline", "path": "out/x", "data": ""},
        archive(zip_of({"out/x": ""})),
        {**repository, "path": "out/x"},
    ):
        handle = cast.owner.finish("true", workspace=[repository, more])
        assert handle.state == "failed" and "a link or a file is in the way" in handle.turn.error.message
    assert names(outside) == []


def test_only_folders_under_a_listed_root_can_be_used(cast, server, root):
    (root / "link").symlink_to(outside := scratch_folder())
    for source in (outside, root / "link", f"{root}/../{outside.name}", f"{root}x"):
        with pytest.raises(openai.PermissionDeniedError, match="not under a folder that is listed"):
            cast.owner.start(workspace=[{"type": "folder", "source": str(source)}])
    with pytest.raises(openai.PermissionDeniedError):
        cast.outsider.start(workspace=[{"type": "folder", "source": str(root)}])
    server.cli("add_folder", str(server.data.parent), "--project", cast.project.slug)
    for source in (server.data.parent, server.data / "keys"):
        with pytest.raises(openai.PermissionDeniedError, match="Sandgate's own data"):
            cast.owner.start(workspace=[{"type": "folder", "source": str(source)}])
    assert cast.admin.web.post(f"/projects/{cast.project}/folders/", data={"path": str(outside)}).status_code == 403


def test_clone_mode_keeps_edits_private_and_hides_secrets(cast, root):
    files = {
        "app.py": "one\n",
        ".env": "A=hush",
        "sub/.env.local": "hush",
        ".env.example": "A=",
        "deploy.pem": KEY,
        "id_rsa": "hush",
    }
    source = write_files(commit(root / "app", {"app.py": "one\n"}), files)
    git(source, "remote", "add", "origin", "https://me:hush@git.example/app")
    (source / "out").symlink_to("/etc/passwd")
    (source / "in").symlink_to("app.py")
    write_files(
        source,
        {"sub/.npmrc": "//a/:_authToken=hush", "sub/prod": "hush", ".git/modules/a/config": "url = https://me:hush@a/"},
    )
    (source / "sub/.env").symlink_to("prod")
    handle = cast.owner.finish(
        "echo two >> app.py; cat in; ls -A; grep -rlE 'hush|PRIVATE' .\ngit log --format=%s",
        workspace=[entry(source, "clone")],
    )
    assert handle.outputs == ["one\ntwo\n.env.example\n.git\napp.py\nin\noutputs\nsub\n", "Start\n"]
    assert (source / "app.py").read_text() == "one\n"
    hidden = cast.owner.sessions.retrieve(handle.id).sandgate["workspace"]["hidden"]
    below = {".git/config", ".git/modules/a/config", "sub/.env.local", "sub/.npmrc", "sub/prod"}
    assert {line.split()[0] for line in hidden} == {".env", "deploy.pem", "id_rsa", "out", *below}
    assert "deploy.pem (it holds a private key)" in handle.page

    assert cast.owner.finish("cat .env", workspace=[entry(source, "clone", hide_secrets=False)]).outputs == ["A=hush"]


def test_read_only_data_stays_so_even_for_an_escalation(cast, root):
    source = commit(root / "data", {"rows.csv": "1,2"})
    handle = cast.owner.start(
        "cat data/rows.csv\ntouch data/a\n!touch own; touch data/b", workspace=[entry(source, "read-only")]
    )
    cast.reviewer.decide(handle.pending())
    assert (
        handle.wait().outputs[0] == "1,2" and handle.exit_codes == [0, 1, 1] and names(source) == [".git", "rows.csv"]
    )
    assert [each["path"] for each in cast.owner.get(f"/runs/{handle.id}/changes")["changes"]] == ["own"]

    remove_root(project=cast.project, root_id=cast.project.folder_roots.get().id, actor=SYSTEM)
    with pytest.raises(openai.PermissionDeniedError):
        handle.send("cat data/rows.csv")
    assert cast.owner.http.get(f"/api/v1/runs/{handle.id}/files/content?path=data/rows.csv").status_code == 403


def test_direct_mode_changes_the_real_folder_as_its_owner_and_leaves_nothing_else(cast, root):
    source = write_files(root / "app", {"a.txt": "one\n"})
    commands = [
        "echo two >> app/a.txt; touch app/new",
        "git init -q app",
        "mkdir -p app/.codex/x",
        "setsid sleep 90711 &",
    ]
    handle = cast.owner.finish("\n".join(commands), workspace=[entry(source, "direct")])
    assert [bool(code) for code in handle.exit_codes] == [False, True, True, False]
    assert names(source) == ["a.txt", "new"] and (source / "new").stat().st_uid == PERSON
    assert (source / "a.txt").read_text() == "one\ntwo\n" and processes_with("sleep 90711") == []
    assert "+two" in cast.owner.http.get(f"/api/v1/runs/{handle.id}/patch?root=app").text

    cast.reviewer.decide(handle.send("!git init -q app").pending())
    handle.wait()
    cast.owner.sessions.delete(handle.id)
    assert names(source) == [".git", "a.txt", "new"]


def test_one_run_at_a_time_works_directly_in_a_folder(cast, root):
    source = write_files(root / "app", {"sub/a": ""})
    first = cast.owner.start("sleep 90712", workspace=[entry(source, "direct")])
    eventually(lambda: processes_with("sleep 90712"))
    with pytest.raises(openai.ConflictError, match=first.id):
        cast.teammate.start("true", workspace=[entry(source / "sub", "direct")])
    assert cast.teammate.finish("ls sub", workspace=[entry(source, "clone")]).outputs == ["a\n"]
    first.cancel()
    assert cast.teammate.finish("touch app/.git/x\ntouch app/b", workspace=[entry(source, "direct")]).exit_codes == [
        1,
        0,
    ]
    assert names(source) == ["b", "sub"] and processes_with("sleep 90712") == []


def test_a_mounted_folder_with_a_socket_in_it_is_refused(cast, root):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(write_files(root / "data", {"a": ""}) / "control"))
        handle = cast.owner.finish("true", workspace=[entry(root / "data", "read-only")])
    assert handle.state == "failed" and "is a socket" in handle.turn.error.message


def test_the_files_tab_reads_no_more_of_a_mount_than_the_sandbox_can(cast, root):
    source = write_files(root / "data", {"open": "open", "closed": "closed"})
    (source / "closed").chmod(0o600 if os.geteuid() == 0 else 0)
    handle = cast.owner.finish("cat data/open\ncat data/closed", workspace=[entry(source, "read-only")])
    statuses = [
        cast.owner.http.get(f"/api/v1/runs/{handle.id}/files/content?path=data/{name}").status_code
        for name in ("open", "closed")
    ]
    assert (handle.exit_codes, statuses) == ([0, 1], [200, 400])
