"""The policy through its API, and in real runs."""

import pytest

from tests.support.installation import eventually, processes_with
from tests.support.model_server import escalate, patch, run, type_in

RULES = """\
prefix_rule(["git", "log"], "allow")
prefix_rule(["git", "push"], "prompt", justification="It publishes")
prefix_rule(["rm", "-rf"], "forbidden", justification="Delete files by name")
"""


def put(cast, **policy):
    return cast.admin.http.put(f"/api/v1/projects/{cast.project}/policy", json=policy)


def test_the_document_has_its_defaults_and_host_lists_are_cleaned_and_signed(cast):
    path = f"/projects/{cast.project}/policy"
    defaults = cast.admin.get(path)
    empty = {"allow": [], "deny": [], "hosts": {}, "requests": []}
    assert defaults["network"] == {**empty, "unlisted": "ask", "registries": False}
    typed = ["\ufeff API.Example.COM. ", "api.example.com", "**.Example.org:8443\r", "bücher.example"]
    notes = {"api.example.com": {"why": "Billing", "who": "forged"}}
    saved = put(cast, network={"allow": typed}, host_notes=notes, rules="\ufeff" + RULES.replace("\n", "\r\n")).json()
    assert saved["network"]["allow"] == ["api.example.com", "**.example.org:8443", "xn--bcher-kva.example"]
    assert saved["host_notes"]["api.example.com"] == {"why": "Billing", "who": cast.admin.name}
    assert saved["rules"] == RULES
    answer = cast.owner.post(f"{path}/check", command="sudo rm -rf /").json()
    assert answer["decision"] == "deny"
    assert "Delete files by name" in answer["because"]

    assert cast.admin.http.put(f"/api/v1{path}", json={}, headers={"If-Match": '"0"'}).status_code == 409
    assert put(cast).json() == defaults


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"rules": RULES + 'prefix_rule(["a"], "maybe")'}, "line 4: invalid decision"),
        ({"rules": '\nprefix_rule(["a"'}, "line 2"),
        ({"rules": 'prefix_rule(["a"], match=["b"])'}, "line 1: the example `b` doesn't match"),
        ({"network": {"allow": ["https://me:pw@Example.com/a?b"]}}, "type only the host, as in example.com"),
        ({"network": {"deny": ["a*.example.com"]}}, "misplaced *"),
        ({"network": {"hosts": {"a.example": "b.example"}}}, "not an IP address"),
        ({"protected_paths": ["../x"]}, "climbs"),
        ({"sandbox": "read-only"}, "does not support the field 'sandbox'"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause_and_the_old_one_stays(cast, policy, words):
    before = put(cast, rules=RULES).json()
    reply = put(cast, **policy)
    assert reply.status_code == 400
    assert words in reply.json()["error"]["message"]
    assert "pw" not in reply.text
    assert cast.admin.get(f"/projects/{cast.project}/policy") == before


def test_allow_covers_only_a_script_that_is_plain_and_wholly_allowed(cast, server, model):
    cast.set_policy(rules=RULES)
    tricks = ["git log && touch x", "git log; touch x", "git log\ntouch x", "git log $(touch x)", "git log > x"]
    handle = cast.owner.start(model=model.script([escalate("git log"), *map(escalate, tricks)])).wait("waiting")
    assert [each["action"]["command"] for each in handle.approvals] == tricks
    assert handle.calls[0]["status"] == "completed"
    assert not (server.workspace(handle.id) / "x").exists()


def test_prompt_asks_and_forbidden_denies_wherever_they_match(cast, server, model):
    cast.set_policy(rules=RULES)
    pushes = ["git -C . push", "A=1 git push", "cd x && git push"]
    script = model.script([run("git status"), run("env /bin/rm -rf kept"), *map(run, pushes)])
    handle = cast.owner.start(model=script, files={"kept": ""}).wait("waiting")
    assert [each["action"]["command"] for each in handle.approvals] == pushes
    assert [call["status"] for call in handle.calls[:2]] == ["completed", "denied"]
    assert (server.workspace(handle.id) / "kept").exists()
    assert "It publishes" in handle.approvals[0]["because"]


def test_typed_input_is_judged_as_whole_lines_however_it_is_split(cast, server, model):
    cast.set_policy(rules=RULES)

    def in_one_reply(script):
        return [type_in(chars)(script) for chars in ("\x03", "r", "m -r", "f kept\n")]

    typing = [
        type_in("touch made\n"),
        type_in("rm -"),
        type_in("rf kept\n"),
        in_one_reply,
        type_in("\x03"),
        type_in("exit\n"),
    ]
    handle = cast.owner.finish(
        model=model.script(run("bash --norc", tty=True, yield_time_ms=300), *typing), files={"kept": ""}
    )
    assert [index for index, call in enumerate(handle.calls) if call["status"] == "denied"] == [3, 7]
    assert {"kept", "made"} <= {path.name for path in server.workspace(handle.id).iterdir()}


def test_a_tightened_policy_applies_to_a_running_run_which_shows_the_version(cast, server, model):
    cast.set_policy()
    files = {"ci/flows/a.yml": "", "ci/other": ""}
    handle = cast.owner.finish("echo 1 > ci/flows/a.yml; rm -rf nothing\nsetsid sleep 90721 &", files=files)
    assert processes_with("sleep 90721")
    cast.set_policy(rules=RULES, protected_paths=["ci/flows"])
    eventually(lambda: not processes_with("sleep 90721"))
    handle.send("rm -rf nothing\necho 2 > ci/flows/a.yml\nmv ci moved\ntouch ci/other").wait()
    assert handle.exit_codes == [0, 0, None, 1, 1, 0]
    assert (server.workspace(handle.id) / "ci/flows/a.yml").read_text() == "1\n"
    assert [call["policy_version"] for call in handle.calls] == [1, 1, 2, 2, 2, 2]
    assert f"/projects/{cast.project}/policy/2/" in handle.page

    patching = cast.owner.start(model=model.script(patch("*** Delete File: ci/flows/a.yml")), files=files)
    assert patching.pending()["because"] == "It changes a protected path."


def test_two_approvals_can_be_required(cast):
    cast.set_policy(approvals_required=2)
    first = cast.reviewer
    second = cast.admin
    handle = cast.owner.start("!true")
    approval = handle.pending()
    assert first.decide(approval).json()["status"] == "pending"
    assert first.decide(approval).status_code == 409
    assert second.decide(approval).json()["status"] == "approved"
    assert handle.wait().exit_codes == [0]
