"""The worker is killed at each point of sending, in an installation of these tests' own."""

import pytest

from tests.support.clients import Caller
from tests.support.installation import Installation, eventually, logged_errors
from tests.support.model_server import call, run, say
from tests.support.pull_requests import EDIT, Proposer

pytestmark = pytest.mark.slow


class People:
    """What a `Proposer` needs of a cast, in the project that a new installation has."""

    project = "default"

    def __init__(self, installation):
        self.owner = Caller.from_command_line(installation, "member", "member")
        self.admin = self.reviewer = Caller.from_command_line(installation, "admin", "admin")

    def as_new_project(self, **fields):
        self.admin.put("/projects/default/policy", git_writes="free", **fields)


@pytest.fixture(scope="module")
def sandgate(model, upstream_server):
    settings = {"SANDGATE_EXTRA_CA_FILE": str(upstream_server.ca_file), "SANDGATE_MODEL_BASE_URL": model.url}
    with Installation(environment=settings) as installation:
        installation.people = People(installation)
        yield installation
        assert logged_errors((installation.data / "logs/worker.log").read_text()) == []


def kill_at(sandgate, hold):
    assert hold.reached.wait(60)
    sandgate.kill("worker")
    hold.released.set()


def test_a_pull_request_is_opened_once_wherever_the_worker_dies(sandgate, upstream, github):
    proposer = Proposer(sandgate.people, upstream, github)
    handle = proposer.finish(EDIT)
    request = proposer.ask(handle)
    holds = [github.hold(step) for step in ("before push", "after push", "before open", "after open")]
    proposer.approve(request)
    for hold in holds:
        kill_at(sandgate, hold)

    assert proposer.settled(handle, request)["status"] == "open"
    [pull] = proposer.repository.pulls
    assert proposer.branches() == {"main", pull.head}
    assert proposer.repository.tip(pull.head) == request["commit"]
    assert len(handle.approvals) == 1
    eventually(lambda: not list((sandgate.data / "tmp/git").iterdir()))


def test_the_agent_hears_the_outcome_after_a_crash_before_or_after_the_review(sandgate, upstream, github, model):
    proposer = Proposer(sandgate.people, upstream, github)
    script = model.script(run(EDIT), call("open_pull_request", {"title": "Shout"}), say("Proposed."))
    preparing, opening = github.hold("before lookup"), github.hold("after open")
    handle = proposer.start("Go.", model=script)
    kill_at(sandgate, preparing)
    sandgate.people.reviewer.decide(handle.pending())
    kill_at(sandgate, opening)
    handle.wait()

    [request] = proposer.requests(handle)
    assert request["url"] in script.results[-1]
    assert handle.calls[-1]["status"] == "completed"
    assert len(proposer.repository.pulls) == 1
