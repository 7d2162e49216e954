"""An admin lists a toolchain from outside /usr."""

import os
import shutil
import socket
import subprocess

import pytest

from apps.audit.log import SYSTEM
from apps.core.errors import BadRequest
from apps.environments.toolchains import add_toolchain, remove_toolchain
from tests.support.installation import scratch_folder
from tests.support.toolchains import SECRET, closed_home, script
from tests.support.upstream import write_files


@pytest.fixture
def kit(cast):
    """A toolchain in a home folder that no other user can enter."""
    folder = closed_home() / "kit"
    script(folder / "bin/greet", f"cat {folder}/share/greeting")
    write_files(folder.parent, {"kit/share/greeting": "hello\n", "diary": SECRET})
    yield folder
    cast.project.toolchains.all().delete()  # or each later `doctor` would try them


def test_a_listed_toolchain_runs_read_only_in_each_sandbox_of_its_project_alone(cast, server, kit):
    assert str(kit / "bin") in server.cli("add_toolchain", kit, "--project", cast.project.slug)
    handle = cast.owner.start(f"cat from-setup; greet\n!greet; touch {kit}/x", setup=["greet > from-setup"])
    approval = handle.rehearsed()
    assert approval["rehearsal"]["output"].startswith("hello\n")
    cast.reviewer.decide(approval)
    assert handle.wait().outputs[0] == "hello\nhello\n"
    assert handle.outputs[1].startswith("hello\n")
    assert not (kit / "x").exists()
    assert cast.outsider.finish(f"greet\nls {kit}").exit_codes == [127, 2]
    assert list((server.data / "programs").glob("stage-*/*")) == []


def test_no_secret_in_or_beside_a_toolchain_shows(cast, kit):
    secrets = {
        "etc/npmrc": f"fund=false\n_authToken={SECRET}\n",
        "credentials.toml": SECRET,
        ".git/config": f"[remote]\nurl = https://{SECRET}@git.test/kit\n",
        "share/closed": SECRET,
        "share/closed-folder/open": SECRET,
        "share/tls/server.key": f"-----BEGIN PRIVATE KEY-----\n{SECRET}",
    }
    write_files(kit, secrets)
    (kit / "share/closed").chmod(0o600)
    (kit / "share/closed-folder").chmod(0o700)
    (kit / "share/out").symlink_to(kit.parent / "diary")
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(kit / "share/socket"))
        add_toolchain(project=cast.project, path=str(kit), actor=SYSTEM)
        look = f"grep -Rls {SECRET} {kit.parent}; test -S {kit}/share/socket && echo open; cat {kit}/etc/npmrc"
        assert cast.owner.finish(look).outputs == ["fund=false\n_authToken=\n"]
        write_files(kit, {".netrc": SECRET, "etc/npmrc": f"audit=false\n_password={SECRET}\n"})
        assert cast.owner.finish(look).outputs == ["audit=false\n_password=\n"]


def test_a_run_gains_and_loses_a_toolchain_at_its_next_command(cast, kit):
    handle = cast.owner.finish("greet")
    listed = add_toolchain(project=cast.project, path=str(kit), actor=SYSTEM)
    handle.send("greet").wait()
    remove_toolchain(project=cast.project, toolchain_id=listed.id, actor=SYSTEM)
    assert handle.send(f"{kit}/bin/greet").wait().exit_codes == [127, 0, 127]


def test_a_toolchain_that_is_replaced_by_a_link_is_left_out_and_the_page_says_so(cast, kit):
    add_toolchain(project=cast.project, path=str(kit), bin_folders=["bin"], actor=SYSTEM)
    shutil.rmtree(kit)
    kit.symlink_to(write_files(scratch_folder(), {"other": SECRET}))
    assert cast.owner.finish(f"cat {kit}/other\ntrue").exit_codes == [1, 0]
    assert "is a link" in cast.admin.web.get(f"/projects/{cast.project}/toolchains/").text


def test_a_folder_that_is_no_toolchain_is_refused_with_the_reason(cast, server, kit):
    closed = scratch_folder()
    (closed / "bin").mkdir()
    closed.chmod(0o700)
    cases = [
        ("opt/kit", [], "full path"),
        (f"{kit}\0", [], "full path"),
        (kit / "missing", [], "is not a folder"),
        ("/", [], "overlaps"),
        ("/etc/ssl", [], "overlaps"),
        (server.data.parent, [], "overlaps"),
        (os.path.expanduser("~"), [], "more than a toolchain|overlaps"),
        ("/usr", [], "more than a toolchain|overlaps"),
        (kit / "share", [], "no folder named bin"),
        (kit, [".."], "not a folder inside"),
        (closed, [], "chmod -R o"),
    ]
    for path, bin_folders, reason in cases:
        with pytest.raises(BadRequest, match=reason):
            add_toolchain(project=cast.project, path=str(path), bin_folders=bin_folders, actor=SYSTEM)
    assert not cast.project.toolchains.exists()


def test_an_admin_of_one_project_cannot_list_one_on_the_page(cast, kit):
    assert cast.outsider
    assert cast.admin.web.post(f"/projects/{cast.project}/toolchains/", data={"path": str(kit)}).status_code == 403
    assert not cast.project.toolchains.exists()


@pytest.mark.slow
def test_doctor_names_the_fix_for_a_toolchain_that_is_unlisted_fails_or_is_gone(cast, server, kit, monkeypatch):
    unlisted = kit.with_name("unlisted")
    gone = kit.with_name("gone")
    for folder in (kit, unlisted, gone):
        script(folder / "bin/go", f"cat {kit.parent}/diary")
    for folder in (kit, gone):
        add_toolchain(project=cast.project, path=str(folder), actor=SYSTEM)
    shutil.rmtree(gone)
    monkeypatch.setitem(server.environment, "PATH", f"{unlisted}/bin:{os.environ['PATH']}")
    report = server.cli("doctor")
    assert f"run: sandgate add_toolchain {unlisted}\n" in report
    assert f"go in {kit}: fails in a sandbox: cat: {kit.parent}/diary: No such file" in report
    assert f"Fix: {gone} is not a folder on this machine" in report


def test_a_secret_stays_covered_when_the_host_replaces_its_file(cast, kit):
    write_files(kit, {"etc/npmrc": f"fund=false\n_authToken={SECRET}\n"})
    add_toolchain(project=cast.project, path=str(kit), actor=SYSTEM)
    handle = cast.owner.finish("echo kept > /tmp/note\ncat /tmp/note")
    assert handle.outputs[-1] == "kept\n"
    subprocess.run(["sed", "-i", "s/false/true/", kit / "etc/npmrc"], check=True)
    assert handle.send(f"cat {kit}/etc/npmrc").wait().outputs[-1] == "fund=true\n_authToken=\n"
