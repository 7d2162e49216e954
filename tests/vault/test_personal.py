"""A member's own vaults: who can see, change and use them, and what becomes of them when the member leaves."""

import base64
import html
import secrets

import openai
import pytest
from allauth.mfa.models import Authenticator

from apps.accounts.links import issue_link
from apps.accounts.members import add_roles, remove_member, set_active, set_roles
from apps.audit.log import SYSTEM
from apps.vault.models import Credential, Vault
from tests.releases.pages import Pages
from tests.support.cast import Cast, Person
from tests.support.clients import RunHandle
from tests.support.installation import eventually
from tests.vault.test_api import BEARER as MCP_AUTH
from tests.vault.test_api import VARIABLE
from tests.vault.test_credentials import BEARER, logins, start
from tests.ways_in import test_mcp
from tests.ways_in.test_agents_sdk import program


@pytest.fixture
def token(cast, upstream):
    cast.set_policy(network=upstream.network("api.test", "git.test"))
    return secrets.token_hex(20)


@pytest.fixture
def own(cast, upstream, token):
    return cast.owner.add_credential(token, upstream.entry())


def entries_about(cast, subject_id):
    return [each for each in cast.officer.get("/audit", limit=100)["data"] if each["subject_id"] == subject_id]


def test_a_member_keeps_a_credential_through_the_sdk_and_their_runs_and_forks_use_it(
    cast, server, upstream, token, own
):
    [vault] = cast.owner.vaults.list()
    assert vault.sandgate == {"owner": cast.owner.name}
    assert own.sandgate["attachable_by"] == [cast.owner.name]
    use = f"{BEARER} {upstream.url()}"
    handle = start(cast, own, use).wait()
    rotated = {"type": "environment_variable", "secret_value": f"{token}2"}
    cast.owner.vaults.credentials.update(own.id, vault_id=vault.id, auth=rotated)
    fork = cast.owner.post(f"/runs/{handle.id}/fork", turn_id=handle.turn.id).json()
    RunHandle(cast.owner, fork["id"]).send(use).wait()
    assert logins(upstream) == [f"Bearer {token}", f"Bearer {token}2"]
    assert server.files_containing(token) == []

    assert cast.owner.vaults.delete(vault.id).deleted
    changes = [each for each in entries_about(cast, own.id) if each["action"] != "credential.used"]
    assert [each["action"] for each in changes] == ["credential.created", "credential.rotated", "credential.revoked"]
    assert {each["details"]["owner"] for each in changes} == {cast.owner.name}


def test_an_admins_vault_is_the_projects_unless_they_ask_and_only_members_have_their_own(cast):
    personal = {"sandgate": {"personal": True}}
    shared = cast.admin.vaults.create()
    assert shared.sandgate == {"owner": None}
    assert cast.admin.vaults.create(extra_body=personal).sandgate == {"owner": cast.admin.name}
    assert [each.id for each in cast.owner.vaults.list()] == [shared.id]
    with pytest.raises(openai.PermissionDeniedError, match="role admin"):
        cast.owner.vaults.create(extra_body={"sandgate": {"personal": False}})
    with pytest.raises(openai.PermissionDeniedError, match="role member"):
        cast.reviewer.vaults.create()


def test_others_do_not_see_it_and_an_admin_can_only_see_and_revoke_it(cast, own):
    vault_path = f"/v1/vaults/{own.vault_id}"
    path = f"{vault_path}/credentials/{own.id}"
    vault_page = f"/projects/{cast.project}/vaults/{own.vault_id}/"
    page = f"{vault_page}{own.id}/"
    changes = [
        (vault_path, {"name": "Mine"}),
        (f"{vault_path}/credentials", {"name": "Another", "auth": MCP_AUTH}),
        (path, {"auth": {"type": "environment_variable", "secret_value": "another"}}),
        (path, {"sandgate": {"attachable_by": None}}),
    ]
    for person in (cast.teammate, cast.reviewer, cast.operator, cast.officer, cast.outsider):
        replies = [person.http.request(method, each) for method in ("GET", "DELETE") for each in (vault_path, path)]
        replies += [person.http.post(each, json=body) for each, body in changes]
        replies += [person.web.get(vault_page), person.web.post(page, data={"action": "revoke"})]
        assert {reply.status_code for reply in replies} == {404}
        assert list(person.vaults.list()) == []
        assert own.vault_id not in person.web.get(f"/projects/{cast.project}/vaults/").text

    admin = cast.admin
    assert [each.id for each in admin.vaults.list()] == [own.vault_id]
    assert own.vault_id in admin.web.get(f"/projects/{cast.project}/vaults/").text
    refusals = [admin.http.post(each, json=body) for each, body in changes]
    refusals += [admin.web.post(each, data={"name": "Mine", "value": "another"}) for each in (vault_page, page)]
    assert {reply.status_code for reply in refusals} == {403}
    assert "Save credential" not in admin.web.get(page).text
    assert "Revoked Deploy token" in admin.web.post(page, data={"action": "revoke"}, follow_redirects=True).text
    assert entries_about(cast, own.id)[-1]["actor"] == admin.name
    assert admin.vaults.delete(own.vault_id).deleted


@pytest.mark.parametrize(("who", "status"), [("teammate", 404), ("admin", 403)])
def test_no_way_into_a_run_lets_someone_else_use_it(cast, upstream, own, who, status):
    other = getattr(cast, who)
    use = f"{BEARER} {upstream.url()}"
    owners_run = start(cast, own, "true").wait()
    others_run = other.finish("true", network="enabled")
    attempts = [
        lambda: other.start(use, network="enabled", vault_ids=[own.vault_id]),
        lambda: other.sessions.update(others_run.id, extra_body={"vault_ids": [own.vault_id]}),
        lambda: RunHandle(other, owners_run.id).send(use),
    ]
    for attempt in attempts:
        with pytest.raises(openai.APIStatusError) as refusal:
            attempt()
        assert refusal.value.status_code == status
    assert other.post(f"/runs/{owners_run.id}/fork", turn_id=owners_run.turn.id).status_code == status
    call = {"name": "exec_command", "arguments": {"cmd": use}, "key": "a"}
    assert other.post(f"/runs/{owners_run.id}/tool-calls", **call).status_code == status

    form = {"task": use, "model": "playbook", "project": cast.project.slug, "vaults": own.vault_id}
    assert own.vault_id not in other.web.get("/runs/new/").text
    assert other.web.post("/runs/new/", data=form).status_code == 400
    assert other.web.post("/runs/new/", data=form | {"task": "true", "vaults": []}).status_code == 302

    # Even a run that somehow lists the vault gets nothing from it.
    cast.project.runs.filter(id=others_run.id).update(vault_ids=[own.vault_id])
    others_run.send(use).wait()
    assert [each.strip() for each in logins(upstream)] == ["Bearer"]


def test_a_reviewer_learns_that_a_run_has_one_but_not_its_name(cast, own):
    handle = start(cast, own, "true").wait()
    assert "Services" in handle.page
    page = html.unescape(cast.reviewer.web.get(f"/runs/{handle.id}/").text)
    assert f"one of {cast.owner.name}'s own" in page
    assert "Services" not in page


def test_it_stays_in_its_project(cast, own):
    elsewhere = Cast(cast.url).project
    add_roles(user=cast.owner.user, project=elsewhere, roles=["member"], actor=SYSTEM)
    with pytest.raises(openai.NotFoundError):
        Person(cast.url, cast.owner.user, elsewhere).start(vault_ids=[own.vault_id])


def test_it_names_its_hosts_and_cannot_be_shared(cast):
    credentials = cast.owner.vaults.credentials
    vault = cast.owner.vaults.create()
    with pytest.raises(openai.BadRequestError, match="must name its hosts"):
        credentials.create(vault.id, name="a", auth=VARIABLE | {"networking": {"type": "unrestricted"}})
    shared = {"sandgate": {"attachable_by": [cast.owner.name, cast.teammate.name]}}
    with pytest.raises(openai.BadRequestError, match="Only its owner"):
        credentials.create(vault.id, name="a", auth=VARIABLE, extra_body=shared)
    assert list(credentials.list(vault.id)) == []


def test_an_mcp_server_gets_it_only_from_its_owners_runs_and_cannot_echo_it(cast, model, mail):
    test_mcp.allow(cast, mail, tools=test_mcp.READS)
    mail.valid_token = "plain words as a password"
    vault = cast.owner.vaults.create()
    auth = {"type": "static_bearer", "token": mail.valid_token, "mcp_server_url": mail.url}
    own = cast.owner.vaults.credentials.create(vault.id, name="Mail", auth=auth)
    script = model.script(test_mcp.use("whoami"))
    tool = mail.tool(credential_id=own.id, required=True)
    test_mcp.start(cast, script, tool, vault_ids=[vault.id]).wait()
    assert script.results == ["You sent Bearer " + "*" * len(mail.valid_token)]

    mail.logins.clear()
    saved = cast.owner.sdk.beta.agents.create(model=model.script().name, tools=[tool])
    session = cast.admin.sessions.create(agent_id=saved.id, environment={"type": "none"}, input="Go.")
    assert "No vault of this run has" in RunHandle(cast.admin, session.id).wait().turn.error.message
    assert mail.logins == []


@pytest.mark.slow
def test_the_agents_sdk_client_attaches_it(cast, model, upstream, token, own):
    source = """
async def main():
    options = SandgateOptions(vault_ids=[os.environ["VAULT"]], environment={"network": {"access": "enabled"}})
    async with await client.create(options=options) as session:
        print((await session.exec(os.environ["USE"])).exit_code)
"""
    started = program(cast, model, source, VAULT=own.vault_id, USE=f"{BEARER} {upstream.url()}")
    started.finish()
    assert logins(upstream) == [f"Bearer {token}"]


def test_git_offers_ones_own_token_before_the_projects(cast, upstream, token):
    _, url = upstream.repository("private-own", {"a.txt": "cloned\n"})
    shared = cast.admin.add_credential("the-projects-token", upstream.entry("git.test"), variable="SHARED")
    own = cast.owner.add_credential(token, upstream.entry("git.test"))
    cast.owner.finish("true", workspace=[{"type": "git", "url": url}], vault_ids=[shared.vault_id, own.vault_id])
    assert logins(upstream)[-1] == "Basic " + base64.b64encode(f"x-access-token:{token}".encode()).decode()


LEAVINGS = {
    "removed": lambda cast: remove_member(user=cast.owner.user, project=cast.project, actor=SYSTEM),
    "deactivated": lambda cast: set_active(user=cast.owner.user, active=False, actor=SYSTEM),
    "no longer a member": lambda cast: set_roles(
        user=cast.owner.user, project=cast.project, roles=["reviewer"], actor=SYSTEM
    ),
}


@pytest.mark.parametrize("how", LEAVINGS)
def test_a_run_that_outlasts_its_owners_access_loses_their_credential(cast, server, upstream, token, own, how):
    handle = start(cast, own, f"{BEARER} -N --rate 10/s {upstream.url()}[1-600]")
    assert eventually(lambda: logins(upstream))[0] == f"Bearer {token}"
    LEAVINGS[how](cast)
    count = len(upstream.requests) + 1  # One request may have been under way.
    assert all("sandgate_placeholder_" in each for each in eventually(lambda: logins(upstream)[count:]))
    cast.operator.post(f"/runs/{handle.id}/stop", reason="It would go on calling during the next test")
    RunHandle(cast.operator, handle.id).wait("stopped")

    is_kept = how == "no longer a member"
    assert (server.data / "keys" / own.id).exists() == is_kept
    assert Vault.objects.filter(id=own.vault_id).exists() == (how != "removed")
    revocations = [each for each in entries_about(cast, own.id) if each["action"] == "credential.revoked"]
    assert [how in each["details"]["cause"] for each in revocations] == ([] if is_kept else [True])


def test_leaving_one_project_spares_the_projects_vaults_and_ones_own_elsewhere(cast, own):
    other = Cast(cast.url)
    shared = other.admin.add_credential("a-secret-value", "api.test")
    add_roles(user=cast.owner.user, project=other.project, roles=["admin"], actor=SYSTEM)
    remove_member(user=cast.owner.user, project=other.project, actor=SYSTEM)
    assert Credential.objects.filter(id__in=[own.id, shared.id]).count() == 2


@pytest.mark.parametrize("case", ["from an admin", "from the server", "behind a second factor"])
def test_a_password_link_gives_an_admin_no_way_to_it(cast, own, case):
    user = cast.owner.user
    if case == "behind a second factor":
        Authenticator.objects.create(user=user, type=Authenticator.Type.TOTP, data={})
    link = issue_link(user=user, issuer=None if case == "from the server" else cast.admin.user)
    pages = Pages(cast.url)
    is_revoked = case == "from an admin"
    assert ("This also revokes the credentials" in pages.http.get(link).text) == is_revoked
    assert Credential.objects.filter(id=own.id).exists()
    pages.submit(link, password="correct horse battery")
    assert Credential.objects.filter(id=own.id).exists() != is_revoked
    assert cast.owner.http.get("/v1/vaults").status_code == (401 if is_revoked else 200)


def test_a_credentials_variable_cannot_keep_a_script_from_being_pinned(cast):
    own = cast.owner.add_credential(secrets.token_hex(20), "api.test", variable="SCRIPT")
    handle = cast.owner.start('echo "echo hidden" > $SCRIPT\n!sh $SCRIPT', vault_ids=[own.vault_id])
    assert list(handle.pending()["files"].values()) == ["echo hidden\n"]
