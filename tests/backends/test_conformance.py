"""What every backend must do alike, with nothing mocked. A machine takes seconds to boot, so each test covers much."""

import hashlib
import json
import secrets
import time

import httpx2
import pytest

from tests.conftest import MODEL_KEY
from tests.support.installation import eventually
from tests.support.model_server import escalate, patch, run, say, type_in

BACKENDS = [
    "bubblewrap",
    "executor",
    *(pytest.param(name, marks=pytest.mark.backend) for name in ("docker", "microvm")),
]
LONG_WAIT = {"yield_time_ms": 120_000}


@pytest.fixture(params=BACKENDS)
def backend(request, backend_named):
    return backend_named(request.param)


def test_commands_terminals_patches_and_files(cast, model, backend):
    script = model.script(
        run("cat given; ls /opt/env/set-up; id -u; grep -E 'CapEff|Seccomp:' /proc/self/status; exit 3", **LONG_WAIT),
        run("env; cat /proc/1/environ; kill -9 1; touch /usr/x /opt/env/x; echo alive", **LONG_WAIT),
        patch("*** Add File: /workspace/notes/a.txt\n+patched"),
        run("head -c 3000000 /dev/urandom | tee outputs/blob | sha256sum; seq 200000", **LONG_WAIT),
        run("read line; echo got $line", tty=True, yield_time_ms=500),
        type_in("typed\n", **LONG_WAIT),
        say("Done"),
    )
    handle = backend.start("Go", script, files={"given": "a file\n"}, setup=["touch /opt/env/set-up"]).wait(seconds=200)
    first, second, _, third, terminal, _ = handle.outputs
    assert handle.exit_codes[:4] == [3, 0, 0, 0]
    assert first.split()[:3] == ["a", "file", "/opt/env/set-up"]
    assert first.split()[3] != "0"
    assert first.split()[4:] == ["CapEff:", "0" * 16, "Seccomp:", "2"]
    assert second.endswith("alive\n")
    assert second.count("touch: cannot touch") == 2
    assert not any(secret in second for secret in (MODEL_KEY, "SANDGATE_", "sgx_"))
    assert (backend.workspace(handle) / "notes/a.txt").read_text() == "patched\n"
    assert third.split()[2:] == list(map(str, range(1, 200001)))
    assert "got typed" in terminal
    [artifact] = cast.owner.sessions.artifacts.list(handle.id)
    content = cast.owner.sessions.artifacts.content(artifact.id, session_id=handle.id).read()
    assert hashlib.sha256(content).hexdigest() == third.split()[0]
    shown = cast.owner.http.get(f"/api/v1/runs/{handle.id}/files/content", params={"path": "notes/a.txt"})
    assert shown.text == "patched\n"
    assert handle.session.sandgate["backend"] == backend.name


def test_protected_paths_rehearsal_and_an_approved_escalation(cast, model, backend):
    script = model.script(
        run(
            "touch free ~/own; touch .git/sneaked; mv .git moved; (while sleep 0.2; do :; done &) >/dev/null",
            **LONG_WAIT,
        ),
        escalate("sh change.sh; ls ~", **LONG_WAIT),
        run("touch .git/sneaked; cat .git/HEAD", **LONG_WAIT),
        say("Done"),
    )
    files = {".git/HEAD": "old\n", "change.sh": "echo new > .git/HEAD; rm free\n"}
    handle = backend.start("Go", script, files=files)

    def head():
        return (backend.workspace(handle) / ".git/HEAD").read_text()

    approval = eventually(lambda: handle.approvals and handle.approvals[0]["rehearsal"] and handle.approvals[0], 200)
    changes = [(each["path"], each["change"]) for each in approval["rehearsal"]["changes"]]
    assert changes == [("free", "deleted"), (".git/HEAD", "modified")]
    assert [pin["path"] for pin in approval["action"]["pins"]] == ["change.sh"]
    assert head() == "old\n"
    assert (backend.workspace(handle) / "free").exists()
    cast.reviewer.decide(approval)
    outputs = handle.wait(seconds=200).outputs
    assert head() == "new\n"
    assert outputs[1] == ""
    assert outputs[2].splitlines()[-1] == "new"
    assert sorted(path.name for path in backend.workspace(handle).rglob("*")) == [
        ".git",
        "HEAD",
        "change.sh",
        "outputs",
    ]


def test_the_proxy_a_credential_a_port_a_pause_a_stop_and_an_erasure(cast, model, upstream, server, backend):
    secret = secrets.token_hex(12)
    marker = secrets.token_hex(12)
    cast.set_policy(network=upstream.network("api.test", unlisted="deny"))
    credential = cast.admin.add_credential(secret, upstream.entry())
    fetch = f'curl -s -H "Authorization: Bearer $TOKEN" {upstream.url()} >/dev/null; echo $? $TOKEN'
    script = model.script(
        run(
            f"{fetch}; curl -s {upstream.url('other.test')}; echo $?; ls /sys/class/net; cat /proc/net/route",
            **LONG_WAIT,
        ),
        run(
            f"echo {marker} > page; python3 -m http.server 8123 2>&1 & while sleep 0.1; do echo >> beats; done",
            yield_time_ms=300,
        ),
        say("Done"),
    )
    handle = backend.start("Go", script, network="enabled", vault_ids=[credential.vault_id]).wait(seconds=200)
    words = handle.outputs[0].split()
    assert words[0] == "0"
    assert words[2] == "56"
    assert secret not in words[1]
    assert "eth0" not in words
    assert [each.headers["Authorization"] for each in upstream.requests] == [f"Bearer {secret}"]
    assert [each["verdict"] for each in handle.connections] == ["allowed", "refused"]

    handle.wait_for_output("Serving HTTP")
    preview = cast.owner.post(f"/runs/{handle.id}/previews", port=8123).json()
    cast.reviewer.decide(handle.pending())
    link = httpx2.URL(cast.owner.get(f"/runs/{handle.id}/previews/{preview['id']}")["url"])
    with httpx2.Client(base_url=server.url, headers={"Host": link.netloc.decode()}, timeout=60) as viewer:
        cookie = viewer.get(link.raw_path.decode()).headers["set-cookie"].partition(";")[0]
        assert viewer.get("/page", headers={"Cookie": cookie}).text == f"{marker}\n"

    def is_beating():
        beats = backend.workspace(handle) / "beats"
        before = beats.stat().st_size
        time.sleep(1.5)
        return beats.stat().st_size > before

    assert any("http.server" in each["command"] for each in cast.operator.get(f"/runs/{handle.id}/processes")["data"])
    cast.operator.post(f"/runs/{handle.id}/pause")
    eventually(lambda: "are frozen until" in handle.page)
    assert not is_beating()
    cast.operator.post(f"/runs/{handle.id}/resume")
    eventually(is_beating)
    cast.operator.post(f"/runs/{handle.id}/stop", reason="Enough")
    assert all(check["passed"] for check in handle.wait("stopped").facts["stop"]["checks"])
    assert not is_beating()

    assert "workspace" in {hit["store"] for hit in cast.officer.trace(marker)["hits"]}
    receipt = cast.officer.erase(handle)["receipt"]
    assert "out of reach" not in json.dumps(receipt)
    assert not backend.workspace(handle).parent.exists()


def test_git_writes_follow_the_policy(cast, backend):
    cast.as_new_project()
    files = {".git/HEAD": "", ".agents/rules": ""}
    handle = backend.start("touch .git/free\ntouch .agents/sneaked", files=files)
    eventually(lambda: len(handle.calls) == 2, 200)
    assert handle.wait(seconds=200).exit_codes == [0, 1]
    cast.as_new_project(git_writes="ask")
    assert handle.send("touch .git/sneaked").wait(seconds=200).exit_codes == [0, 1, 1]
    assert (backend.workspace(handle) / ".git/free").exists()
    assert not (backend.workspace(handle) / ".git/sneaked").exists()
