"""How the data left for other machines, folders, previews and programs, and what a process left running changes."""

import os

import pytest

from apps.audit.log import SYSTEM
from apps.environments.folders import add_root
from tests.agents_api.test_function_tools import LOOKUP
from tests.backends.test_executor import self_hosted
from tests.compliance.test_flow import take
from tests.environments.test_workspaces import PERSON
from tests.support.clients import RunHandle
from tests.support.executor import Executor
from tests.support.flow import NAME, SPELL, Flow
from tests.support.installation import eventually, scratch_folder
from tests.support.model_server import call, say
from tests.ways_in.test_previews import fetch

pytestmark = pytest.mark.slow
SERVE = "python3 -m http.server 8080 >/dev/null 2>&1 & until curl -so /dev/null localhost:8080; do sleep 0.1; done"
# It leaves a process that writes the name once the test lets it.
WRITE_LATER = f"echo a > list; (until [ -e go ]; do sleep 0.1; done; {SPELL} > list) >/dev/null 2>&1 &"


def test_an_executor_is_seen_to_have_its_files_and_may_have_what_its_commands_were_near(cast):
    in_a_file, near = self_hosted(cast, f"{SPELL} > list"), self_hosted(cast, f"true # {NAME}")
    with Executor(in_a_file) as executor, Executor(near):
        in_a_file.wait()
        near.wait()
        assert NAME in (executor.folder / "workspace/list").read_text()
        flow = Flow(cast.officer)
    machine = ("machine", f"The executor of {cast.owner.name}")
    assert flow.went_to(in_a_file) == {machine: "seen"}
    assert flow.went_to(near) == {machine: "possible"}


def test_a_folder_may_have_it_only_if_a_command_could_write_there(cast):
    root = scratch_folder()
    add_root(project=cast.project, path=str(root), actor=SYSTEM)

    def finish(mode):
        (root / mode).mkdir()
        os.chown(root / mode, PERSON, PERSON)
        workspace = [{"type": "folder", "source": str(root / mode), "path": "data", "mode": mode}]
        return cast.owner.finish(f"{SPELL} | tee data/list", workspace=workspace)

    direct, read_only, clone = map(finish, ("direct", "read-only", "clone"))
    assert [path.parent.name for path in root.rglob("list")] == ["direct"]
    flow = Flow(cast.officer)
    assert flow.went_to(direct) == {("folder", str(root / "direct")): "possible"}
    assert flow.went_to(read_only) == {}
    assert flow.went_to(clone) == {}


def test_a_preview_that_was_opened_before_the_data_came_is_still_a_way_out(cast):
    handle = cast.owner.finish(SERVE)
    cast.owner.post(f"/runs/{handle.id}/previews", port=8080)
    cast.reviewer.decide(handle.pending())
    link = cast.operator.get(f"/runs/{handle.id}/previews")["data"][0]["url"]
    assert fetch(link).status_code == 200
    handle.send(f"{SPELL} > list").wait()
    assert NAME in fetch(link, "/list").text
    assert Flow(cast.officer).went_to(handle) == {("download", cast.operator.name): "possible"}


@pytest.mark.parametrize("persistence", ["resumable", "ephemeral"])
def test_a_process_that_was_left_running_can_bring_the_data_between_turns(cast, server, persistence):
    early, late = (cast.add(name, "admin") for name in ("early", "late"))
    handle = cast.owner.finish(WRITE_LATER, options={"persistence": persistence})
    content = f"/api/v1/runs/{handle.id}/files/content"
    assert take(early, content, path="list") == b"a\n"
    (server.workspace(handle.id) / "go").touch()
    eventually(lambda: NAME.encode() in take(late, content, path="list"))
    expected = {early.name: "possible", late.name: "possible"}
    assert Flow(cast.officer).went_to(handle, "download") == expected
    handle.send("true").wait()  # the process has ended, so this turn saves the files without one
    assert Flow(cast.officer).went_to(handle, "download") == expected


def test_a_programs_function_gets_what_is_in_a_call_and_gives_what_is_in_a_result(cast, model):
    received = []

    def start(prompt, words, answer):
        def look_up(arguments):
            received.append(arguments["words"])
            return answer

        script = model.script(call("lookup", {"words": words}), say("Done"))
        stream = cast.owner.sessions.create(
            agent={"model": script.name, "tools": [LOOKUP]},
            environment={"type": "none"},
            input=prompt,
            tool_handlers={"lookup": look_up},
            stream=True,
        )
        stream.get_final_result()
        return RunHandle(cast.owner, cast.owner.sessions.list().data[0].id).wait()

    asked, near, answered = start(NAME, NAME, "None"), start(NAME, "orders", "None"), start("Go", "orders", NAME)
    script = model.script(call("lookup", {"words": NAME}))
    unanswered = cast.owner.start(NAME, script, agent={"tools": [LOOKUP]}).wait("waiting")
    assert received == [NAME, "orders", "orders"]
    flow = Flow(cast.officer)
    links = [list(flow.went_to(handle, "program").values()) for handle in (asked, near, answered, unanswered)]
    assert links == [["seen"], ["possible"], [], ["possible"]]
    assert list(flow.came_from(answered, "program").values()) == ["seen"]
