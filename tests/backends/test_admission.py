import itertools

import openai
import pytest

from apps.backends.selectors import backends_of
from apps.proving.advice import advise


def refusal(cast, **fields):
    with pytest.raises(openai.APIStatusError) as raised:
        cast.owner.start("true", **fields)
    return raised.value.status_code, raised.value.body["message"]


def test_a_run_that_needs_what_its_backend_lacks_is_refused_until_each_control_is_waived(cast):
    local = {"options": {"backend": "local-unix"}}
    assert refusal(cast, options={"backend": "podman"})[0] == 400
    assert refusal(cast, **local)[1].startswith("This project doesn't have the backend local-unix")
    cast.use("local-unix", "isolation", "network_control", "proof_of_deletion")
    status, message = refusal(cast, **local)
    assert status == 403
    assert "protected_paths (the mode is workspace-write)" in message
    assert "rehearsal" in message
    assert "isolation" not in message
    assert "credential_proxy" not in message
    cast.set_policy(sandbox_mode="danger-full-access", rehearsal=False)
    vault_id = cast.admin.add_credential("a-secret-value", "api.test").vault_id
    assert "credential_proxy (the run has a vault)" in refusal(cast, **local, vault_ids=[vault_id])[1]
    handle = cast.owner.start("true", **local).wait("waiting")
    waived = [each["control"] for each in handle.session.sandgate["waivers"]]
    assert waived == ["isolation", "network_control", "proof_of_deletion"]

    path = f"/api/v1/projects/{cast.project}/backends/local-unix/waivers/isolation"
    assert cast.admin.http.delete(path).status_code == 204
    assert "can't enforce isolation" in handle.cancel().wait().send("true").wait().turn.error.message
    actions = [entry["action"] for entry in cast.officer.get("/audit", limit=100)["data"]]
    assert {"backend.configured", "waiver.granted", "waiver.withdrawn"} <= set(actions)


def test_a_backend_refuses_an_environment_that_it_cannot_make(cast):
    assert "only docker can" in refusal(cast, environment={"packages": {"system": ["jq"]}})[1]
    cast.use("docker", options={"image": "one two"}, is_default=True)
    assert refusal(cast, options={"image": "three"}) == (403, "The project's images for docker are: one, two.")
    cast.use("bubblewrap", is_on=False)
    assert "doesn't have the backend bubblewrap" in refusal(cast, options={"backend": "bubblewrap"})[1]
    cast.officer.put(f"/projects/{cast.project}/residency", regions="eu")
    assert "the backend executor declares no region" in refusal(cast, options={"backend": "executor"})[1]
    cast.use("executor", region="EU")
    assert cast.owner.start("true", options={"backend": "executor"}).wait("waiting")


def test_a_providers_key_is_in_a_vault_that_no_run_can_attach_and_never_follows_a_new_address(cast):
    path = f"/api/v1/projects/{cast.project}/backends/e2b"
    assert "Enter the provider's key" in cast.admin.http.put(path, json={}).text
    reply = cast.admin.http.put(path, json={"key": "the-providers-key"})
    assert reply.json()["is_experimental"]
    assert "the-providers-key" not in reply.text
    [vault] = cast.owner.vaults.list()
    assert refusal(cast, vault_ids=[vault.id])[0] == 403
    assert cast.admin.http.put(path, json={"options": {"template": "mine"}}).status_code == 200
    assert "its address changed" in cast.admin.http.put(path, json={"options": {"api_url": "https://a.test"}}).text
    assert "is not an option of e2b" in cast.admin.http.put(path, json={"options": {"colour": "red"}}).text


def test_four_answers_lead_to_the_smallest_environment(cast):
    def suggested(*answers):
        named = dict(zip(("shell", "must_persist", "operator", "reach"), answers, strict=True))
        return advise(backends, **named).environment

    backends = backends_of(cast.project.id)
    assert suggested("no", True, "provider", "anywhere") == "none"
    assert suggested("yes", True, "us", "ours") == suggested("yes", True, "provider", "anywhere") == "bubblewrap"
    assert suggested("packages", True, "us", "ours") == "docker"
    assert suggested("kernel", True, "us", "ours") == "microvm"
    assert suggested("containers", True, "us", "ours") == "microvm-docker"
    assert suggested("yes", True, "developer", "ours") == "executor"
    assert backends[suggested("yes", False, "provider", "anywhere")].kind.is_experimental
    for shell, persists in itertools.product(("yes", "packages", "kernel", "containers"), (True, False)):
        assert not backends[suggested(shell, persists, "provider", "ours")].kind.is_experimental
