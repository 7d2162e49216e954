import pytest

from tests.support.installation import eventually, processes_with
from tests.support.model_server import escalate, run

SCRIPT = {"deploy.sh": "echo safe\n"}
WRITER = "setsid sh -c 'while :; do echo >> ticks; sleep 0.01; done' 90811 >/dev/null 2>&1 &"


def test_a_changed_script_goes_stale_and_the_new_request_shows_the_difference(cast, server):
    handle = cast.owner.start("!sh deploy.sh", files=SCRIPT).wait("waiting")
    first = handle.pending()
    (server.workspace(handle.id) / "deploy.sh").write_text("rm -rf data\n")
    assert cast.reviewer.decide(first).status_code == 200
    second = handle.pending()
    assert [each["status"] for each in handle.approvals] == ["stale", "pending"]
    assert handle.calls[0]["status"] == "waiting"
    assert second["replaces"] == first["id"]
    assert second["digest"] != first["digest"]
    assert "-echo safe\n+rm -rf data\n" in second["changes_since"][0]["diff"]
    assert second["risks"] == ["Deletes files, in deploy.sh"]
    cast.reviewer.decide(second)
    assert handle.wait().exit_codes == [0]


@pytest.mark.parametrize(
    ("command", "change", "is_stale"),
    [
        ("cd sub && sh -c './a.sh'", "echo >> sub/a.sh", True),
        ("sh < 'with space'", "echo >> 'with space'", True),
        ("cat --file=/workspace/sub/a.sh", "rm sub/a.sh", True),
        ("sh link/a.sh", "echo >> sub/a.sh", True),
        ("sh link/a.sh", "ln -sfn /tmp link", True),
        ("sh $PWD/sub/a.sh", "echo >> sub/a.sh", True),
        ("make -fsub/a.sh", "echo >> sub/a.sh", True),
        ("cd -- sub && sh a.sh", "echo >> sub/a.sh", True),
        ("sh //workspace/sub/a.sh", "echo >> sub/a.sh", True),
        ("sh later.sh", "touch later.sh", True),
        ("sh sub/a.sh", "touch sub/a.sh sub/other", False),
    ],
)
def test_a_file_is_pinned_however_the_command_names_it(cast, model, command, change, is_stale):
    cast.set_policy(rehearsal=False)
    script = model.script(run("ln -s sub link"), [run(change), escalate(command)])
    handle = cast.owner.start(model=script, files={"sub/a.sh": "true", "with space": "true"}).wait("waiting")
    expected = ["stale", "pending"] if is_stale else ["pending"]
    assert [each["status"] for each in handle.approvals] == expected


def test_a_path_that_climbs_out_of_a_link_pins_the_file_that_will_run(cast):
    files = {"a.sh": "echo shown", "sub/a.sh": "echo run", "sub/deep/b": ""}
    handle = cast.owner.start("ln -s sub/deep link\n!sh link/../a.sh sub/../a.sh ../etc/hosts", files=files)
    pins = handle.pending()["action"]["pins"]
    assert [(pin["path"], pin["target"]) for pin in pins] == [("a.sh", ""), ("link/../a.sh", "/workspace/sub/a.sh")]


@pytest.mark.parametrize("ask", [escalate, run])
def test_background_processes_are_frozen_until_the_command_ends(cast, model, ask):
    cast.set_policy(rules='prefix_rule(["wc"], "prompt")', rehearsal=False)
    count = "a=$(cat tick? | {}); sleep 0.4; test $a = $(cat tick? | {})"
    unasked = run(count.format("grep -c ''", "grep -c ''"))
    handle = cast.owner.start(model=model.script(run(WRITER), unasked, ask(count.format("wc -l", "wc -l")), unasked))
    cast.reviewer.decide(handle.pending())
    assert handle.wait().exit_codes == [0, 1, 0, 1]
    cast.owner.sessions.delete(handle.id)


def test_they_go_on_when_the_command_first_yields_or_is_cancelled(cast, server, model):
    cast.set_policy(rehearsal=False)
    script = model.script(
        run(WRITER), escalate("sleep 90812", yield_time_ms=200), escalate("sleep 90813", yield_time_ms=60_000)
    )
    handle = cast.owner.start(model=script)
    ticks = server.workspace(handle.id) / "ticks"

    def is_still_writing():
        size = ticks.stat().st_size
        return eventually(lambda: ticks.stat().st_size > size + 2)

    cast.reviewer.decide(handle.pending())
    second = handle.pending()
    assert is_still_writing()
    assert "were paused" in script.results[1]
    cast.reviewer.decide(second)
    eventually(lambda: processes_with("sleep 90813"))
    handle.cancel()
    assert is_still_writing()
    cast.owner.sessions.delete(handle.id)


def test_a_process_that_wakes_while_frozen_is_killed(cast, model):
    cast.set_policy(rules='prefix_rule(["kill"], "prompt")', rehearsal=False)
    script = model.script(
        run("setsid sleep 90814 & echo $! > pid; setsid sleep 90815 &"), run("kill -CONT $(cat pid); sleep 0.5")
    )
    handle = cast.owner.start(model=script)
    cast.reviewer.decide(handle.pending())
    handle.wait()
    assert processes_with("sleep 90814") == []
    assert processes_with("sleep 90815")
    cast.owner.sessions.delete(handle.id)
