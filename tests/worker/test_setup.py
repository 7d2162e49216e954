import openai
import pytest

from tests.support.installation import eventually, processes_with


def test_setup_runs_after_the_files_with_the_variables_and_before_protection(cast):
    install = "mkdir /opt/env/bin; printf '#!/bin/sh\\necho tool' > /opt/env/bin/tool; chmod +x /opt/env/bin/tool"
    handle = cast.owner.finish(
        "cat .git/made; tool\ntouch /opt/env/later",
        files={".git/given": "file "},
        env={"WORD": "variable"},
        setup=["{ cat .git/given; echo $WORD; } > .git/made", install, "setsid sleep 90601 &"],
    )
    assert handle.outputs[0] == "file variable\ntool\n"
    assert "Read-only file system" in handle.outputs[1]
    assert processes_with("sleep 90601") == []


def test_a_failed_setup_fails_the_environment_and_only_the_page_shows_its_output(cast, server, model):
    script = model.script()
    setup = [{"command": "echo private$((1+1)); exit 3"}, {"command": "touch second"}]
    events = list(
        cast.owner.sessions.create(
            agent={"model": script.name},
            environment={"type": "hosted", "setup_commands": setup},
            input="Go",
            stream=True,
        )
    )
    environment, turn, failed = events[-3:]
    session = failed.session
    assert (environment.environment.status, turn.turn.error.code, session.status) == (
        "failed",
        "sandbox_error",
        "failed",
    )
    assert "Setup command 1 failed" in session.error and "code 3" in session.error
    assert not any("private" in event.to_json() for event in events)
    assert "private2" in cast.owner.web.get(f"/runs/{session.id}/").text
    assert script.requests == [] and not (server.workspace(session.id) / "second").exists()
    with pytest.raises(openai.ConflictError, match="has failed"):
        cast.owner.sessions.events.create(session.id, events=[{"type": "agent.session.input.message", "input": "x"}])


def test_cancelling_during_setup_fails_the_run_and_says_why(cast):
    handle = cast.owner.start("true", setup=["setsid sleep 90602 &", "sleep 90602; true"])
    eventually(lambda: processes_with("sleep 90602; true"))
    assert handle.cancel().state == "failed"
    assert "Setup was interrupted" in cast.owner.sessions.retrieve(handle.id).error
    eventually(lambda: not processes_with("sleep 90602"))
