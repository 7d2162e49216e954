"""What people keep outside runs is traced, and is erased whole, blanked, or said to be kept."""

import gzip
import html
from secrets import token_hex

import pytest
from allauth.account.models import EmailAddress
from allauth.socialaccount.models import SocialAccount
from playwright.sync_api import expect

from apps.accounts.tokens import issue_token
from apps.audit.log import SYSTEM
from apps.compliance.holders.records import RecordText
from apps.compliance.holders.registry import OUTSIDE_RUNS, kind_of
from apps.compliance.models import Clearing, DeletionRequest, Hit
from apps.environments.models import FolderRoot, Toolchain
from apps.llm.connecting import connect_endpoint, list_model
from apps.llm.endpoints import Endpoint
from apps.notifications.channels import add_channel
from apps.policy.document import Policy
from apps.policy.versions import current_policy, policy_version
from apps.runs.models import Halt, Run
from apps.sealing.models import BlobChunk
from tests.support.clients import inline
from tests.support.subjects import NEW_WEBHOOK

NAME = "Zoë Müller"


def holders_of(trace):
    return {hit["holder_id"]: hit["holder"] for hit in trace["hits"]}


def open_request(cast, reference="DSR-17"):
    fields = {"reference": reference, "owner": cast.officer.name, "due_on": "2030-01-01"}
    return cast.officer.post("/deletion-requests", **fields).json()["id"]


def test_a_saved_agent_and_a_template_are_found_and_erased_with_their_keys(cast, server):
    agents = cast.owner.sdk.beta.agents
    packed = inline("/workspace/list.gz", gzip.compress(NAME.encode()))
    agent = agents.create(
        model="playbook",
        name=f"Helper of {NAME}",
        instructions=f"Write to {NAME}.",
        metadata={"for": NAME},
        extra_body={"default_environment": {"type": "openai_hosted", "files": [packed]}},
    )
    template = agents.environments.templates.create(name="Base", files=[packed])
    other = agents.create(model="playbook", name="Zoltan Miller")
    trace = cast.officer.trace(NAME)
    places = [hit["context"]["where"] for hit in trace["hits"] if hit["holder_id"] == agent.id]
    assert sorted(places[:3]) == ["Its instructions", "Its metadata", "Its name"]
    assert ["list.gz" in place for place in places[3:]] == [True]
    found = holders_of(trace)
    assert set(found) == {agent.id, template.id}
    assert {(holder["owner"], holder["erasing"]) for holder in found.values()} == {(cast.owner.name, "whole")}
    assert f"Write to {NAME}." in cast.officer.web.get(found[agent.id]["url"]).text
    assert "/workspace/list.gz" in cast.officer.web.get(found[template.id]["url"]).text

    erasure = cast.officer.erase(other_ids=list(found), reason=f"{NAME} asked")
    assert erasure["receipt"]["other_ids"] == sorted(found)
    stores = {each["store"] for each in erasure["receipt"]["stores"] if "copy" not in each}
    assert stores == {"uploads", "saved_agents", "traces", "keys", "backups"}
    assert erasure["reason"] == "[…] asked"
    assert [each.id for each in agents.list()] == [other.id]
    assert agents.environments.templates.list().data == []
    assert [each for each in (*found, trace["id"]) if (server.data / "keys" / each).exists()] == []
    assert not BlobChunk.objects.filter(key_id=template.id).exists()
    assert (
        "erasure of 1 template and 1 saved agent" in cast.officer.web.get(f"/compliance/erasures/{erasure['id']}/").text
    )
    assert cast.officer.trace(NAME)["hits"] == []


def test_a_runs_receipt_lists_its_saved_agent_unless_that_is_erased_too(cast):
    agent = cast.owner.sdk.beta.agents.create(model="playbook")
    first, second = (cast.owner.start(None, agent_id=agent.id) for _ in range(2))
    [copy] = cast.officer.erase(first, until="running")["outside_copies"]
    assert (copy["label"], copy["owner"]) == (f"The saved agent {agent.id}", cast.owner.name)
    assert cast.officer.erase(second, other_ids=[agent.id], until="running")["outside_copies"] == []


def test_a_grant_for_the_whole_project_is_found_and_erased_with_the_run_that_it_was_made_in(cast):
    handle = cast.owner.start("!echo customer-4711")
    cast.reviewer.decide(handle.pending(), scope="project")
    handle.wait()
    hits = cast.officer.trace("customer-4711")["hits"]
    assert [hit["holder_id"] for hit in hits if hit["context"]["where"] == "A grant"] == [handle.id]
    cast.officer.erase(handle, until="running")
    assert not cast.project.grants.exists()


@pytest.fixture
def word(cast, model, upstream):
    """A word that is in each text kept outside runs. Some rows are made directly, to need no real folder or forge."""
    word = f"zoe{token_hex(4)}"
    admin, officer, project = cast.admin, cast.officer, cast.project
    credential = admin.add_credential("a-secret-value", f"{word}.test")
    labels = {"name": word, "metadata": {"for": word}}
    admin.http.post(f"/v1/vaults/{credential.vault_id}", json=labels).raise_for_status()
    stored = project.vaults.get().credentials.get()
    stored.name = word
    stored.metadata = {"for": word}
    stored.save()
    issue_token(user=cast.owner.user, project=project, label=word, days=None, actor=SYSTEM)
    add_channel(
        project=project, label=word, url=f"json://127.0.0.1:{upstream.plain_port}/", actor=SYSTEM, hears="requests"
    )
    admin.sdk.webhooks.create(**NEW_WEBHOOK | {"name": word})
    admin.put(f"/projects/{project}/backends/e2b", is_on=False, region=word)
    admin.put(f"/projects/{project}/backends/e2b/waivers/rehearsal", reason=word)
    waiver = {"id": "waiver_a", "control": "rehearsal", "admin": admin.name, "reason": word}
    Run.objects.filter(id=cast.owner.start(None).wait().id).update(waivers=[waiver])

    texts = dict.fromkeys(("name", "owner", "advice", "categories", "readers", "region", "retention"), word)
    officer.post(f"/projects/{project}/stores", **texts).raise_for_status()
    request = DeletionRequest.objects.get(id=open_request(cast, word))
    request.note = word
    request.receipt = {"note": word}
    request.save()
    clearing = Clearing(request=request, actor_name=officer.name)
    clearing.note = word
    clearing.save()
    erasure = officer.erase(cast.owner.start(None), reason=word, until="running")
    officer.post(f"/erasures/{erasure['id']}/copies/{erasure['outside_copies'][0]['id']}/sign-off", note=word)

    policy = {"network": {"allow": [f"{word}.test"]}, "comments": [{"list_name": "allow", "text": word}]}
    cast.set_policy(**policy, host_notes={f"{word}.test": {"why": word}})
    cast.set_policy()
    document = Policy(**policy).model_dump(mode="json")
    project.proposals.create(based_on=0, document=document, author=admin.name, status="denied")

    FolderRoot.objects.create(project=project, path=f"/srv/{word}", added_by=admin.name)
    Toolchain.objects.create(project=project, path=f"/opt/{word}", added_by=admin.name)
    project.forges.create(kind="gitea", url="https://forge.invalid", account=word)
    endpoint = Endpoint(model.url, "responses", "a-model-key", region=word)
    connect_endpoint(project=project, endpoint=endpoint, actor=SYSTEM)
    list_model(project=project, row=None, name=word, actor=SYSTEM)
    cast.set("prices", model=word, input=1, output=1)
    cast.add(word, "member")
    cast.set("owners", tools=f"{word}-{project}")
    halt = Halt(project=project, actor_id=admin.user.id, actor_name=admin.name)
    halt.reason = word
    halt.save()
    yield word
    for kind in (Halt, FolderRoot, Toolchain):
        kind.objects.filter(project=project).delete()


def test_every_text_outside_runs_is_found_and_is_blanked_or_says_why_it_stays(cast, word):
    found = holders_of(cast.officer.trace(values=[word, cast.project.slug]))
    assert {kind_of(holder_id) for holder_id in found} == {
        kind for kind in OUTSIDE_RUNS if isinstance(kind, RecordText)
    }
    for holder in found.values():
        assert holder["owner"]
        assert holder["explanation"] in html.unescape(cast.officer.web.get(holder["url"]).text)

    found = holders_of(cast.officer.trace(word))
    kept = {holder_id for holder_id, holder in found.items() if holder["erasing"] == "never"}
    assert {holder_id.partition("_")[0] for holder_id in kept} == {
        *("auth.credential", "path.root", "path.toolchain", "address.forge", "model.price", "name.model"),
        *("settings.endpoint", "settings.backend", "settings.proj"),
        *("username.user", "receipt.erasure", "receipt.request", "log.proj"),
    }
    refused = cast.officer.post("/erasures", other_ids=list(found), reason="They asked")
    assert refused.status_code == 400
    assert "can't be erased" in refused.text
    assert cast.project.vaults.get().name == word

    receipt = cast.officer.erase(other_ids=list(set(found) - kept))["receipt"]
    assert "notes" in [each["store"] for each in receipt["stores"]]
    assert set(holders_of(cast.officer.trace(word))) == kept
    # The records stay, and their pages still open.
    assert cast.project.vaults.get().credentials.get().secrets == {"value": "a-secret-value"}
    for page in ("vaults/", "backends/e2b/", "notifications/", "data/", "policy/", "policy/1/"):
        assert cast.admin.web.get(f"/projects/{cast.project}/{page}").status_code == 200, page
    assert "[erased]" in cast.admin.web.get(f"/projects/{cast.project}/backends/e2b/").text


def test_erasing_never_changes_what_the_policy_in_force_allows(cast):
    network = {"allow": ["api.test"], "deny": ["zoe-mueller.example"]}
    cast.set_policy(network=network, host_notes={"api.test": {"why": "For zoe-mueller"}})
    version = policy_version(cast.project.id, 1)
    notes, rules = f"notes.policy_{version.id}", f"rules.policy_{version.id}"
    found = holders_of(cast.officer.trace("zoe-mueller"))
    assert (found[notes]["erasing"], found[rules]["erasing"]) == ("text", "never")
    assert "in force" in cast.officer.post("/erasures", other_ids=[rules], reason="They asked").text
    cast.officer.erase(other_ids=[notes], until="running")
    _, policy = current_policy(cast.project.id)
    assert (policy.network.allow, policy.network.deny) == (network["allow"], network["deny"])
    assert policy.host_notes["api.test"].why == "[erased]"

    cast.set_policy()
    cast.officer.erase(other_ids=[rules], until="running")
    assert "zoe-mueller" not in str(policy_version(cast.project.id, 1).document)


def test_a_request_counts_what_cannot_be_erased_as_kept_and_passes_over_its_own_reference(cast):
    member = cast.add("person", "member")
    EmailAddress.objects.create(user=member.user, email="zoe@example.org")
    SocialAccount.objects.create(user=member.user, provider="oidc", uid=token_hex(4), extra_data={"name": NAME})
    request_id = open_request(cast, f"From {NAME}")
    trace = cast.officer.trace(values=[NAME, "zoe@example.org"], request_id=request_id)
    assert [hit["holder_id"] for hit in trace["hits"]] == [f"username.{member.user.id}"] * 2
    path = f"/deletion-requests/{request_id}/close"
    assert cast.officer.post(path).status_code == 400
    assert cast.officer.post(path, note="The account must stay.").json()["status"] == "closed"
    # The text around these hits was under the trace's key.
    assert [hit["context"] for hit in cast.officer.get(f"/traces/{trace['id']}")["hits"]] == [None, None]
    assert cast.officer.web.get(f"/compliance/traces/{trace['id']}/").status_code == 200


def test_a_hit_goes_when_its_owner_deletes_what_it_is_in(cast):
    agent = cast.owner.sdk.beta.agents.create(model="playbook", name=NAME)
    webhook = cast.admin.sdk.webhooks.create(**NEW_WEBHOOK | {"name": NAME})
    trace = cast.officer.trace(NAME)
    assert set(holders_of(trace)) == {agent.id, f"name.{webhook.id}"}
    cast.owner.sdk.beta.agents.delete(agent.id)
    cast.admin.sdk.webhooks.delete(webhook.id)
    assert cast.officer.get(f"/traces/{trace['id']}")["hits"] == []
    assert not Hit.objects.filter(holder_id=agent.id).exists()


@pytest.mark.parametrize("keeper", ["admin", "owner"])
def test_a_trace_neither_shows_nor_confirms_a_vaults_secret(cast, keeper):
    secret = f"tok_{token_hex(16)}"
    person = getattr(cast, keeper)
    credential = person.add_credential(secret, "api.test")
    careless = f"{NAME} {secret}"
    person.http.post(f"/v1/vaults/{credential.vault_id}", json={"name": careless}).raise_for_status()
    person.sdk.beta.agents.create(model="playbook", name=careless)
    assert cast.officer.trace(values=[secret, secret[4:20]])["hits"] == []
    trace = cast.officer.trace(NAME)
    assert len(holders_of(trace)) == 3  # the vault, the agent and the audit log
    assert secret[4:12] not in str(trace)
    for holder in holders_of(trace).values():
        assert secret[4:12] not in cast.officer.web.get(holder["url"]).text


def test_only_an_officer_of_its_project_reaches_a_text_and_only_once_a_trace_has_found_it(cast):
    vault = cast.teammate.vaults.create(name=NAME)
    agent = cast.owner.sdk.beta.agents.create(model="playbook", name=NAME)
    text_id = f"name.{vault.id}"

    def statuses(person, holder_id):
        erasing = person.post("/erasures", other_ids=[holder_id], reason="They asked")
        return person.web.get(f"/compliance/found/{holder_id}/").status_code, erasing.status_code

    assert statuses(cast.officer, text_id) == (404, 404)
    assert cast.outsider.trace(NAME)["hits"] == []
    cast.officer.trace(NAME)
    for holder_id in (text_id, agent.id):
        assert statuses(cast.outsider, holder_id) == (404, 404)
        assert statuses(cast.owner, holder_id) == (403, 403)
    for malformed in ("name.", "notes.policy_" + "9" * 27, "notes.policy_a", f"secrets.{vault.id}", vault.id):
        assert statuses(cast.officer, malformed) == (404, 404)
    assert cast.officer.web.get(f"/compliance/found/{text_id}/").status_code == 200
    assert cast.officer.post("/erasures", other_ids=[text_id], reason="They asked").is_success
    assert cast.teammate.vaults.retrieve(vault.id).name == "[erased]"


@pytest.mark.slow
def test_an_officer_opens_and_erases_them_from_the_traces_page(cast, visit):
    cast.owner.sdk.beta.agents.create(model="playbook", name="Helper", instructions=f"Write to {NAME}.")
    vault = cast.admin.vaults.create(name=NAME)
    page = visit(cast.officer, f"/compliance/traces/{cast.officer.trace(NAME)['id']}/")
    groups = page.locator(".hit-group")
    log = groups.filter(has_text="The audit log of the project")
    expect(log).to_contain_text("append-only")
    expect(log.get_by_role("checkbox", checked=True)).to_have_count(0)
    groups.filter(has_text="The saved agent Helper").get_by_role("link", name="Open").click()
    expect(page.locator("#holder")).to_contain_text(f"Write to {NAME}.")
    page.get_by_role("button", name="Go back").click()

    page.get_by_role("button", name="Preview the erasure").click()
    expect(page.locator("#to-erase tbody tr")).to_have_count(2)
    page.get_by_label("Reason").fill("They asked")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Erase for good").click()
    expect(page.get_by_role("heading", name="Receipt for the erasure of 1 saved agent and 1 text")).to_be_visible()
    assert cast.owner.sdk.beta.agents.list().data == []
    assert cast.admin.vaults.retrieve(vault.id).name == "[erased]"
