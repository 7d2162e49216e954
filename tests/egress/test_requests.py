"""Requests that the proxy reads and judges one by one. What got through is checked at the server."""

import json
import shlex

import pytest

from apps.egress.models import RequestRecord
from tests.support.installation import eventually
from tests.support.pushing import MAIN, NEW_BRANCH, Pusher, requests_of

CURL = "curl -sS --path-as-is"
JSON = "-H 'Content-Type: application/json'"


def arrived(upstream):
    return [(seen.method, seen.path) for seen in upstream.requests]


def rule(decision, method, path, host="api.test"):
    return {"host": host, "methods": [method], "path": path, "decision": decision}


def api_call(pusher, method, path, **body):
    url = f"{pusher.gitea.url}/api/v1/repos/{pusher.repository.path}{path}"
    data = f"{JSON} -d {shlex.quote(json.dumps(body))}" if body else ""
    return f'{CURL} -X {method} -H "Authorization: token $TOKEN" {data} {url}'


@pytest.mark.parametrize("is_plain", [False, True])
def test_rules_judge_each_request_by_method_and_path(cast, upstream, is_plain):
    rules = [rule("deny", "*", "/admin/**"), rule("deny", "DELETE", "/**")]
    cast.set_policy(network=upstream.network("api.test", requests=rules))
    base = f"http://api.test:{upstream.plain_port}" if is_plain else upstream.url(path="")
    refused = [
        f"{base}/admin/users",
        f"{base}/x/%2e%2e/ADMIN",
        f"-X DELETE {base}/x",
        f"-d a=b -H 'X-HTTP-Method-Override: DELETE' {base}/x",
        f"-d _method=delete {base}/x",
        f"-d _method=delete -H 'Content-Type: application/x-www-form-urlencoded; a=b' {base}/x",
        f"--proxytunnel {base}/admin",
    ]
    commands = [f"{CURL} {base}/first {base}/admin {base}/third", f"{CURL} -d a=b {base}/form"]
    handle = cast.owner.finish("\n".join([*commands, *(f"{CURL} {each}" for each in refused)]), network="enabled")
    assert arrived(upstream) == [("GET", "/first"), ("GET", "/third"), ("POST", "/form")]
    assert upstream.requests[-1].body == b"a=b"
    for output in handle.outputs[2:]:
        assert output.startswith("Sandgate did not send this request. It matches the rule 'deny ")
    listed = [(each["path"], each["verdict"], each["status"]) for each in requests_of(handle)]
    assert listed[:2] == [("/first", "allowed", 200), ("/admin", "refused", None)]
    assert "/admin/users" in cast.owner.web.get(f"/runs/{handle.id}/network/").text


def test_an_approval_covers_one_request_with_its_body_once(cast, upstream):
    cast.set_policy(network=upstream.network("api.test", requests=[rule("ask", "POST", "/send")]))
    post = f"{CURL} {upstream.url(path='/send?to=a')} -d"
    handle = cast.owner.start(f"{post} one\n{post} one\n{post} two", network="enabled")
    first = handle.pending()
    action = first["action"]
    assert (first["kind"], action["method"], action["host"], action["path"]) == (
        "request",
        "POST",
        "api.test",
        "/send?to=a",
    )
    assert first["request"]["body"] == "one"
    assert upstream.requests == []
    assert cast.reviewer.decide(first, scope="run").status_code == 400
    cast.reviewer.decide(first)

    again = eventually(lambda: (pending := handle.pending())["id"] != first["id"] and pending)
    cast.reviewer.decide(again, "deny", reason="Once is enough")
    other = eventually(lambda: (pending := handle.pending())["id"] != again["id"] and pending)
    assert other["request"]["body"] == "two"
    cast.reviewer.decide(other)
    assert "Once is enough" in handle.wait().outputs[1]
    assert [seen.body for seen in upstream.requests] == [b"one", b"two"]


def test_registries_can_be_read_after_setup_only_if_the_policy_and_the_run_say_so(cast, upstream):
    install = "pip install --quiet greeter && greet"
    cast.set_policy(network=upstream.network(unlisted="deny"))
    assert cast.owner.finish(f"{CURL} {upstream.url('pypi.test')}", network="enabled").exit_codes == [56]
    cast.as_new_project(network=upstream.network())
    assert cast.owner.finish(f"{CURL} {upstream.url('pypi.test')}").exit_codes == [56]
    assert upstream.requests == []

    url = upstream.url("pypi.test", "/upload")
    writes = [f"-d x {url}", f"-X GET -d x {url}", f"-H 'Upgrade: websocket' {url}", f"'{url}?_method=PUT'"]
    like_git = f"-o /dev/null '{upstream.url('pypi.test', '/simple/info/refs?service=git-upload-pack')}' --next -sS"
    writes.append(f"{like_git} -H 'Content-Type: application/x-git-upload-pack-request' -d x {url}/git-upload-pack")
    handle = cast.owner.finish("\n".join([install, *(f"{CURL} {each}" for each in writes)]), network="enabled")
    assert handle.outputs[0] == "hello from pip\n"
    for output in handle.outputs[1:]:
        assert "The policy lets package registries be read, and no more." in output
    assert handle.approvals == []
    assert all(seen.path.startswith("/simple/") for seen in upstream.requests)


def test_a_forges_api_can_be_read_and_every_way_to_write_through_it_asks(cast, upstream, gitea):
    pusher = Pusher(cast, upstream, gitea)
    pusher.repository.push({"b.txt": "x\n"}, branch="other")
    before = pusher.repository.refs()
    fetch_type = "-H 'Content-Type: application/x-git-upload-pack-request'"
    writes = [
        api_call(pusher, "POST", "/contents/new.txt", content="eA=="),
        api_call(pusher, "DELETE", "/branches/other"),
        api_call(pusher, "POST", "/tags", tag_name="v1"),
        api_call(pusher, "POST", "/contents/git-upload-pack?content=eA==") + f" {fetch_type} -d 0000",
        api_call(pusher, "POST", "/contents/info/lfs/objects/batch", operation="download"),
    ]
    handle = pusher.start(api_call(pusher, "GET", "/branches/other"), "git fetch --quiet", *writes)
    approvals = pusher.deny_all(handle)
    assert json.loads(handle.outputs[0])["name"] == "other"
    assert handle.exit_codes[1] == 0
    assert [approval["kind"] for approval in approvals] == ["request"] * len(writes)
    assert pusher.repository.refs() == before

    cast.reviewer.decide(handle.send(writes[1]).pending())
    handle.wait()
    assert list(pusher.repository.refs()) == [MAIN]


def test_only_the_posts_that_surely_read_pass_at_a_forge(cast, upstream):
    _, url = upstream.repository("reads", {"a.txt": "x\n"})
    cast.set_policy(network=upstream.network("git.test"), approval_policy="never")
    bodies = {
        ("/graphql", '{"query": "{ viewer { login } }"}'): True,
        ("/graphql", '{"query": "mut\\u0061tion { x }"}'): False,
        ("/graphql", '{"query": "mutation { x }", "query": "{ x }"}'): False,
        ("/graphql?query=mutation", '{"query": "{ x }"}'): False,
        ("/graphql", '[{"query": "{ x }"}]'): False,
        ("/r.git/info/lfs/objects/batch", '{"operation": "download", "objects": []}'): True,
        ("/r.git/info/lfs/objects/batch", '{"operation": "upload", "objects": []}'): False,
    }
    commands = [f"{CURL} {JSON} -d '{body}' '{upstream.url('git.test', path)}'" for path, body in bodies]
    handle = cast.owner.finish("\n".join(commands), network="enabled", workspace=[{"type": "git", "url": url}])
    assert [output == "hello\n" for output in handle.outputs] == list(bodies.values())
    as_form = commands[0].replace("application/json", "application/x-www-form-urlencoded; a=json")
    assert "It can change something on a forge." in handle.send(as_form).wait().outputs[-1]


def test_a_host_that_the_agent_clones_from_becomes_a_forge(cast, upstream):
    _, url = upstream.repository("found", {"a.txt": "x\n"})
    cast.set_policy(network=upstream.network("git.test"), approval_policy="never")
    credential = cast.admin.add_credential("a-token-for-the-host", upstream.entry("git.test"))
    post = f"{CURL} -d x {upstream.url('git.test', '/api/v1/x')}"
    handle = cast.owner.finish(
        f"{post}\ngit clone -q {url}\n{post}", network="enabled", vault_ids=[credential.vault_id]
    )
    assert handle.outputs[0] == "hello\n"
    assert "It can change something on a forge." in handle.outputs[2]


def test_nothing_but_http_reaches_a_forge(cast, upstream):
    _, url = upstream.repository("ssh", {"a.txt": "x\n"})
    cast.set_policy(network=upstream.network("git.test"))
    speak = "curl -sS --proxytunnel -x $HTTP_PROXY -m 20 telnet://git.test:" + str(upstream.plain_port)
    lines = ["SSH-2.0-OpenSSH", "0032git-receive-pack /r.git"]
    commands = [f"printf '{line}\\r\\n' | {speak}" for line in lines]
    handle = cast.owner.finish("\n".join(commands), network="enabled", workspace=[{"type": "git", "url": url}])
    for output in handle.outputs:
        assert "Only HTTP and HTTPS can go to this host" in output


def test_with_artifact_review_a_push_to_a_host_that_is_no_known_forge_asks_too(cast, upstream, gitea):
    repository = gitea.repository({"app.txt": "one\n"})
    cast.as_new_project(network={**upstream.network(), "allow": [gitea.entry]}, artifact_review=True)
    url = repository.url.replace("://", f"://x:{gitea.token()}@")
    handle = cast.owner.start(f"git init -q r && cd r && {NEW_BRANCH} && git push {url} fix", network="enabled")
    assert handle.pending()["kind"] == "push"
    assert list(repository.refs()) == [MAIN]


def test_a_new_rule_closes_a_tunnel_that_is_not_read(cast, upstream):
    cast.set_policy(network=upstream.network("api.test"))
    handle = cast.owner.start(f"{CURL} -N {upstream.url(path='/forever')}", network="enabled")
    handle.wait_for_output("tick")
    cast.set_policy(network=upstream.network("api.test", requests=[rule("deny", "POST", "/**")]))
    [connection] = handle.wait().connections
    assert connection["because"] == "It was closed, because requests to its host are now judged one by one."


def test_a_registry_is_on_the_data_map_only_if_more_than_reading_it_was_allowed(cast, upstream):
    def contacted_after(command, network):
        cast.as_new_project(network=network)
        handle = cast.owner.finish(f"{CURL} {command} {upstream.url('pypi.test')}", network="enabled")
        assert handle.outputs == ["hello\n"]
        found = {each["store"]: each["copies"] for each in cast.officer.get(f"/runs/{handle.id}/data-map")["data"]}
        return [copy["detail"] for copy in found.get("contacted_hosts", [])]

    assert contacted_after("", upstream.network()) == []
    assert contacted_after("-d x", upstream.network("pypi.test")) == ["pypi.test"]
    assert contacted_after("-d x", upstream.network(requests=[rule("allow", "POST", "/", "pypi.test")])) == [
        "pypi.test"
    ]


def test_a_trace_finds_a_value_in_a_requests_path_and_an_erasure_removes_it(cast, upstream):
    cast.as_new_project(network=upstream.network())
    handle = cast.owner.finish(f"{CURL} {upstream.url('pypi.test')}case$((400000 + 56789))", network="enabled")
    hits = cast.officer.get(f"/traces/{cast.officer.trace('case456789')['id']}/hits")["data"]
    assert "network" in {hit["store"] for hit in hits}
    cast.officer.erase(handle)
    assert not RequestRecord.objects.filter(run_id=handle.id).exists()
