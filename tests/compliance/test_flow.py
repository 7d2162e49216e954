"""Where a traced person's data came in, and how it left for hosts, forges, servers and people's computers."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.audit.log import SYSTEM
from apps.compliance.flow import records
from apps.compliance.flow.build import flow_of
from apps.compliance.models import Hit, Trace
from apps.compliance.search.results import Found
from apps.core.errors import Conflict
from apps.environments.folders import add_root
from tests.support.clients import RunHandle, inline
from tests.support.flow import ADDRESS, NAME, SPELL, Flow
from tests.support.installation import scratch_folder
from tests.support.model_server import call, say
from tests.support.pull_requests import Proposer
from tests.support.pushing import COMMIT, Pusher


def take(person, path, /, **query):
    reply = person.http.get(path, params=query)
    assert reply.status_code == 200, reply.text
    return reply.content


@pytest.mark.slow
def test_each_way_in_is_named(cast, upstream):
    cast.set_policy(network=upstream.network("git.test", "api.test"))
    agents = cast.owner.sdk.beta.agents
    upload = cast.owner.sdk.files.create(file=("list.csv", NAME.encode()), purpose="user_data")
    template = agents.environments.templates.create(name="Base", files=[inline("/workspace/base.csv", NAME)])
    saved = agents.create(model="playbook", name="Clerk", instructions=f"Ask {NAME}.")
    _, url = upstream.repository(f"people-{cast.project}", {"people.csv": NAME})
    root = scratch_folder()
    (root / "people.csv").write_text(NAME)
    add_root(project=cast.project, path=str(root), actor=SYSTEM)
    (upstream.folder / "files").mkdir(exist_ok=True)
    (upstream.folder / "files" / "person").write_text(NAME)

    uploaded = {"files": [{"type": "file_id", "file_id": upload.id, "path": "/workspace/list.csv"}]}
    mounted = [{"type": "folder", "source": str(root), "path": "data", "mode": "read-only"}]
    output = {("command", "A command's output"): "seen"}
    expected = {
        cast.owner.finish("true", environment=uploaded): {("upload", "The upload list.csv"): "seen"},
        cast.owner.finish("true", environment={"environment_template_id": template.id}): {
            ("template", "The template Base"): "seen"
        },
        cast.owner.finish("true", agent_id=saved.id): {("saved_agent", "The saved agent Clerk"): "seen"},
        cast.owner.finish("cat a", files={"a": NAME}): {("person", cast.owner.name): "seen"},
        cast.owner.finish("true", workspace=[{"type": "git", "url": url}]): {("repository", url): "seen"},
        cast.owner.finish("cat data/*", workspace=mounted): {**output, ("folder", str(root)): "possible"},
        cast.owner.finish(f"curl -so a {upstream.url(path='/files/person')}", network="enabled"): {
            ("host", "api.test"): "possible"
        },
    }
    written = cast.owner.finish("true")
    agents.environments.files.create(written.session.environment.id, **inline("/workspace/late.csv", NAME))
    expected[written] = {("person", cast.owner.name): "seen"}

    flow = Flow(cast.officer)
    assert [flow.came_from(handle) for handle in expected] == list(expected.values())
    assert flow.came_from(upload) == {("person", cast.owner.name): "seen"}
    assert flow.went_to() == {("host", "api.test"): "possible"}  # a clone sends nothing


@pytest.mark.slow
def test_a_host_is_linked_only_if_it_was_reached_while_the_data_could_be_there(cast, upstream):
    rule = {"host": upstream.entry("other.test"), "methods": ["POST"], "path": "/**", "decision": "ask"}
    cast.set_policy(network=upstream.network("api.test", "other.test", "git.test", requests=[rule]))
    before, other, after = (f"curl -s {upstream.url(host)}" for host in ("git.test", "other.test", "api.test"))
    refused = f"curl -s {upstream.url('npm.test')}"

    def two_turns(second, **options):
        return cast.owner.finish(before, network=["git.test", "other.test", "api.test"], **options).send(second)

    prompted = two_turns(f"echo {NAME} > a\n{after}\n{refused}").wait()
    in_a_path = two_turns(f"{other}$({SPELL} | sed 's/ /%20/')").wait()
    in_a_body = two_turns(f"{SPELL} | {other} -d @-")
    cast.reviewer.decide(in_a_body.pending())
    denied = two_turns(f"{SPELL} | {other} -d @-")
    cast.reviewer.decide(denied.pending(), "deny")
    # With no snapshots, nothing shows that the file wasn't there in the first turn.
    undated = two_turns(f"{SPELL} > a", options={"persistence": "ephemeral"})
    for handle in (in_a_body, denied, undated):
        handle.wait()

    flow = Flow(cast.officer)
    assert [NAME.encode() in each.body for each in upstream.requests if each.method == "POST"] == [True]
    assert flow.went_to(prompted, "host") == {"api.test": "possible"}
    assert flow.went_to(in_a_path, "host") == {"other.test": "seen"}
    assert flow.went_to(in_a_body, "host") == {"other.test": "seen"}
    assert flow.went_to(denied, "host") == {"other.test": "possible"}
    assert flow.went_to(undated, "host") == {"git.test": "possible"}


@pytest.mark.slow
def test_a_push_is_seen_to_carry_it_only_if_its_commits_add_it(cast, upstream, gitea):
    pusher = Pusher(cast, upstream, gitea, {"app.txt": f"one\n{NAME}\n"})

    def push(change, branch, decision="approve"):
        handle = pusher.start(f"git checkout -qb {branch} && {change} && {COMMIT} Fix", f"git push -q origin {branch}")
        cast.reviewer.decide(handle.pending(), decision)
        return handle.wait()

    handles = [
        push(f"{SPELL} > new.txt", "a"),
        push("echo one > app.txt", "b"),
        push(f"{SPELL} > new.txt", "c", "deny"),
    ]
    flow = Flow(cast.officer)
    assert [list(flow.went_to(handle, "forge").values()) for handle in handles] == [["seen"], ["possible"], []]


@pytest.mark.slow
def test_a_pull_request_counts_once_it_has_left(cast, upstream, gitea):
    proposer = Proposer(cast, upstream, gitea)
    in_a_file = proposer.finish(f"{SPELL} | gzip > list.gz")
    in_the_title, earlier = (proposer.finish("echo a > a") for _ in range(2))
    unapproved = proposer.finish(f"{SPELL} > list")
    proposer.open(in_a_file)
    proposer.open(in_the_title, f"For {NAME}")
    proposer.open(earlier)
    proposer.go_on(earlier, f"echo {NAME}")
    proposer.ask(unapproved)
    flow = Flow(cast.officer)
    handles = (in_a_file, in_the_title, earlier, unapproved)
    assert [list(flow.went_to(handle, "forge").values()) for handle in handles] == [["seen"], ["seen"], [], []]
    assert flow.went_to(earlier) == {}


@pytest.mark.slow
def test_an_mcp_server_gets_what_is_in_a_call_and_gives_what_is_in_a_result(cast, model, mail):
    cast.set_policy(
        network={"hosts": {"api.test": "127.0.0.1"}, "allow": [mail.entry]},
        tools={"mail/search": {"class": "read"}},
    )

    def start(first, second, prompt):
        script = model.script(*(each for words in (first, second) for each in (search(words), say("Done"))))
        agent = {"model": script.name, "tools": [mail.tool()]}
        session = cast.owner.sessions.create(agent=agent, environment={"type": "none"}, input="Go.")
        return RunHandle(cast.owner, session.id).wait().send(prompt).wait()

    def search(words):
        return call("mcp__mail__search", {"words": words}) if words else []

    asked = start("invoices", NAME, "Go on")
    near = start("invoices", "orders", NAME)
    flow = Flow(cast.officer)
    server = ("mcp_server", "mail at api.test")
    assert [(each["certainty"], each["count"]) for each in flow.passages("out", asked, "mcp_server")] == [("seen", 1)]
    assert [(each["certainty"], each["count"]) for each in flow.passages("out", near, "mcp_server")] == [
        ("possible", 1)
    ]
    assert flow.came_from(asked)[server] == "seen"
    assert server not in flow.came_from(near)


@pytest.mark.slow
def test_a_download_is_seen_only_if_the_hit_is_in_what_was_taken(cast):
    names = ("early", "old_artifact", "old_version", "file", "other_file", "archive", "artifact", "output", "bundle")
    people = {name: cast.add(name, "admin") for name in names}
    handle = cast.owner.finish("echo a > list; echo a > other; echo a > outputs/old")
    files = f"/api/v1/runs/{handle.id}/files"
    take(people["early"], f"{files}/content", path="list")
    handle.send(f"echo {NAME} | tee list outputs/new").wait()
    handle.send("echo b > other").wait()  # so the file's version is older than the latest snapshot

    artifacts = {each.path: each.id for each in cast.owner.sessions.artifacts.list(handle.id)}
    content = f"/v1/agents/sessions/{handle.id}/artifacts/{{}}/content"
    taken = {
        "old_artifact": take(people["old_artifact"], content.format(artifacts["/workspace/outputs/old"])),
        "artifact": take(people["artifact"], content.format(artifacts["/workspace/outputs/new"])),
        "file": take(people["file"], f"{files}/content", path="list"),
        "other_file": take(people["other_file"], f"{files}/content", path="other"),
        "archive": take(people["archive"], f"{files}/archive"),
        "output": take(people["output"], f"/api/v1/runs/{handle.id}/tool-calls/{handle.calls[1]['id']}/output"),
    }
    people["bundle"].web.get(f"/runs/{handle.id}/evidence/").raise_for_status()
    handle.send("echo a > list").wait()
    taken["old_version"] = take(people["old_version"], f"{files}/content", path="list")

    links = {name.split("-")[0]: link for name, link in Flow(cast.officer).went_to(handle, "download").items()}
    with_name = {name for name, data in taken.items() if NAME.encode() in data}
    assert with_name == {"artifact", "file", "archive", "output"}
    assert links == dict.fromkeys([*with_name, "bundle"], "seen") | dict.fromkeys(
        ["other_file", "old_version"], "possible"
    )


def test_downloads_of_an_upload_and_exports_of_the_log_are_ways_out(cast):
    upload = cast.owner.sdk.files.create(file=("list.csv", NAME.encode()), purpose="user_data")
    cast.owner.sdk.files.content(upload.id).read()
    exported, other = (cast.owner.finish(NAME) for _ in range(2))
    take(cast.admin, "/api/v1/audit/export", run=exported.id)
    flow = Flow(cast.officer)
    assert flow.went_to(upload) == {("download", cast.owner.name): "seen"}
    assert flow.went_to(exported) == {("download", cast.admin.name): "possible"}
    assert flow.went_to(other) == {}


def test_it_narrows_to_one_value_and_goes_with_an_erasure(cast):
    named, addressed, inside = (cast.owner.finish(f"# {text}") for text in (NAME, ADDRESS, f"{NAME}stein"))
    trace = cast.officer.trace(values=[NAME, ADDRESS])
    path = f"/api/v1/traces/{trace['id']}/flow"

    def holder_ids(**query):
        return [each["id"] for each in Flow(cast.officer, trace, **query).answer["holders"]]

    assert holder_ids() == [named.id, addressed.id]
    assert holder_ids(value=1) == [addressed.id]
    assert holder_ids(holder=named.id) == [named.id]
    assert "inside a longer word" in Flow(cast.officer, trace).left_out
    assert cast.officer.http.get(path, params={"holder": inside.id}).status_code == 404
    assert "no value number 2" in cast.officer.http.get(path, params={"value": 2}).json()["error"]["message"]
    assert cast.owner.http.get(path).status_code == 403
    assert cast.outsider.http.get(path).status_code == 404

    cast.officer.erase(named)
    assert holder_ids() == [addressed.id]
    assert "Erasures that have removed" in Flow(cast.officer, trace).left_out
    assert NAME not in cast.officer.http.get(path).text
    assert NAME not in cast.officer.web.get(f"/compliance/traces/{trace['id']}/flow/").text
    assert "forgotten its values" in cast.officer.http.get(path, params={"value": 1}).json()["error"]["message"]


def test_a_running_trace_has_no_picture_yet(cast):
    running = Trace(project_ids=[cast.project.id])
    with pytest.raises(Conflict, match="still running"):
        flow_of(running)


@pytest.mark.slow
def test_a_hit_without_a_time_leaves_every_way_out_possible(cast, model):
    by_metadata = cast.owner.finish("Hello", model.script(), metadata={"customer": "4711"})
    flow = Flow(cast.officer, cast.officer.trace(metadata={"customer": "4711"}))
    assert list(flow.went_to(by_metadata).values()) == ["possible"]

    handle = cast.owner.finish("Hello", model.script()).send(NAME).wait()
    trace = cast.officer.trace(NAME)
    for hit in Hit.objects.filter(trace_id=trace["id"], gap_count=0):  # as release 0.1.0 stored it
        hit.found = Found(where=hit.found.where, match=hit.found.match)
        hit.save()
    flow = Flow(cast.officer, trace)
    assert [(each["certainty"], each["count"]) for each in flow.passages("out", handle)] == [("possible", 2)]
    assert "have no time" in flow.left_out


@pytest.mark.slow
def test_the_queries_do_not_grow_with_each_run_and_a_limit_is_told(cast, model, monkeypatch):
    def count_queries():
        trace = Trace.objects.get(id=cast.officer.trace(NAME)["id"])
        with CaptureQueriesContext(connection) as queries:
            flow_of(trace)
        return trace, len(queries)

    def start():
        cast.owner.finish(NAME, model.script())

    start()
    _, for_one = count_queries()
    for _ in range(9):
        start()
    trace, for_ten = count_queries()
    assert for_ten == for_one
    monkeypatch.setattr(records, "MAX_ROWS", 1)
    assert any("Their later ones are not shown" in sentence for sentence in flow_of(trace).left_out)


def test_a_file_that_the_files_tab_did_not_show_whole_is_only_possible(cast):
    people = {name: cast.add(name, "admin") for name in ("small", "large", "binary", "downloaded")}
    handle = cast.owner.finish(
        f"{SPELL} > small; (seq 60000; cat small) > large; (head -c9 /dev/zero; cat small) > binary"
    )
    pages = {name: people[name].web.get(f"/runs/{handle.id}/files/?file={name}").text for name in list(people)[:3]}
    take(people["downloaded"], f"/api/v1/runs/{handle.id}/files/content", path="large")
    assert [name for name, text in pages.items() if NAME in text] == ["small"]
    links = {name.split("-")[0]: link for name, link in Flow(cast.officer).went_to(handle, "download").items()}
    assert links == {"small": "seen", "large": "possible", "binary": "possible", "downloaded": "seen"}
