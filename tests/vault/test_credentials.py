"""What happens to a credential between a sandbox and a host."""

import base64
import json
import secrets
import time

import openai
import pytest

from tests.support.installation import eventually
from tests.support.model_server import run

BEARER = 'curl -sS -H "Authorization: Bearer $TOKEN"'


@pytest.fixture
def secret(cast, upstream):
    cast.set_policy(network=upstream.network("api.test", "other.test", "wrong.test", "git.test"))
    return f"tok-{secrets.token_urlsafe(24)}"


def start(cast, credential, *commands, **options):
    return cast.owner.start(
        "\n".join(commands), **{"network": "enabled", "vault_ids": [credential.vault_id], **options}
    )


def logins(upstream):
    return [seen.headers["Authorization"] for seen in upstream.requests]


def test_the_value_goes_only_in_headers_to_its_hosts_over_https(cast, upstream, secret):
    credential = cast.admin.add_credential(
        secret, upstream.entry(), f"api.test:{upstream.plain_port}", upstream.entry("wrong.test")
    )
    handle = start(
        cast,
        credential,
        "echo $TOKEN",
        f"{BEARER} -d $TOKEN {upstream.url()}?$TOKEN",
        f"curl -sS -u me:$TOKEN {upstream.url()}",
        f"{BEARER} {upstream.url('other.test')}",
        f"{BEARER} http://api.test:{upstream.plain_port}/",
        f"{BEARER} --proxytunnel http://api.test:{upstream.plain_port}/",
        f"{BEARER} -H 'Host: other.test' {upstream.url()}",
        f"{BEARER} {upstream.url('wrong.test')}",
    ).wait()
    placeholder = handle.outputs[0].strip()
    basic = base64.b64encode(f"me:{secret}".encode()).decode()
    assert logins(upstream) == [f"Bearer {secret}", f"Basic {basic}", *[f"Bearer {placeholder}"] * 3]
    assert (upstream.requests[0].path, upstream.requests[0].body) == (f"/?{placeholder}", placeholder.encode())
    assert "names another host" in handle.outputs[-2]
    assert "certificate of wrong.test is not valid" in handle.outputs[-1]
    uses = [each for each in cast.audit(handle) if each["action"] == "credential.used"]
    assert [each["subject_id"] for each in uses] == [credential.id] * 2
    page = cast.admin.web.get(f"/projects/{cast.project}/vaults/{credential.vault_id}/{credential.id}/").text
    assert handle.id in page

    start(cast, credential, f"curl -sS -H 'Authorization: {placeholder}' {upstream.url()}").wait()
    assert logins(upstream)[-1] == placeholder  # It is worth nothing in another run.


def test_tls_is_ended_only_for_a_credentials_hosts_and_no_key_is_in_the_sandbox(cast, upstream, secret):
    issuer = "curl -sv {} 2>&1 | grep issuer"
    credential = cast.admin.add_credential(secret, upstream.entry())
    commands = [
        issuer.format(upstream.url()),
        issuer.format(upstream.url("other.test")),
        "grep -rl 'PRIVATE KEY' /etc/ssl /run",
    ]
    ours, theirs, keys = start(cast, credential, *commands).wait().outputs
    assert "Sandgate proxy" in ours
    assert "Test CA" in theirs
    assert keys == ""


@pytest.mark.parametrize("how", ["plain", "gzip", "slowly", "brotli"])
@pytest.mark.parametrize("login", ['-H "Authorization: Bearer $TOKEN"', "-u me:$TOKEN"])
def test_a_host_that_echoes_the_secret_does_not_reveal_it(cast, server, upstream, secret, how, login):
    command = f"curl -sS -i --compressed {login} {upstream.url(path=f'/echo/{how}')} > seen"
    handle = start(cast, cast.admin.add_credential(secret, upstream.entry()), command).wait()
    seen = (server.workspace(handle.id) / "seen").read_text()  # It is read from outside, where no output is masked.
    sent = logins(upstream)[0]
    assert ("can't be checked for secrets" if how == "brotli" else "*" * len(secret)) in seen
    for form in (sent.split()[1], base64.b64encode(sent.encode()).decode()):
        assert form[-20:-4] not in seen
        assert form[-20:-4][::-1] not in seen


def test_an_upgraded_connection_carries_both_ways_and_is_masked_too(cast, server, upstream, secret):
    client = f"""
import http.client, os
proxy = http.client.HTTPSConnection(*os.environ["HTTPS_PROXY"][7:].split(":"))
proxy.set_tunnel("api.test", {upstream.port})
headers = {{"Authorization": os.environ["TOKEN"], "Upgrade": "websocket", "Connection": "Upgrade"}}
proxy.request("GET", "/socket", headers=headers)
stream = proxy.sock.makefile("rwb")
while stream.readline().strip(): pass
stream.write(b"ping\\n"); stream.flush()
open("seen", "wb").write(stream.read({4 + len(secret)}))
"""
    handle = start(
        cast, cast.admin.add_credential(secret, upstream.entry()), "python client.py", files={"client.py": client}
    ).wait()
    assert (server.workspace(handle.id) / "seen").read_text() == "ping" + "*" * len(secret)


def test_rotation_expiry_and_revocation_apply_to_a_running_process(cast, server, upstream, secret):
    credential = cast.admin.add_credential(secret, upstream.entry())
    ids = {"credential_id": credential.id, "vault_id": credential.vault_id}
    credentials = cast.admin.vaults.credentials
    # This is one curl, and so one connection for as long as the proxy keeps it.
    handle = start(cast, credential, f"{BEARER} -N --rate 10/s {upstream.url()}[1-600]")
    eventually(lambda: logins(upstream))

    def next_logins():
        count = len(upstream.requests) + 1  # One request may have been under way.
        return set(eventually(lambda: logins(upstream)[count:]))

    credentials.update(**ids, auth={"type": "environment_variable", "secret_value": "the-rotated-value"})
    assert next_logins() == {"Bearer the-rotated-value"}
    assert len(handle.connections) == 1
    credentials.update(**ids, extra_body={"sandgate": {"expires_at": int(time.time()) - 1}})
    handle.wait_for_output("has expired")
    credentials.delete(**ids)
    assert next_logins().pop().startswith("Bearer sandgate_placeholder_")
    assert not (server.data / "keys" / credential.id).exists()
    cast.operator.post(f"/runs/{handle.id}/stop", reason="It would go on calling during the next test")
    handle.wait("stopped")


def test_a_credential_can_ask_on_its_first_use_in_each_run(cast, upstream, secret):
    credential = cast.admin.add_credential(secret, upstream.entry(), ask_on_first_use=True)
    use = f"{BEARER} {upstream.url()}"
    handle = start(cast, credential, f"curl -sS {upstream.url()}", use)
    approval = handle.pending()
    assert approval["action"]["credential"] == credential.id
    assert logins(upstream) == [None]
    cast.reviewer.decide(approval)
    handle.wait().send(use).wait()
    assert logins(upstream) == [None, f"Bearer {secret}", f"Bearer {secret}"]
    assert len(handle.approvals) == 1

    second = start(cast, credential, use)
    cast.reviewer.decide(second.pending(), "deny")
    assert "Denied by a reviewer" in second.wait().outputs[0]
    assert len(upstream.requests) == 3


def test_only_those_it_names_may_attach_it(cast, upstream, secret):
    credential = cast.admin.add_credential(secret, upstream.entry(), attachable_by=[cast.owner.name])
    with pytest.raises(openai.PermissionDeniedError, match="may attach"):
        cast.teammate.start(vault_ids=[credential.vault_id])
    with pytest.raises(openai.PermissionDeniedError, match="may attach"):
        cast.teammate.sessions.update(cast.teammate.start(None).id, extra_body={"vault_ids": [credential.vault_id]})
    with pytest.raises(openai.NotFoundError):
        cast.outsider.start(vault_ids=[credential.vault_id])
    handle = start(cast, credential, "echo $TOKEN").wait()
    cast.admin.vaults.credentials.update(
        credential.id, vault_id=credential.vault_id, extra_body={"sandgate": {"attachable_by": []}}
    )
    placeholder = handle.outputs[0].strip()
    handle.send(f"curl -sS -H 'Authorization: {placeholder}' {upstream.url()}").wait()
    assert logins(upstream) == [placeholder]


def test_one_without_hosts_goes_to_the_runs_allowed_domains(cast, upstream, secret):
    credential = cast.admin.add_credential(secret)
    with pytest.raises(openai.BadRequestError, match="names no hosts"):
        start(cast, credential, "true")
    start(cast, credential, f"{BEARER} {upstream.url()}", network=[upstream.entry()]).wait()
    assert logins(upstream) == [f"Bearer {secret}"]


def test_a_private_repository_is_cloned_with_the_vaults_token(cast, server, upstream, secret):
    _, url = upstream.repository("private-app", {"a.txt": "cloned\n"})
    credential = cast.admin.add_credential(secret, upstream.entry("git.test"))
    handle = start(cast, credential, "cat a.txt", network=None, workspace=[{"type": "git", "url": url}]).wait()
    assert handle.outputs == ["cloned\n"]
    assert logins(upstream)[-1] == "Basic " + base64.b64encode(f"x-access-token:{secret}".encode()).decode()
    assert start(cast, credential, f"git clone -q {url}").wait().exit_codes == [0]
    assert server.files_containing(secret) == []


def test_a_secret_printed_in_two_halves_is_masked_live_in_storage_and_in_exports(cast, model, secret):
    cast.admin.add_credential(secret, "api.test")  # It is not attached: a file brings the value in.
    halves = (
        "head -c 12 key; sleep 0.2; tail -c +13 key; echo; base64 key; cp key outputs/key; cp key copy; printf 'end'"
    )
    script = model.script(run(halves))
    environment = {
        "type": "hosted",
        "files": [{"type": "inline", "path": "key", "data": base64.b64encode(secret.encode()).decode()}],
    }
    events = list(
        cast.owner.sessions.create(agent={"model": script.name}, environment=environment, input="Go", stream=True)
    )
    live = "".join(event.delta for event in events if event.type.endswith("command_execution_output.delta"))
    assert live == f"{'*' * len(secret)}\n{'*' * len(base64.b64encode(secret.encode()))}\nend"

    run_id = events[0].session.id
    get = cast.owner.http.get
    call = cast.owner.get(f"/runs/{run_id}/tool-calls")["data"][0]
    artifact = cast.owner.sessions.artifacts.list(run_id).data[0]
    paths = [f"tool-calls/{call['id']}/output", "files/content?path=copy", "patch", "changes"]
    texts = [get(f"/api/v1/runs/{run_id}/{path}").text for path in paths]
    texts += [get(f"/v1/agents/sessions/{run_id}/artifacts/{artifact.id}/content").text, json.dumps(script.requests)]
    assert "Masked: 'copy'" in texts[2]
    for text in texts:
        assert "*" * len(secret) in text
        assert secret[:12] not in text
        assert secret[12:] not in text


def test_a_prompt_without_a_line_end_still_appears(cast, secret):
    cast.admin.add_credential(secret, "api.test")
    cast.owner.start("printf 'Contin''ue?'; sleep 60").wait_for_output("Continue?").cancel()


def test_output_that_is_cut_leaves_no_part_of_a_secret(cast, secret):
    cast.admin.add_credential(secret, "api.test")
    [output] = cast.owner.finish("yes $(cat key) | head -n 1000000", files={"key": secret}).outputs
    assert "bytes omitted" in output
    assert f"{(len(secret) + 1) * 10**6} bytes in all" in output
    assert {line.strip("*") for line in output.splitlines() if "omitted" not in line} == {""}
