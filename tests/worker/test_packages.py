"""Setup's network, and what setup installs."""

import pytest

from tests.conftest import INDEX_PASSWORD
from tests.support.installation import eventually

PACKAGES = {"packages": {"python": ["greeter==1.0"], "npm": ["greeter"]}}


def test_a_package_is_installed_in_setup_and_the_agent_cannot_reach_the_same_host(cast, upstream):
    cast.set_policy(network=upstream.network())
    index = upstream.url("pypi.test", "/simple/greeter/")
    commands = ["greet", "node -p 'require(\"greeter\")'", f"curl -sS {index}", "touch /opt/env/bin/x", "cat setup.env"]
    handle = cast.owner.finish("\n".join(commands), environment=PACKAGES, setup=["{ greet; env; } > setup.env"])
    assert handle.outputs[:2] == ["hello from pip\n", "hello from npm\n"] and handle.exit_codes[2:4] == [56, 1]
    assert "hello from pip" in handle.outputs[4] and INDEX_PASSWORD not in handle.outputs[4]
    seen = {(each["host"], each["in_setup"], each["verdict"]) for each in handle.connections}
    assert seen == {("pypi.test", True, "allowed"), ("npm.test", True, "allowed"), ("pypi.test", False, "refused")}
    assert "Install Python packages" in handle.page and "Successfully installed greeter-1.0" in handle.page


@pytest.mark.parametrize(
    ("setup_network", "reached"), [("none", []), ("registries", ["pypi", "api"]), ("public", ["pypi", "api", "git"])]
)
def test_setup_has_the_network_that_the_policy_gives_it(cast, upstream, setup_network, reached):
    cast.set_policy(
        setup_network=setup_network, network=upstream.network("api.test", unlisted="deny", deny=["npm.test"])
    )
    setup = [
        f"curl -sS {upstream.url(f'{name}.test', f'/{name}-host')} || true" for name in ("pypi", "api", "git", "npm")
    ]
    handle = cast.owner.finish("true", setup=setup)
    assert [seen.path for seen in upstream.requests] == [f"/{name}-host" for name in reached]
    assert not any("npm.test" in item.to_json() for item in handle.items) and "npm.test" in handle.page


def test_a_host_approved_for_setup_is_not_approved_for_the_agent(cast, upstream):
    cast.set_policy(network=upstream.network())
    fetch = f"curl -sS {upstream.url()}"
    handle = cast.owner.start(fetch, setup=[fetch], network="enabled")
    for decision, in_setup in (("approve", True), ("deny", None)):
        approval = handle.pending()
        assert approval["action"].get("in_setup") is in_setup
        cast.reviewer.decide(approval, decision)
    assert handle.wait().exit_codes == [56] and len(upstream.requests) == 1


def test_setups_processes_and_connections_end_with_it(cast, upstream):
    cast.set_policy(network=upstream.network())
    setup = f"curl -sN {upstream.url('pypi.test', '/forever')} > ticks & until test -s ticks; do sleep 0.05; done"
    handle = cast.owner.finish("a=$(wc -c < ticks); sleep 0.3; test $a = $(wc -c < ticks)", setup=[setup])
    assert handle.exit_codes == [0]
    eventually(lambda: handle.connections[0]["ended_at"])


def test_a_failed_install_fails_the_run_and_its_page_shows_the_output(cast, upstream):
    cast.set_policy(network=upstream.network())
    handle = cast.owner.finish("true", environment={"packages": {"python": ["greeter==9"]}})
    assert handle.state == "failed" and "Installing the Python packages failed" in handle.turn.error.message
    assert "No matching distribution found for greeter==9" in handle.page


def test_setup_runs_before_there_is_input_and_the_session_stays_idle(cast, server):
    handle = cast.owner.start(None, setup=["until test -e go; do sleep 0.05; done; echo made > made"])
    handle.wait("running")
    assert cast.owner.sessions.retrieve(handle.id).status == "idle"
    handle.send("cat made")
    (server.workspace(handle.id) / "go").touch()
    assert handle.wait().outputs == ["made\n"] and handle.turn.started_at

    failing = cast.owner.start(None, setup=["exit 4"]).wait("failed")
    assert "code 4" in cast.owner.sessions.retrieve(failing.id).error and "code 4" in failing.page


def test_a_setup_command_that_a_rule_matches_waits_and_no_earlier_step_runs_twice(cast):
    cast.set_policy(rules='prefix_rule(["mv"], "prompt")\nprefix_rule(["rm"], "forbidden")')
    handle = cast.owner.start("cat b", files={"a": "given\n"}, setup=["echo once >> a", "mv a b"])
    cast.reviewer.decide(handle.wait("waiting").pending())
    assert handle.wait().outputs == ["given\nonce\n"]

    cast.reviewer.decide((denied := cast.owner.start(None, setup=["mv a b"])).pending(), "deny", reason="No.")
    assert "Reason: No." in cast.owner.sessions.retrieve(denied.wait("failed").id).error
    assert "does not allow" in cast.owner.finish("true", setup=["rm -f a"]).turn.error.message
