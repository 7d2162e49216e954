import json

from tests.environments.test_workspaces import entry, root  # noqa: F401
from tests.exports.test_changes import folder_contents
from tests.support.installation import eventually, processes_with
from tests.support.model_server import escalate, patch, run
from tests.support.upstream import write_files

FILES = {
    "data/a": "a\n",
    "data/deep/b": "b\n",
    "again/old": "old\n",
    "again/same": "same\n",
    "edit": "1\n",
    "moved": "m\n",
    "dir/x": "",
}


def changes(approval):
    return {each["path"]: each["change"] for each in approval["rehearsal"]["changes"]}


def test_it_shows_what_a_command_would_do_and_leaves_no_trace(cast, server, model):
    command = (
        "rm -rf data again dir; mkdir again; echo same > again/same; touch again/new dir; echo 2 >> edit; mv moved here"
    )
    script = model.script(escalate(f"{command}; echo rehearsed$((1)); exit 3"))
    handle = cast.owner.start(model=script, files=FILES)
    approval = handle.rehearsed()
    deleted = ("data/a", "data/deep/b", "again/old", "moved", "dir/x")
    added = ("again/new", "here", "dir")
    assert changes(approval) == {
        **dict.fromkeys(deleted, "deleted"),
        **dict.fromkeys(added, "added"),
        "edit": "modified",
    }
    rehearsal = approval["rehearsal"]
    assert rehearsal["exit_code"] == 3
    assert rehearsal["output"] == "rehearsed1\n"
    assert rehearsal["partial"] == []
    assert " 1\n+2\n" in next(each["diff"] for each in rehearsal["changes"] if each["path"] == "edit")
    workspace = server.workspace(handle.id)
    assert {str(path): content.decode() for path, (content, _) in folder_contents(workspace).items()} == FILES
    assert not (workspace.parent / "rehearsal").exists()

    cast.reviewer.decide(approval, "deny")
    assert "rehearsed1" not in json.dumps([each.to_json() for each in handle.wait().items] + script.requests)


def test_it_has_the_access_that_the_command_asks_for_and_no_more(cast, server, root):  # noqa: F811
    cast.set_policy(rules='prefix_rule(["touch"], "prompt")')
    source = write_files(root / "app", {"a": ""})
    command = "cat ~/note; touch .git/x repo/y repo/.git/y app/z ~/z"
    files = {".git/HEAD": "", "repo/.git/HEAD": ""}
    handle = cast.owner.start(
        f"echo home > ~/note\n{command}\n!{command}", files=files, workspace=[entry(source, "direct")]
    )
    inside = handle.rehearsed()
    assert set(changes(inside)) == {"repo/y", "app/z"}
    assert inside["rehearsal"]["output"].startswith("home\n")
    cast.reviewer.decide(inside, "deny")
    assert set(changes(handle.rehearsed())) == {".git/x", "repo/y", "repo/.git/y", "app/z"}
    for folder in (server.workspace(handle.id).parent, source):
        assert not any(path.name in "xyz" for path in folder.rglob("*"))


def test_it_has_no_network_or_credential_and_says_when_it_is_partial(cast, upstream):
    cast.set_policy(network=upstream.network("api.test"))
    vault_ids = [cast.admin.add_credential("a-secret-value", upstream.entry()).vault_id]
    command = f'!echo "[$TOKEN]"; curl -s {upstream.url()}; touch early; sleep 90801; touch late'
    handle = cast.owner.start(command, network="enabled", vault_ids=vault_ids)
    approval = handle.rehearsed()
    rehearsal = approval["rehearsal"]
    assert rehearsal["output"] == "[]\n"
    assert rehearsal["exit_code"] is None
    assert set(changes(approval)) == {"early"}
    assert all(words in " ".join(rehearsal["partial"]) for words in (upstream.entry(), "still running", "credential"))
    assert upstream.requests == []
    assert handle.connections == []
    assert processes_with("sleep 90801") == []


def test_it_waits_for_the_calls_before_it(cast, model):
    script = model.script([patch("*** Add File: go.sh\n+touch made"), escalate("sh go.sh")])
    approval = cast.owner.start(model=script).wait("waiting").rehearsed()
    assert changes(approval) == {"made": "added"}
    assert approval["files"] == {"go.sh": "touch made\n"}


def test_nothing_is_rehearsed_that_a_rule_forbids_or_when_it_is_off(cast, model):
    cast.set_policy(rules='prefix_rule(["sleep"], "forbidden")', rehearsal=False)
    script = model.script(run("sleep 90802"), escalate("tail -f /dev/null 90802"))
    handle = cast.owner.start(model=script).wait("waiting")
    assert [(each["rehearsal"], each["rehearsal_state"]) for each in handle.approvals] == [(None, "off")]
    assert processes_with("90802") == []


def test_a_decision_or_a_stop_ends_a_rehearsal(cast):
    handle = cast.owner.start("!sleep 90803\n!sleep 90804")
    eventually(lambda: processes_with("sleep 90803"))
    cast.reviewer.decide(handle.pending(), "deny")
    eventually(lambda: processes_with("sleep 90804"))
    assert processes_with("sleep 90803") == []
    cast.operator.post(f"/runs/{handle.id}/stop", reason="No")
    assert handle.wait().state == "stopped"
    assert processes_with("sleep 90804") == []
    assert [each["rehearsal_state"] for each in handle.approvals] == ["skipped"] * 2


def test_a_backend_that_cannot_make_one_says_so(cast, server):
    handle = cast.owner.finish("true")
    (server.workspace(handle.id).parent / "rehearsal").touch()  # where the overlay would go
    approval = handle.send("!echo real").rehearsed()
    assert approval["rehearsal"] is None
    assert approval["rehearsal_state"] == "unavailable"
    assert "could not make a rehearsal" in handle.page
    cast.reviewer.decide(approval)
    assert handle.wait().outputs[-1] == "real\n"


def test_with_artifact_review_on_the_evidence_is_only_for_reviewers(cast):
    cast.set_policy(artifact_review=True)
    handle = cast.owner.start("!cat notes", files={"notes": "unreviewed"})
    path = f"/approvals/{handle.rehearsed()['id']}"
    for person in (cast.owner, cast.reviewer):
        texts = [json.dumps(person.get(path))]
        texts += [person.web.get(page).text for page in (f"{path}/", "/approvals/", f"/runs/{handle.id}/")]
        assert {"unreviewed" in text for text in texts} == {person is cast.reviewer}


def test_a_file_that_redirects_gits_settings_is_not_folded_away_as_gits_own(cast):
    approval = cast.owner.start("!mkdir -p .git; echo ../other > .git/commondir").rehearsed()
    page = cast.reviewer.web.get(f"/approvals/{approval['id']}/").text
    assert "1 file added" in page
    assert "none of them a hook" not in page
