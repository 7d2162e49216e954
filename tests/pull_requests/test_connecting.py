"""An admin connects a forge."""

import html

import pytest

from apps.forges.selectors import connected_hosts
from apps.sealing import keys
from tests.support.pull_requests import Proposer


def connect(cast, forge, **fields):
    body = {"kind": forge.kind, "url": forge.url, **fields}
    return cast.admin.post(f"/projects/{cast.project}/forges", **body)


def refusal(cast, forge, **fields):
    reply = connect(cast, forge, **fields)
    assert reply.status_code == 400, reply.text
    assert fields["token"] not in reply.text
    assert connected_hosts(cast.project.id) == []
    return reply.json()["error"]["message"]


def test_a_token_is_never_shown_and_can_be_replaced_or_removed(cast, upstream, gitea, server):
    cast.set_policy(network=upstream.network())
    forges = f"/projects/{cast.project}/forges"
    token = gitea.token()
    first = connect(cast, gitea, kind="forgejo", url=f"{gitea.url.upper()}/", token=f" {token}\n").json()
    assert (first["url"], first["account"]) == (gitea.url, "robot")
    assert connected_hosts(cast.project.id) == ["forge.test"]

    page = cast.admin.web.get(f"{forges}/").text
    assert gitea.url in page
    assert token not in page + str(cast.admin.get(forges)) + str(cast.officer.get("/audit"))
    assert server.files_containing(token) == []

    assert connect(cast, gitea, token="a-wrong-token").status_code == 400
    assert cast.admin.get(forges)["data"] == [first]
    second = connect(cast, gitea, token=gitea.token()).json()
    assert cast.admin.get(forges)["data"] == [second]
    assert not keys.read_stored(first["id"])

    assert cast.admin.http.delete(f"/api/v1{forges}/{second['id']}").status_code == 204
    assert cast.admin.get(forges)["data"] == []
    assert not keys.read_stored(second["id"])


def test_the_token_is_not_in_a_sandbox_and_is_masked_if_a_file_brings_it(cast, upstream, gitea):
    proposer = Proposer(cast, upstream, gitea)
    search = "{ env; cat .git/config; } | grep -c -F -f found.txt || true"
    handle = proposer.finish(search, "cat found.txt", files={"found.txt": proposer.token})
    assert handle.outputs[-2:] == ["0\n", "*" * len(proposer.token)]


def test_connecting_says_what_is_wrong(cast, upstream, gitea, github, gitlab):
    token = gitea.token()
    assert "private address" in refusal(cast, gitea, url=f"https://127.0.0.1:{gitea.port}", token=token)
    cast.set_policy(network=upstream.network(deny=["forge.test"]))
    assert "The policy denies forge.test" in refusal(cast, gitea, token=token)

    cast.set_policy(network=upstream.network())
    assert "wrong, expired or revoked" in refusal(cast, gitea, token="a-wrong-token")
    assert "read:user" in refusal(cast, gitea, token=gitea.token("write:repository"))
    assert "the scope repo" in refusal(cast, github, token=github.token("gist"))
    assert "the scope api" in refusal(cast, gitlab, token=gitlab.token("read_api"))
    assert "no API of GitLab" in refusal(cast, gitea, kind="gitlab", token=token)
    assert "does not answer as Gitea does" in refusal(cast, gitea, url=upstream.url(), token=token)
    assert "certificate" in refusal(cast, gitea, url=upstream.url("wrong.test"), token=token)


@pytest.mark.parametrize(
    "url",
    [
        "http://forge.test",
        "a:b@forge.test",
        "https://a:b@forge.test",
        "https://forge.test/../a",
        "https://forge.test?a",
    ],
)
def test_an_address_is_a_plain_https_one(cast, gitea, url):
    assert "give the" in refusal(cast, gitea, url=url, token="a-long-token")


def test_the_page_keeps_the_address_and_not_the_token_after_a_refusal(cast, upstream, gitea):
    cast.set_policy(network=upstream.network())
    typed = {"kind": "gitea", "url": gitea.url, "token": "a-wrong-token"}
    reply = cast.admin.web.post(f"/projects/{cast.project}/forges/", data=typed)
    assert reply.status_code == 400
    assert "wrong, expired or revoked" in html.unescape(reply.text)
    assert f'value="{gitea.url}"' in reply.text
    assert "a-wrong-token" not in reply.text


def test_the_page_takes_an_address_without_its_scheme_and_says_what_it_has_not_checked(cast, upstream, gitea):
    cast.set_policy(network=upstream.network())
    forges = f"/projects/{cast.project}/forges"
    typed = {"kind": "gitea", "url": gitea.entry, "token": gitea.token()}
    reply = cast.admin.web.post(f"{forges}/", data=typed, follow_redirects=True)
    assert "Whether it may push to a repository is checked" in reply.text
    assert [each["url"] for each in cast.admin.get(forges)["data"]] == [gitea.url]


def test_a_repositorys_address_is_answered_with_what_to_give(cast, upstream, gitea, github):
    cast.set_policy(network=upstream.network())
    for forge in (gitea, github):
        url = forge.repository({"a": "b"}).url
        for typed in (url, url.removesuffix(".git")):
            assert "front page, not a repository's" in refusal(cast, forge, url=typed, token=forge.token())
