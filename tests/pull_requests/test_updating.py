"""Later turns update a pull request, whatever people have done to it meanwhile."""

import pytest
from playwright.sync_api import expect

from tests.support.installation import eventually
from tests.support.pull_requests import EDIT, FILES, tool_line

pytestmark = pytest.mark.slow
SECOND_EDIT = "sed -i s/eight/EIGHT/ app.txt"


def merge(proposer, how):
    """Gitea merges only once it has checked for conflicts, which it does in the background."""
    repository = proposer.repository
    repository.api("PATCH", "/pulls/1", title="Ready")

    def is_merged():
        try:
            repository.api("POST", "/pulls/1/merge", Do=how, delete_branch_after_merge=True)
        except AssertionError:
            return False
        return True

    eventually(is_merged)


def remarks_on(handle):
    """The page's list of pull requests. Its transcript keeps what was said at the time."""
    return handle.page.split('id="pull-requests"')[1].split("</section>")[0]


def test_a_later_turn_adds_a_commit_through_the_same_gate(proposer, cast):
    handle = proposer.finish(EDIT)
    first = proposer.open(handle)
    handle.send(f"{SECOND_EDIT}\n{tool_line('Shout the last line')}")
    approval = handle.pending()

    assert approval["action"]["head"] == first["head"]
    assert approval["action"]["refs"][0]["old"] == first["commit"]
    [change] = approval["pushed"][0]["changes"]
    assert (change["added_lines"], change["removed_lines"]) == (1, 1)
    assert proposer.repository.refs()[f"refs/heads/{first['head']}"] == first["commit"]

    cast.reviewer.decide(approval)
    handle.wait()
    subjects = proposer.repository.git("log", "--format=%s", f"main..{first['head']}")
    assert subjects.splitlines() == ["Shout the last line", "Shout the first line"]
    assert [each["url"] for each in proposer.requests(handle)] == [first["url"]] * 2
    assert len(proposer.repository.pull_requests()) == 1


def test_what_a_person_pushed_is_kept_in_each_later_commit(proposer):
    handle = proposer.finish(EDIT)
    first = proposer.open(handle)
    theirs = proposer.repository.push(
        {"app.txt": proposer.file(first, "app.txt").replace("four", "4") + "\n"}, first["head"]
    )
    assert proposer.ask(handle)["id"] == first["id"]

    proposer.go_on(handle, SECOND_EDIT)
    second = proposer.open(handle)
    assert proposer.repository.git("rev-parse", f"{second['commit']}^") == theirs

    proposer.go_on(handle, "echo more >> README.md")
    third = proposer.open(handle)
    assert proposer.file(third, "app.txt").split() == ["ONE", "two", "three", "4", "five", "six", "seven", "EIGHT"]


def test_a_conflict_with_a_persons_push_is_named_and_pulling_resolves_it(proposer):
    handle = proposer.finish(EDIT, network="enabled")
    first = proposer.open(handle)
    proposer.repository.push({"app.txt": FILES["app.txt"].replace("one", "Uno")}, first["head"])
    proposer.go_on(handle, "sed -i s/ONE/1/ app.txt")
    assert "conflict with the workspace's: app.txt" in proposer.refusal(handle)

    proposer.go_on(handle, f"git commit -qam One && git pull -q --no-rebase -X ours origin {first['head']}")
    assert proposer.file(proposer.open(handle), "app.txt").startswith("1\ntwo")


def test_a_push_between_the_request_and_its_approval_is_not_overwritten(proposer):
    handle = proposer.finish(EDIT)
    first = proposer.open(handle)
    proposer.go_on(handle, SECOND_EDIT)
    request = proposer.ask(handle)
    theirs = proposer.repository.push({"theirs.txt": "a\n"}, first["head"])
    request = proposer.approved(handle, request)

    assert request["status"] == "cancelled"
    assert "Someone has changed the branch" in request["message"]
    assert proposer.repository.git("rev-parse", first["head"]) == theirs
    assert proposer.changes(proposer.open(handle)) == {"app.txt": "M", "theirs.txt": "A"}


def test_a_workspace_that_pulled_the_base_adds_none_of_its_changes(proposer, cast, visit):
    handle = proposer.finish(EDIT, network="enabled")
    theirs = {"upstream.txt": "a\n", ".github/workflows/ci.yml": "on: push\n"}
    proposer.repository.push({**theirs, "app.txt": FILES["app.txt"].replace("four", "4")})
    first = proposer.open(handle)
    assert "main has moved on" in remarks_on(handle)
    proposer.go_on(handle, f"git commit -qam One && git pull -q --rebase && {SECOND_EDIT}")
    request = proposer.ask(handle)

    approval = proposer.approval(request)
    [change] = approval["pushed"][0]["changes"]
    assert (change["path"], change["added_lines"], change["removed_lines"]) == ("app.txt", 1, 1)
    assert "Changes CI" not in approval["risks"]
    page = visit(cast.reviewer, f"/approvals/{approval['id']}/")
    expect(page.get_by_text("It merges main, whose changes are left out of the diff")).to_be_visible()
    expect(page.get_by_role("link", name="#1", exact=True)).to_have_attribute("href", first["url"])

    second = proposer.approved(handle, request)
    assert "main has moved on" not in remarks_on(handle)
    assert proposer.changes(second) == {"app.txt": "M"}
    assert proposer.file(second, "upstream.txt") == "a"


@pytest.mark.parametrize("how", ["merge", "squash"])
def test_after_a_merge_only_the_new_work_opens_another(proposer, how):
    handle = proposer.finish(EDIT)
    first = proposer.open(handle)
    merge(proposer, how)
    assert "There are no changes" in proposer.refusal(handle)

    proposer.go_on(handle, "echo more >> README.md")
    second = proposer.open(handle)
    assert second["url"] != first["url"]
    assert proposer.changes(second) == {"README.md": "M"}

    proposer.go_on(handle, SECOND_EDIT)
    assert proposer.open(handle)["url"] == second["url"]


def test_an_update_to_a_pull_request_that_was_closed_meanwhile_is_not_pushed(proposer):
    handle = proposer.finish(EDIT)
    first = proposer.open(handle)
    proposer.go_on(handle, SECOND_EDIT)
    request = proposer.ask(handle)
    proposer.repository.api("PATCH", "/pulls/1", state="closed")
    request = proposer.approved(handle, request)

    assert "was closed meanwhile" in request["message"]
    assert proposer.repository.git("rev-parse", first["head"]) == first["commit"]
    again = proposer.open(handle)
    assert again["url"] != first["url"]
    assert proposer.file(again, "app.txt").startswith("ONE")
