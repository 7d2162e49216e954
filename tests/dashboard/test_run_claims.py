"""What a run's page and the checklist state, when the obvious guess would be wrong."""

import os
import signal

from django.utils import timezone

from apps.accounts.models import ApiToken
from tests.support.clients import RunHandle
from tests.support.executor import Executor
from tests.support.installation import eventually


def test_a_queued_run_blames_the_limit_on_runs_only_when_that_is_reached(cast, server):
    cast.set("limits", concurrent_runs=1)
    worker = server.pid("worker")
    os.kill(worker, signal.SIGSTOP)
    try:
        first = cast.owner.start("echo up; sleep 500")
        without_a_worker = first.page
    finally:
        os.kill(worker, signal.SIGCONT)
    assert "It waits for its turn" not in without_a_worker
    first.wait_for_output("up")
    assert "It waits for its turn" in cast.owner.start("true").page


def test_the_checklist_does_not_count_an_expired_token(cast):
    assert "Has a token" in cast.owner.web.get("/start/").text
    ApiToken.objects.filter(user=cast.owner.user).update(expires_at=timezone.now())
    assert "Has a token" not in cast.owner.web.get("/start/").text


def test_the_processes_of_a_run_whose_executor_vanished_are_unknown_until_it_is_back(cast):
    environment = {"type": "self_hosted", "workspace_directory": "/workspace"}
    session = cast.owner.sessions.create(agent={"model": "playbook"}, environment=environment, input="true")
    handle = RunHandle(cast.owner, session.id)
    with Executor(handle) as executor:
        assert handle.wait("idle").exit_codes == [0]
        executor.stop(signal.SIGKILL)
        eventually(lambda: executor.status == "disconnected")

        page = cast.operator.web.get(f"/runs/{handle.id}/processes/").text
        stopped = cast.operator.post("/stops", project=cast.project.slug, reason="An incident").json()

        assert "executor is not connected, so its processes are unknown" in page
        assert stopped["run_ids"] == [handle.id]
        assert handle.state == "stopping"
        executor.start()
        handle.wait("stopped")
