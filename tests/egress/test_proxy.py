import pytest

from tests.support.installation import eventually
from tests.support.model_server import run

CURL = "curl -sS"


def verdicts(handle):
    return [(each["host"], each["verdict"], each["cause"]) for each in handle.connections]


@pytest.mark.slow
def test_curl_pip_npm_git_and_fetch_reach_an_allowed_host_with_verification_on(cast, upstream):
    hosts = ("api.test", "pypi.test", "npm.test", "git.test")
    cast.set_policy(network=upstream.network(*hosts))
    _, repository = upstream.repository("tools", {"a.txt": "hello from git\n"})
    commands = [
        f"{CURL} {upstream.url()}",
        f"{CURL} -d a=b http://api.test:{upstream.plain_port}/form?x=1",
        "pip install --quiet greeter && greet",
        "npm install --silent --no-audit greeter && node -p 'require(\"greeter\")'",
        f"git clone --quiet {repository} && cat tools/a.txt",
        f"node -e 'fetch(\"{upstream.url()}\").then(r => r.text()).then(t => process.stdout.write(t))'",
    ]
    # With a credential for them, the proxy ends TLS itself.
    credential = cast.admin.add_credential("not-used-here", *map(upstream.entry, hosts))
    for vault_ids in ([], [credential.vault_id]):
        handle = cast.owner.finish("\n".join(commands), network="enabled", vault_ids=vault_ids)
        greetings = ["hello", "hello", "hello from pip", "hello from npm", "hello from git", "hello"]
        assert handle.outputs == [f"{text}\n" for text in greetings]
        assert {verdict for _, verdict, _ in verdicts(handle)} == {"allowed"}
    form = next(seen for seen in upstream.requests if seen.method == "POST")
    assert (form.path, form.body, form.headers["Proxy-Connection"]) == ("/form?x=1", b"a=b", None)


@pytest.mark.parametrize(
    ("network", "policy", "reason", "remedy"),
    [
        (None, {}, "This run's network is disabled", "allowed_domains"),
        (["other.test"], {}, "isn't among this run's allowed domains", "allowed_domains"),
        ("enabled", {"deny": ["**.API.test."]}, "The policy denies **.api.test", "network.deny"),
        (["api.test"], {"allow": [], "unlisted": "deny"}, "doesn't list api.test", "network.allow"),
    ],
)
def test_a_refusal_is_at_once_and_names_the_setting_that_would_allow_it(
    cast, upstream, model, network, policy, reason, remedy
):
    cast.set_policy(network=upstream.network("api.test") | policy)
    script = model.script(run(f"{CURL} {upstream.url()}; {CURL} {upstream.url()}"))
    handle = cast.owner.finish(model=script, network=network)
    assert upstream.requests == []
    assert handle.approvals == []
    assert verdicts(handle) == [("api.test", "refused", "policy")] * 2
    assert "403" in script.results[0]
    assert reason in script.results[0]
    assert handle.page.count(reason) == 1
    assert remedy in handle.page


def test_the_proxy_is_the_only_way_out(cast, upstream):
    cast.set_policy(network=upstream.network("api.test"))
    direct = f"{CURL} --noproxy '*' http://127.0.0.1:{upstream.plain_port}/direct"
    handle = cast.owner.start(f"{direct}\ngetent hosts api.test\n!{direct}; {CURL} {upstream.url()}", network="enabled")
    cast.reviewer.decide(handle.pending())
    assert handle.wait().exit_codes == [7, 2, 0]
    assert [seen.path for seen in upstream.requests] == ["/"]


def test_parallel_connections_wait_for_one_request_whose_approval_lasts_for_the_turn(cast, upstream):
    cast.set_policy(network=upstream.network())
    fetch = f"{CURL} {upstream.url()}"
    handle = cast.owner.start(f"{fetch} & {fetch} & {fetch}; wait\n{fetch}", network="enabled")
    eventually(lambda: verdicts(handle) == [("api.test", "held", "review")] * 3)
    [approval] = handle.approvals
    assert approval["kind"] == "network"
    assert (approval["action"]["host"], approval["action"]["port"]) == ("api.test", upstream.port)
    assert upstream.requests == []
    cast.reviewer.decide(approval)
    assert handle.wait().outputs == ["hello\n" * 3, "hello\n"]
    assert len(handle.approvals) == 1

    cast.reviewer.decide(handle.send(fetch).pending(), "deny", reason="Not twice.")
    assert handle.wait().exit_codes[-1] == 56
    assert len(upstream.requests) == 4
    assert "Not twice." in handle.connections[-1]["because"]


def test_an_approval_covers_only_its_host_and_port(cast, upstream):
    cast.set_policy(network=upstream.network())
    urls = [upstream.url(), f"http://api.test:{upstream.plain_port}/", upstream.url("other.test")]
    handle = cast.owner.start("\n".join(f"{CURL} --fail {url}" for url in urls), network="enabled")
    for decision in ("approve", "deny", "deny"):
        cast.reviewer.decide(handle.pending(), decision)
    assert [bool(code) for code in handle.wait().exit_codes] == [False, True, True]
    assert len(upstream.requests) == 1


def test_a_request_whose_client_gave_up_is_not_sent_when_approved(cast, upstream):
    cast.set_policy(network=upstream.network())
    url = f"http://api.test:{upstream.plain_port}"
    handle = cast.owner.finish(
        f"{CURL} --max-time 1 -d @big {url}/abandoned", network="enabled", files={"big": "x" * 900_000}
    )
    eventually(lambda: [each["verdict"] for each in handle.connections] == ["refused"])
    cast.reviewer.decide(handle.pending())
    assert handle.send(f"{CURL} {url}/retry").wait().outputs[-1] == "hello\n"
    assert [seen.path for seen in upstream.requests] == ["/retry"]


def test_never_denies_what_would_ask(cast, upstream):
    cast.set_policy(network=upstream.network("api.test"), approval_policy="never")
    handle = cast.owner.finish(f"{CURL} {upstream.url()}\n{CURL} {upstream.url('other.test')}", network="enabled")
    assert handle.exit_codes == [0, 56]
    assert handle.approvals == []


def test_a_denied_host_a_bad_certificate_and_a_failed_look_up_have_three_reasons(cast, upstream):
    cast.set_policy(network=upstream.network(unlisted="allow", deny=["other.test"]))
    urls = [upstream.url("other.test"), upstream.url("wrong.test"), "https://nowhere.invalid/", upstream.url()]
    handle = cast.owner.finish("\n".join(f"{CURL} {url}" for url in urls), network="enabled")
    causes = [("refused", "policy"), ("failed", "certificate"), ("failed", "lookup"), ("allowed", "policy")]
    eventually(lambda: [each[1:] for each in verdicts(handle)] == causes)
    tab = cast.owner.web.get(f"/runs/{handle.id}/network/").text
    for reason in (
        "The policy denies other.test",
        "certificate of wrong.test is not valid",
        "look-up of nowhere.invalid",
    ):
        assert reason in handle.page
        assert reason in tab


def test_a_tls_name_or_host_header_for_another_host_does_not_get_through(cast, upstream):
    cast.set_policy(network=upstream.network("api.test"))
    commands = [
        f"{CURL} --connect-to other.test:443:{upstream.entry()} https://other.test/fronted",
        f"{CURL} -H 'Host: other.test' http://api.test:{upstream.plain_port}/plain",
    ]
    handle = cast.owner.finish("\n".join(commands), network="enabled")
    assert verdicts(handle)[0] == ("api.test", "refused", "other_name")
    assert [(seen.path, seen.headers["Host"]) for seen in upstream.requests] == [
        ("/plain", f"api.test:{upstream.plain_port}")
    ]


def test_bytes_are_counted_and_each_connection_is_audited(cast, upstream):
    cast.set_policy(network=upstream.network("api.test"))
    handle = cast.owner.finish(f"{CURL} {upstream.url(path='/bytes/20000000')} | wc -c", network="enabled")
    [row] = eventually(lambda: [each for each in handle.connections if each["ended_at"]])
    assert handle.outputs == ["20000000\n"]
    assert 20_000_000 < row["received_bytes"] < 20_100_000
    assert 0 < row["sent_bytes"] < 5000
    assert [each["action"] for each in cast.audit(handle) if each["subject_id"] == row["id"]] == ["action.allowed"]


def test_a_tightened_policy_closes_an_open_tunnel(cast, upstream):
    cast.set_policy(network=upstream.network("api.test"))
    handle = cast.owner.start(f"{CURL} -N {upstream.url(path='/forever')}", network="enabled").wait_for_output("tick")
    eventually(lambda: handle.connections[0]["received_bytes"])
    cast.set_policy(network=upstream.network("api.test", deny=["api.test"]))
    assert verdicts(handle.wait()) == [("api.test", "refused", "withdrawn")]


def test_stop_ends_held_connections_and_their_request(cast, upstream):
    cast.set_policy(network=upstream.network())
    handle = cast.owner.start(f"{CURL} {upstream.url()}", network="enabled")
    approval = handle.pending()
    cast.operator.post(f"/runs/{handle.id}/stop", reason="Enough")
    handle.wait("stopped")
    assert cast.reviewer.decide(approval).status_code == 409
    assert upstream.requests == []
    eventually(
        lambda: [(each["verdict"], bool(each["ended_at"])) for each in handle.connections] == [("refused", True)]
    )


@pytest.mark.parametrize(
    "head", ["garbage", "GET / HTTP/1.1", "CONNECT 0x7f.1:80 HTTP/1.1", "GET http://a:0/ HTTP/1.1"]
)
def test_a_malformed_request_gets_a_400(cast, head):
    script = (
        f"exec 3<>/dev/tcp/127.0.0.1/${{HTTP_PROXY##*:}}; printf '{head}\\r\\nHost: a\\r\\n\\r\\n' >&3; head -1 <&3"
    )
    handle = cast.owner.finish(script, network="enabled")
    assert handle.outputs[0].startswith("HTTP/1.1 400 Sandgate: ")
    assert verdicts(handle) == [("", "refused", "bad_request")]
