"""What pip installs, from the wheel and from git: away from the checkout, and as an ordinary user."""

import os
import pwd
import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name
from playwright.sync_api import expect

from apps.core import programs
from tests.support.browser import use_link
from tests.support.clients import Caller, RunHandle
from tests.support.desk import settled_button
from tests.support.installation import Installation, processes_with, scratch_folder

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[2]
NEED_AN_EXTRA = ("apps.worker.sandboxes.providers.",)


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def readable_python(folder):
    """This interpreter may sit in root's home, so an ordinary user gets a copy."""
    python = Path(sys.executable).resolve()
    if os.geteuid() != 0 or all(parent.stat().st_mode & 0o001 for parent in python.parents):
        return python, {}
    skipped = shutil.ignore_patterns("site-packages", "test", "include", "share")
    shutil.copytree(sys.base_prefix, folder, symlinks=True, ignore=skipped, copy_function=link_or_copy)
    return folder / python.relative_to(Path(sys.base_prefix).resolve()), {"LD_LIBRARY_PATH": str(folder / "lib")}


class Venv:
    """Fresh and without pip. Under root, it and its installation belong to an ordinary user."""

    def __init__(self, python, variables):
        self.base, self.variables = python, variables
        self.home = scratch_folder() / "home"
        self.bin = self.home / "venv/bin"
        subprocess.run([python, "-m", "venv", "--without-pip", self.bin.parent], check=True, env=os.environ | variables)
        [self.site] = self.bin.parent.glob("lib/*/site-packages")

    def install(self, source):
        # The lock only picks the versions. What is installed follows from the declared dependencies.
        pip = [sys.executable, "-m", "pip", "--python", self.bin / "python", "install", "--quiet", "--no-compile"]
        command = [*pip, "--constraint", CHECKOUT / "requirements/run.lock", source]
        result = subprocess.run(command, cwd="/", env=os.environ | self.variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    def with_only_the_dependencies(self):
        """Another, in which pip finds them satisfied."""
        [ours] = distributions(name="sandgate", path=[str(self.site)])
        own, other = {file.parts[0] for file in ours.files}, Venv(self.base, self.variables)
        for path in self.site.iterdir():
            if path.name not in own and path.is_dir():
                shutil.copytree(path, other.site / path.name, copy_function=link_or_copy)
            elif path.name not in own:
                link_or_copy(path, other.site / path.name)
        return other

    def installation(self):
        as_user = {}
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            subprocess.run(["chown", "-hR", f"{user.pw_uid}:{user.pw_gid}", self.home], check=True)
            as_user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        path = f"{programs.tools_prefix()}/bin:/usr/local/bin:/usr/bin:/bin" if as_user else os.environ["PATH"]
        environment = {**self.variables, "HOME": str(self.home), "PATH": path, "PYTHONPATH": ""}
        return Installation(self.home / "data", environment, [self.bin / "sandgate"], **as_user)


@pytest.fixture(scope="module")
def from_wheel():
    folder = scratch_folder()
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=CHECKOUT, check=True)
    venv = Venv(*readable_python(folder / "python"))
    venv.install(next(folder.glob("*.whl")))
    return venv


@pytest.fixture(scope="module")
def sandgate(from_wheel):
    with from_wheel.installation() as installation:
        yield installation


def locked(name):
    return set(re.findall(r"(?m)^([\w.-]+)==", (CHECKOUT / "requirements" / name).read_text()))


def take_the_tour(sandgate, visit):
    page = visit.open(sandgate.first_link)
    use_link(page)
    assert page.evaluate("getComputedStyle(document.querySelector('.topbar')).display") == "flex"
    page.get_by_role("button", name="Start the tour").click()
    settled_button(page).click()
    with page.expect_download() as download:
        page.get_by_role("link", name="history.txt").click()
    assert "Fix the greeting" in download.value.path().read_text()
    return page


def test_the_declared_dependencies_are_enough_for_every_module(from_wheel, sandgate):
    installed = {canonicalize_name(each.name) for each in distributions(path=[str(from_wheel.site)])}
    assert installed - locked("run.lock") == {"sandgate"}
    assert not installed & {"pytest", "openai-agents", "hatchling", "keyring", "psutil"}
    paths = [path.relative_to(from_wheel.site) for path in from_wheel.site.glob("apps/**/*.py")]
    modules = [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths]
    needed = [name for name in modules if not name.startswith(NEED_AN_EXTRA)]
    printed = sandgate.cli("shell", "-c", f"for name in {needed}: __import__(name)\nprint(__import__('apps').__path__)")
    assert str(from_wheel.site) in printed and str(CHECKOUT) not in printed


def test_the_only_person_takes_the_tour_runs_the_readmes_example_and_may_approve_until_there_is_another(
    sandgate, visit
):
    page = take_the_tour(sandgate, visit)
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
            expect(page.locator(".rehearsal")).to_contain_text("1 file added")
            settled_button(page).click()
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
        "touch .agents/no",
        f"ls {sandgate.data}",
        "cat /proc/1/environ",
        "python3 -c 'bytearray(3 * 2**30)'",
    ]
    handle = admin.finish(
        "\n".join([*commands, "mkdir -p a/b; chmod 0 a/b a; setsid sleep 91101 &"]), setup=["mkdir .agents"]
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


def test_the_last_commit_installs_from_git_and_gives_the_tour(from_wheel, visit):
    venv = from_wheel.with_only_the_dependencies()
    assert not (venv.site / "apps").exists()
    venv.install(f"git+{CHECKOUT.as_uri()}")
    with venv.installation() as sandgate:
        take_the_tour(sandgate, visit)
