"""The wheel, away from the checkout, as an ordinary user."""

import os
import pwd
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from apps.core import programs
from tests.support.browser import use_link
from tests.support.clients import Caller, RunHandle
from tests.support.installation import Installation, processes_with, scratch_folder

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[2]


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def readable_python(folder):
    """This interpreter may sit in root's home, so an ordinary user gets a copy."""
    python = Path(sys.executable).resolve()
    if all(parent.stat().st_mode & 0o001 for parent in python.parents):
        return python, {}
    skipped = shutil.ignore_patterns("site-packages", "test", "include", "share")
    shutil.copytree(sys.base_prefix, folder, symlinks=True, ignore=skipped, copy_function=link_or_copy)
    return folder / python.relative_to(Path(sys.base_prefix).resolve()), {"LD_LIBRARY_PATH": str(folder / "lib")}


@pytest.fixture(scope="module")
def sandgate():
    folder = scratch_folder()
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=CHECKOUT, check=True)
    site, home = folder / "site", folder / "home"
    skipped = shutil.ignore_patterns("*sandgate*", "playwright", "codex*", "mypy*")
    shutil.copytree(sysconfig.get_path("purelib"), site, ignore=skipped, copy_function=link_or_copy)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(site)
    home.mkdir(mode=0o700)
    python, environment, as_user = Path(sys.executable).resolve(), {}, {}
    if os.geteuid() == 0:
        user = pwd.getpwnam("nobody")
        os.chown(home, user.pw_uid, user.pw_gid)
        python, environment = readable_python(folder / "python")
        as_user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        environment["PATH"] = f"{programs.tools_prefix()}/bin:/usr/local/bin:/usr/bin:/bin"
    environment |= {"PYTHONPATH": str(site), "HOME": str(home)}
    command = [python, "-c", "from config.cli import main; main()"]
    with Installation(home / "data", environment, command, **as_user) as installation:
        yield installation


def test_the_only_person_runs_the_readmes_example_and_may_approve_until_there_is_another(sandgate, visit):
    page = visit.open(sandgate.first_link)
    use_link(page)
    assert page.evaluate("getComputedStyle(document.querySelector('.topbar')).display") == "flex"
    admin = Caller(sandgate.url, sandgate.cli("add_token", "admin"))

    example = re.search(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)[1]
    assert len(example.splitlines()) <= 10
    with subprocess.Popen(
        [sys.executable, "-c", example.replace("http://127.0.0.1:8000", sandgate.url)],
        env={"OPENAI_API_KEY": admin.token},
        stdout=subprocess.PIPE,
        text=True,
    ) as program:
        try:
            page.get_by_role("link", name="Approvals").click()
            page.get_by_role("button", name="Approve").click()
            printed = program.communicate(timeout=60)[0]
        finally:
            program.kill()
    assert f"{sandgate.url}/approvals/" in printed and "1 file changed" in printed
    handle = RunHandle(admin, admin.get("/runs")["data"][0]["id"])
    assert set(handle.exit_codes) == {0}
    assert "self_approval.only_person" in [entry["exception"] for entry in admin.get("/audit", run=handle.id)["data"]]

    sandgate.cli("add_user", "second", "--role", "member")
    assert admin.decide(admin.start("!true").pending()).status_code == 403
    expect(page.get_by_text("Nobody is able to decide")).to_be_visible()


def test_an_ordinary_users_sandbox_is_as_closed_limited_and_stoppable(sandgate, visit):
    admin = Caller.from_command_line(sandgate, "operator", "admin")
    commands = [
        "touch ok",
        "touch .git/no",
        f"ls {sandgate.data}",
        "cat /proc/1/environ",
        "python3 -c 'bytearray(3 * 2**30)'",
    ]
    handle = admin.finish(
        "\n".join([*commands, "mkdir -p a/b; chmod 0 a/b a; setsid sleep 91101 &"]), setup=["git init -q"]
    )
    assert [code == 0 for code in handle.exit_codes] == [True, False, False, False, False, True]
    assert (sandgate.workspace(handle.id) / "ok").stat().st_uid == sandgate.data.stat().st_uid != 0

    page = visit.open(sandgate.cli("login_link", "operator"))
    use_link(page)
    page.goto(f"{sandgate.url}/runs/{handle.id}/")
    assert ("limits use rlimits" in page.content()) == ("limits use rlimits" in sandgate.cli("doctor"))
    assert processes_with("sleep 91101")
    admin.post(f"/runs/{handle.id}/stop", reason="Done")
    handle.wait("stopped")
    assert processes_with("sleep 91101") == []
    assert admin.sessions.delete(handle.id).sandgate["workspace_removed"]
