"""Adding a token of one's own from a pasted address."""

import secrets

import pytest
from playwright.sync_api import expect

from apps.vault.forge_tokens import hosts_for, pasted_host, variable_for
from apps.vault.models import Vault
from apps.vault.shapes import variable_name
from tests.support.pushing import NEW_BRANCH, Pusher


@pytest.mark.parametrize(
    ("pasted", "hosts", "variable"),
    [
        (" GitHub.com ", ["github.com", "api.github.com"], "GITHUB_TOKEN"),
        ("https://me:pw@www.github.com/team/app/pull/1?a=b", ["github.com", "api.github.com"], "GITHUB_TOKEN"),
        ("git@gitlab.example.com:team/app.git", ["gitlab.example.com"], "GITLAB_TOKEN"),
        ("ssh://git@gitea.example.com:2222/team/app.git", ["gitea.example.com"], "GITEA_TOKEN"),
        ("https://code.example.com:443/", ["code.example.com"], "CODE_EXAMPLE_COM_TOKEN"),
        ("code.example.com:3000/team/app", ["code.example.com:3000"], "CODE_EXAMPLE_COM_3000_TOKEN"),
        ("https://10.0.0.7/team", ["10.0.0.7"], "TOKEN_10_0_0_7"),
        ("codex.example.com", ["codex.example.com"], "TOKEN_CODEX_EXAMPLE_COM"),
    ],
)
def test_a_pasted_address_gives_the_hosts_and_a_variable(pasted, hosts, variable):
    assert hosts_for(pasted_host(pasted)) == hosts
    assert variable_name(variable_for(hosts[0], taken=set())) == variable


@pytest.mark.parametrize(
    ("pasted", "words"),
    [
        ("http://me:hunter2@forge.example/a", "only over HTTPS"),
        ("https://me:hunter2@forge.example:port/a", "not an address"),
        ("https:///team/app", "names no host"),
        ("ghp_hunter2" + "x" * 29, "looks like a token"),
        ("*.example.com", "exact hosts"),
    ],
)
def test_a_bad_address_is_refused_without_quoting_a_login(pasted, words):
    with pytest.raises(ValueError, match=words) as refusal:
        pasted_host(pasted)
    assert "hunter2" not in str(refusal.value)


def test_adding_a_token_again_replaces_it_and_another_forge_gets_its_own_variable(cast):
    def add(host, value):
        form = {"adds": "token", "host": host, "token": value}
        return cast.owner.web.post(f"/projects/{cast.project}/vaults/", data=form, follow_redirects=True).text

    assert "look like a token" in add("gitlab.com", "a password")
    newer = secrets.token_hex(20)
    replaced = add("https://gitlab.com/team", newer)
    assert "Replaced your token for gitlab.com, as GITLAB_TOKEN." in replaced
    assert "look like a token" not in replaced
    assert "as GITLAB_EXAMPLE_COM_TOKEN." in add("gitlab.example.com", newer)
    stored = Vault.objects.get(project=cast.project).credentials.all()
    assert [each.secrets for each in stored] == [{"value": newer}] * 2


def test_a_member_adds_a_token_in_the_browser_and_clones_a_private_repository(cast, gitea, upstream, visit):
    cast.set_policy(network={**upstream.network(), "allow": [gitea.entry]})
    repository = gitea.repository({"a.txt": "from the forge\n"}, is_private=True)
    value = gitea.token()
    page = visit(cast.owner, "/runs/new/")
    page.get_by_role("link", name="add a token of your own").click()
    page.get_by_label("Forge", exact=True).fill(repository.url)
    page.get_by_label("Token", exact=True).fill(f" {value} ")
    page.get_by_role("button", name="Add token").click()
    expect(page.get_by_text(f"Added your token for {gitea.entry}")).to_be_visible()
    assert value not in page.content()

    page.goto(f"{cast.url}/runs/new/")
    page.get_by_label("Task").fill(f"git clone -q {repository.url} app && cat app/a.txt")
    page.get_by_label("Model", exact=True).fill("playbook")
    page.get_by_label("Network after setup").select_option("enabled")
    page.get_by_label("My tokens (your own)").check()
    page.get_by_role("button", name="Start run").click()
    expect(page.get_by_text("from the forge").first).to_be_attached()


def test_start_again_offers_a_token_that_was_added_after_a_clone_failed(cast, gitea, upstream):
    cast.as_new_project(network=upstream.network())
    repository = gitea.repository({"a.txt": "one\n"}, is_private=True)
    failed = cast.admin.finish("true", workspace=[{"type": "git", "url": repository.url}])
    assert failed.state == "failed"
    for person in (cast.admin, cast.owner):
        form = {"adds": "token", "host": repository.url, "token": gitea.token()}
        person.web.post(f"/projects/{cast.project}/vaults/", data=form)
    page = cast.admin.web.get(f"/runs/{failed.id}/again/").text
    assert "My tokens (your own)" in page
    assert [vault.owner for vault in cast.project.vaults.all() if vault.id in page] == [cast.admin.user]


@pytest.mark.slow
def test_a_member_pushes_with_their_own_token_and_approves_it_themselves(cast, gitea, upstream):
    pusher = Pusher(cast, upstream, gitea)
    pusher.credential = cast.owner.add_credential(gitea.token(), gitea.entry)
    pusher.set_policy(owner_approves=["push"])
    handle = pusher.start(NEW_BRANCH, "git push origin fix")
    approval = handle.pending()
    assert "refs/heads/fix" not in pusher.repository.refs()
    assert cast.owner.decide(approval).status_code == 200
    assert handle.wait().exit_codes == [0, 0]
    assert pusher.repository.refs()["refs/heads/fix"] == approval["action"]["refs"][0]["new"]
