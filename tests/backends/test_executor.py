"""The real `sandgate-executor`. Its path through Codex's sandbox, for macOS and Windows, is tried on Linux."""

import contextlib
import json
import os
import signal
import socket
import threading
from datetime import timedelta

import pytest
from django.utils import timezone
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from apps.backends.catalog import KINDS
from apps.backends.models import Executor as ExecutorRow
from apps.runs.models import Run
from tests.support.clients import RunHandle
from tests.support.executor import Executor
from tests.support.installation import eventually, processes_with, scratch_folder
from tests.support.model_server import escalate, patch, run, say, type_in

pytestmark = pytest.mark.slow
KEYCHAIN = """
import json, pathlib, keyring.backend
FILE = pathlib.Path(__file__).with_name("kept.json")
class Keychain(keyring.backend.KeyringBackend):
    priority = 1
    def get_password(self, service, name): return json.loads(FILE.read_text()).get(name) if FILE.exists() else None
    def set_password(self, service, name, password): FILE.write_text(json.dumps({name: password}))
    def delete_password(self, service, name): FILE.unlink()
"""


def self_hosted(cast, text="true", model="playbook", directory="/workspace"):
    agent = {"model": getattr(model, "name", model)}
    environment = {"type": "self_hosted", "workspace_directory": directory}
    return RunHandle(cast.owner, cast.owner.sessions.create(agent=agent, environment=environment, input=text).id)


def project_folder(is_given_away):
    project = scratch_folder() / "project"
    project.mkdir()
    (project / ".git").mkdir()
    (project / "app.py").write_text("old\n")
    (project / "outputs").mkdir()
    (project / "outputs/earlier").touch()
    project.with_name("private").write_text("not the agent's")
    if is_given_away:
        for path in (project, *project.rglob("*")):
            os.chown(path, 12345, 12345)
    return project


class CuttableRelay:
    """A TCP relay between an executor and the server. A cut loses whatever was on its way."""

    def __init__(self, port):
        self._port = port
        self._ends = []
        self.is_cut = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_cut = True
        for end in self._ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while near := self._listener.accept()[0]:
            if self.is_cut:
                near.close()
                continue
            far = socket.create_connection(("127.0.0.1", self._port))
            self._ends += [near, far]
            for pair in ((near, far), (far, near)):
                threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def executor_behind_relay(server, handle):
    relay = CuttableRelay(server.port)
    return relay, Executor(handle, url=f"ws://127.0.0.1:{relay.port}/executor/{handle.id}/")


def test_a_session_waits_for_its_executor_and_keeps_its_files_when_that_restarts(cast):
    handle = self_hosted(cast, "echo kept > file").wait("waiting")
    session = handle.session
    executor = Executor(handle)
    assert session.status == "requires_action"
    assert [each.type for each in session.required_actions] == ["environment_connection"]
    assert session.environment.remote_url == executor.url
    assert executor.status == "pending"
    assert "No executor has connected yet" in handle.page
    with executor:
        assert handle.wait("idle").exit_codes == [0]
        assert executor.status == "connected"
    eventually(lambda: executor.status == "disconnected")
    handle.send("cat file").wait("waiting")
    with executor:
        assert handle.wait("idle").outputs == ["", "kept\n"]
    kinds = [event.type.rpartition(".")[2] for event in handle.events_until("environment.disconnected")]
    assert kinds.index("requires_action") < kinds.index("connected") < kinds.index("ready")
    with Executor(handle) as elsewhere:
        assert elsewhere.process.wait(60) == 1
        assert "first connected from another machine" in elsewhere.output


def test_a_turn_fails_if_no_executor_comes(cast):
    handle = self_hosted(cast).wait("waiting")
    Run.objects.filter(id=handle.id).update(state_since=timezone.now() - timedelta(minutes=6))
    assert "No executor connected in 300 seconds" in handle.wait().turn.error.message


def test_a_dropped_connection_reruns_nothing_and_loses_no_output(cast, server):
    lines = "echo ran >> starts; echo begun; until test -e go; do sleep 0.1; done; seq 300000; touch done"
    handle = self_hosted(cast, f"{lines}\ncat starts")
    relay, executor = executor_behind_relay(server, handle)
    with executor:
        handle.wait_for_output("begun")
        relay.cut()
        eventually(lambda: executor.status == "disconnected")
        (executor.folder / "workspace/go").touch()
        eventually(lambda: "Not connected" in executor.output)
        assert handle.outputs == ["begun\n"]
        relay.is_cut = False
        first, second = handle.wait("idle").outputs
        assert first.split() == ["begun", *map(str, range(1, 300001))]
        assert second == "ran\n"


def test_a_stop_or_an_erasure_is_unconfirmed_until_the_executor_is_back(cast, server):
    handle = self_hosted(cast, "echo begun; sleep 86421")
    relay, executor = executor_behind_relay(server, handle)
    with executor:
        handle.wait_for_output("begun")
        relay.cut()
        eventually(lambda: executor.status == "disconnected")
        cast.operator.post(f"/runs/{handle.id}/stop", reason="Enough")
        eventually(lambda: "No process is left: unconfirmed" in handle.page)
        assert handle.state == "stopping"
        assert processes_with("sleep 86421")
        relay.is_cut = False
        handle.wait("stopped")
        assert not processes_with("sleep 86421")
        executor.stop(signal.SIGKILL)
    eventually(lambda: executor.status == "disconnected")
    ExecutorRow.objects.filter(run_id=handle.id).update(seen_at=timezone.now() - timedelta(hours=1))
    stores = cast.officer.erase(handle)["receipt"]["stores"]
    assert "unconfirmed" in json.dumps([each for each in stores if each["store"] == "remote_sandbox"])
    assert executor.folder.exists()
    assert executor.start().process.wait(60) == 0
    assert list(executor.state.iterdir()) == []


def test_its_credential_opens_one_environment_and_can_be_revoked(cast, server):
    handle = self_hosted(cast, "echo begun; sleep 86422")
    other = self_hosted(cast)
    keychain = scratch_folder()
    (keychain / "stand_in.py").write_text(KEYCHAIN)
    variables = {"PYTHONPATH": str(keychain), "PYTHON_KEYRING_BACKEND": "stand_in.Keychain"}
    executor = Executor(handle, variables=variables)
    headers = {"Authorization": f"Bearer {executor.credential}"}
    assert cast.owner.http.get(f"/api/v1/runs/{handle.id}", headers=headers).status_code == 401
    for url, bearer in (
        (Executor(other).url, headers),
        (executor.url, {"Authorization": f"Bearer {cast.owner.token}"}),
    ):
        with pytest.raises(InvalidStatus, match="403"):
            connect(url, additional_headers=bearer, proxy=None)
    with executor:
        eventually(lambda: "The credential is in the keychain" in executor.output)
        handle.wait_for_output("begun")
    del executor.variables["SANDGATE_EXECUTOR_CREDENTIAL"]
    with executor:
        handle.wait("idle").send("echo again; sleep 86422").wait_for_output("again")
        assert cast.operator.http.delete(f"/api/v1/runs/{handle.id}/executor/credential").status_code == 204
        assert executor.process.wait(60) == 1
        assert "revoked" in executor.output
    assert not processes_with("sleep 86422")
    assert not (keychain / "kept.json").exists()
    assert handle.calls[0]["status"] == "interrupted"


@pytest.mark.parametrize("flags", [(), ("--sandbox", "codex")], ids=["bubblewrap", "codex"])
def test_it_locks_the_agent_to_one_project_folder(cast, model, flags):
    cast.use("executor-codex", "rehearsal")
    project = project_folder(os.geteuid() == 0 and not flags)  # bubblewrap never runs as root
    outside = project.with_name("private")
    script = model.script(
        run(f"cat app.py {outside}; echo x >> {outside}; touch .git/sneaked .aws/sneaked; cat /proc/net/route | wc -l"),
        patch("*** Update File: /workspace/app.py\n@@\n-old\n+new"),
        escalate("touch .git/approved outputs/new"),
        say("Done"),
    )
    handle = self_hosted(cast, "Go", script, directory=str(project))
    for refused in ((), ("--folder", scratch_folder())):
        with Executor(handle, *flags, *refused) as executor:
            assert executor.process.wait(60) == 1
            assert "not a folder inside the one" in executor.output
    with Executor(handle, *flags, "--folder", project) as executor:
        cast.reviewer.decide(handle.pending())
        first = handle.wait("idle").outputs[0]
        assert "old\n" in first
        assert "not the agent's" not in first
        assert first.endswith("\n1\n")
        assert [each.path for each in cast.owner.sessions.artifacts.list(handle.id)] == ["/workspace/outputs/new"]
        assert handle.session.sandgate["backend"] == ("executor-codex" if flags else "executor")
        stores = cast.officer.erase(handle)["receipt"]["stores"]
        assert executor.process.wait(60) == 0
        assert not executor.folder.exists()
    assert "A project folder on its executor's machine" in [each.get("copy") for each in stores]
    assert (project / "app.py").read_text() == "new\n"
    assert outside.read_text() == "not the agent's"
    paths = sorted(str(path.relative_to(project)) for path in project.rglob("*"))
    assert paths == [".git", ".git/approved", "app.py", "outputs", "outputs/earlier", "outputs/new"]


def test_unconfined_takes_a_flag_and_waivers_and_the_page_says_so(cast, model):
    outside = scratch_folder() / "written"
    script = model.script(
        run(
            f"touch {outside}; (env -i setsid sleep 86423 &) >/dev/null 2>&1; read a; echo got $a",
            tty=True,
            yield_time_ms=300,
        ),
        type_in("typed\n"),
        say("Done"),
    )
    handle = self_hosted(cast, "Go", script)
    for waived, refusal in (
        ([], "doesn't have the backend local-unix"),
        (["isolation"], "can't enforce network_control"),
    ):
        if waived:
            cast.use("local-unix", *waived)
        with Executor(handle, "--unconfined") as executor:
            assert executor.process.wait(60) == 1
            assert refusal in executor.output
    assert not outside.exists()
    cast.use("local-unix", *KINDS["local-unix"].lacks)
    with Executor(handle, "--unconfined"):
        assert "got typed" in handle.wait("idle").outputs[0]
        assert outside.exists()
        assert processes_with("sleep 86423")
        assert "Isolation. Commands can do all" in handle.page
        assert "It is only a test" in handle.page
        assert "None: commands run as the executor's user" in handle.page
        cast.operator.post(f"/runs/{handle.id}/stop", reason="Enough")
        assert handle.wait("stopped")
        assert not processes_with("sleep 86423")


def test_codexs_sandbox_follows_no_planted_link_and_keeps_nested_paths_in_place(cast):
    cast.use("executor-codex", "rehearsal")
    outside = scratch_folder()
    lines = ["touch repo/free; mv repo old; touch repo/.git/planted", "!touch $(echo .co)dex/x"]
    handle = cast.owner.start("\n".join(lines), options={"backend": "executor-codex"}, files={"repo/.git/HEAD": ""})
    with Executor(handle, "--sandbox", "codex") as executor:
        handle.pending()
        workspace = executor.folder / "workspace"
        assert sorted(path.name for path in (workspace / "repo").rglob("*")) == [".git", "HEAD", "free"]
        (workspace / ".codex").symlink_to(outside)
        cast.reviewer.decide(handle.pending())
        assert handle.wait().exit_codes[1] != 0
        assert list(outside.iterdir()) == []


def test_an_upgraded_executor_goes_on_in_a_folder_that_has_an_older_versions_code(cast):
    cast.use("executor-codex", "rehearsal")
    handle = cast.owner.start("echo kept > file", options={"backend": "executor-codex"})
    with Executor(handle, "--sandbox", "codex") as executor:
        handle.wait()
        executor.stop()
        package = executor.folder / "code" / "sandgate_sandbox"
        (package / "remote_agent").rename(package / "station")  # its name in release 0.1.0
        executor.start()
        assert handle.send("grep -q kept file").wait().exit_codes == [0, 0]
