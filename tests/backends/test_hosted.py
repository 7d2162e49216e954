"""Whole runs at a provider: with the providers' real SDKs against stand-ins, and with the SDK's Docker client."""

import json

import pytest

from apps.backends.catalog import KINDS
from apps.worker.sandboxes.remote.client import ANYTHING
from apps.worker.sandboxes.remote.provider_process import ProviderProcess
from apps.worker.sandboxes.remote.tree import RemoteTree
from tests.backends.stand_ins import STAND_INS
from tests.support.engine import IMAGE
from tests.support.flow import NAME, SPELL, Flow
from tests.support.model_server import escalate, patch, run, say

pytestmark = pytest.mark.backend


def remote_stores(erasure):
    return [each for each in erasure["receipt"]["stores"] if each["store"] == "remote_sandbox"]


def test_a_run_at_a_provider_has_the_gate_the_proxy_and_a_confirmed_deletion(cast, server, model, upstream):
    cast.set_policy(network=upstream.network("api.test"))
    credential = cast.admin.add_credential("a-secret-value", upstream.entry())
    script = model.script(
        run(f'cat given; curl -so outputs/fetched -H "A: $TOKEN" {upstream.url()}', yield_time_ms=60_000),
        patch("*** Add File: /workspace/a.txt\n+patched"),
        escalate("cat a.txt; env", yield_time_ms=60_000),
        say("Done"),
    )
    with STAND_INS["runloop"]() as provider:
        cast.use("runloop", *KINDS["runloop"].lacks, options=provider.options, key=provider.key, is_default=True)
        handle = cast.owner.start(
            "Go", script, files={"given": "sent"}, network="enabled", vault_ids=[credential.vault_id]
        )
        approval = handle.rehearsed()
        assert approval["rehearsal_state"] == "unavailable"
        assert "Any command can write anywhere in the sandbox" in handle.page
        assert "change nothing" not in handle.page
        cast.reviewer.decide(approval)
        first, _, last = handle.wait().outputs
        assert first == "sent"
        assert last.split()[0] == "patched"
        assert upstream.requests[0].headers["A"] == "a-secret-value"
        assert provider.key not in last
        assert "a-secret-value" not in last
        assert not server.files_containing(provider.key)
        assert len(cast.owner.sessions.artifacts.list(handle.id).data) == 1
        assert "experimental" in handle.page
        assert [each["result"] for each in remote_stores(cast.officer.erase(handle))] == ["erased and checked"]


def test_a_provider_that_cannot_say_is_reported_as_unconfirmed(cast):
    with STAND_INS["cloudflare"]() as provider:
        cast.use("cloudflare", *KINDS["cloudflare"].lacks, options=provider.options, key=provider.key, is_default=True)
        handle = cast.owner.start("echo there").wait(seconds=200)
        assert handle.outputs == ["there\n"]
        stores = remote_stores(cast.officer.erase(handle))
    assert stores[0]["result"] == "partly out of reach"
    assert "Its deletion is unconfirmed" in json.dumps(stores[1])


def test_a_provider_is_a_way_out_for_its_files_and_for_what_setup_gave_it(cast, model):
    with STAND_INS["cloudflare"]() as provider:
        cast.use("cloudflare", *KINDS["cloudflare"].lacks, options=provider.options, key=provider.key, is_default=True)
        in_a_file = cast.owner.start(f"{SPELL} > list").wait(seconds=200)
        given = cast.owner.start("Hello", model.script(), environment={"env": {"CUSTOMER": NAME}}).wait(seconds=200)
        flow = Flow(cast.officer)
    assert flow.went_to(in_a_file, "machine") == {"Cloudflare": "seen"}
    assert flow.went_to(given, "machine") == {"Cloudflare": "possible"}
    assert "can't see: 2" in flow.left_out


def test_a_provider_process_works_over_the_sdks_real_docker_client(server, engine):
    arguments = ("tests.backends.sdk_docker_provider", "no key", {"image": IMAGE, "engine": engine.url})
    process = ProviderProcess(*arguments, lifetime_seconds=600, silence_limit=300)
    container = process.next_report()["id"]
    process.next_report()
    process.start_relaying()
    process.client.ask(ANYTHING, op="prepare", afresh=True)
    tree = RemoteTree(process.client, "workspace")
    content = bytes(range(256)) * 400
    tree.write("a/file", [content])
    with tree.reading("a/file") as file:
        assert file.read() == content
    assert engine.api.exec_start(engine.api.exec_create(container, "cat /workspace/a/file")) == content
    assert ProviderProcess(*arguments, delete=container).next_report() == {"exists": False}
    assert container not in [each["Id"] for each in engine.api.containers(all=True)]
    process.close()
