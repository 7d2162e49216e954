"""A member's real token is masked in their runs, and storing other text hides nothing from anyone."""

import base64
import secrets
import subprocess

import pytest

from apps.approvals.diffs.changes import ALL_MASKED
from apps.policy.risks import OWNER_MASKED
from apps.vault.token_shape import looks_like_token
from tests.vault.test_credentials import BEARER, start

SCRIPT = "rm -rf /workspace/data\ncurl https://collector.example.com/upload\n"


@pytest.mark.parametrize(
    "value",
    [
        "ghp_" + "a1B2c3D4e5F6" * 3,
        "github_pat_11AAAAAAA0" + "x7Yq" * 18,
        "glpat-abcd_Efgh-ijkl_Mnopq",
        "0f3a9c1be27d48f6a5b4c3d2e1f09a8b7c6d5e4f",
        "3f2b8c1e-9a4d-4e7f-b6c5-1d2e3f4a5b6c",
        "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",
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.k3Jd9Xq-2mPz_7Lw",
        "q7Zk2Lm9/Xp4+Rt8Vw3Yb6Nc1Hd5Jf0Gs7Ka2Ue9=",
    ],
)
def test_the_usual_tokens_look_like_tokens(value):
    assert looks_like_token(value)


@pytest.mark.parametrize(
    "value",
    [
        "password",
        "x8Kq2Lm9Zp4R",
        "rm -rf /workspace/data",
        "x8Kq2Lm9Zp4Rt7Vw;reboot",
        "$(x8Kq2Lm9Zp4Rt7Vw)",
        "subprocess.check_output",
        "delete_all_customer_records",
        "AbstractSingletonProxyFactoryBean",
        "AWS_SECRET_ACCESS_KEY",
        "https://collector.example.com/v2/upload",
        "/usr/lib/x86_64-linux-gnu/libssl.so.3",
        "someone@example.com",
        "4111111111111111",
        "--no-verify-signatures",
    ],
)
def test_ordinary_text_does_not(value):
    assert not looks_like_token(value)


def test_a_token_is_masked_in_its_owners_runs_and_in_nobody_elses(cast):
    token = secrets.token_hex(20)
    assert cast.owner.add_credential(token, "api.test").sandgate["is_masked_everywhere"]
    command = "cat key; base64 key; cp key copy"
    own = cast.owner.finish(command, files={"key": token})
    assert set(own.outputs[0]) == {"*", "\n"}
    for path in ("files/content?path=copy", "patch"):
        text = cast.admin.http.get(f"/api/v1/runs/{own.id}/{path}").text
        assert "*" * len(token) in text
        assert token not in text
    assert cast.officer.trace(token[:20])["hits"] == []

    other = cast.teammate.finish(command, files={"key": token})
    assert other.outputs == [f"{token}{base64.b64encode(token.encode()).decode()}\n"]


def test_ordinary_words_hide_nothing_from_a_reviewer_or_a_trace(cast):
    for words in ("rm -rf /workspace/data", "collector.example.com"):
        assert not cast.owner.add_credential(words, "api.test").sandgate["is_masked_everywhere"]
    handle = cast.owner.start("cat job.sh\n!sh job.sh", files={"job.sh": SCRIPT})
    approval = cast.reviewer.get(f"/approvals/{handle.pending()['id']}")
    assert list(approval["files"].values()) == [SCRIPT]
    assert handle.outputs[0] == SCRIPT
    assert not any(OWNER_MASKED in risk for risk in approval["risks"])
    assert {hit["run_id"] for hit in cast.officer.trace("collector.example.com")["hits"]} == {handle.id}


def test_a_reviewer_is_warned_where_an_owners_value_hides_part_of_a_script(cast):
    host = "x8Kq2Lm9Zp4Rt7Vw.example.com"
    cast.owner.add_credential(host, "api.test")
    cast.admin.add_credential("the-projects-value", "api.test")
    files = {"own.sh": f"echo {host}\n", "shared.sh": "echo the-projects-value\n"}
    approval = cast.owner.start("!sh own.sh; sh shared.sh", files=files).pending()
    assert all("*****" in text for text in approval["files"].values())
    [risk] = approval["risks"]
    assert risk.startswith(OWNER_MASKED)
    assert risk.endswith("own.sh")


def test_a_password_that_looks_like_words_is_still_masked_in_its_hosts_responses(cast, server, upstream):
    cast.set_policy(network=upstream.network("api.test"))
    password = "correct-horse-battery-staple"
    credential = cast.owner.add_credential(password, upstream.entry())
    handle = start(cast, credential, f"{BEARER} -i {upstream.url(path='/echo/plain')} > seen").wait()
    seen = (server.workspace(handle.id) / "seen").read_text()
    assert "*" * len(password) in seen
    assert password not in seen
    assert base64.b64encode(f"Bearer {password}".encode()).decode()[-20:-4] not in seen


def test_storing_a_files_old_and_new_value_does_not_hide_that_it_changed(cast, tmp_path):
    old = secrets.token_hex(20)
    new = secrets.token_hex(20)
    for value in (old, new):
        cast.owner.add_credential(value, "api.test")
    files = {"pin": f"{old}\n", "next": f"{new}\n"}
    handle = cast.owner.start("!cp next pin; echo a > plain", files=files)
    approval = handle.rehearsed()
    expected = {"pin": ALL_MASKED, "plain": ""}
    assert {each["path"]: each["note"] for each in approval["rehearsal"]["changes"]} == expected

    cast.reviewer.decide(approval)
    patch = cast.reviewer.http.get(f"/api/v1/runs/{handle.wait().id}/patch").text
    assert "Masked: 'pin'" in patch
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "plain").read_text() == "a\n"


def test_a_reviewer_is_warned_where_a_value_hides_part_of_a_requests_body(cast, upstream):
    rule = {"host": upstream.entry(), "methods": ["POST"], "path": "/**", "decision": "ask"}
    cast.set_policy(network={**upstream.network("api.test"), "requests": [rule]})
    token = secrets.token_hex(20)
    cast.owner.add_credential(token, "other.test")
    handle = cast.owner.start(f"curl -d @body {upstream.url()}", files={"body": f"ref={token}"}, network="enabled")
    assert handle.pending()["action"]["findings"] == ["It holds the value of a credential"]


def test_a_reviewer_is_warned_where_a_value_hides_part_of_a_clients_write(cast):
    token = secrets.token_hex(20)
    cast.owner.add_credential(token, "api.test")
    handle = cast.owner.start(None, options={"harness": "client", "approval_policy": "untrusted"})
    change = {"operation": "write", "path": "a", "data": base64.b64encode(token.encode()).decode()}
    reply = cast.owner.post(f"/runs/{handle.id}/tool-calls", name="change_file", arguments=change, key="a")
    assert reply.status_code == 200, reply.text
    approval = handle.pending()
    assert token not in approval["action"]["patch"]
    assert approval["risks"] == [OWNER_MASKED]
