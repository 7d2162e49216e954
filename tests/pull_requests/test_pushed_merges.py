"""What a reviewer is shown of an agent's own push that brings the default branch's commits to another branch."""

import pytest

from tests.support.pushing import COMMIT, Pusher

pytestmark = pytest.mark.slow
WORKFLOW = ".github/workflows/ci.yml"
MERGE = "git merge -q --no-commit origin/main"


@pytest.mark.parametrize(
    ("their_file", "work", "paths", "sentence"),
    [
        ("theirs.txt", MERGE, ["slipped.txt"], "whose changes are left out of the diff"),
        ("ours.txt", f"{MERGE} -X ours", [WORKFLOW, "slipped.txt"], "whose changes are in the diff too"),
        ("theirs.txt", "git rebase -q origin/main", [WORKFLOW, "slipped.txt", "theirs.txt"], None),
    ],
    ids=["plain", "conflicting", "forced"],
)
def test_only_what_a_plain_merge_brings_is_left_out(cast, upstream, gitea, their_file, work, paths, sentence):
    pusher = Pusher(cast, upstream, gitea)
    pusher.repository.push({"ours.txt": "ours\n"}, "fix")
    pusher.repository.push({their_file: "theirs\n", WORKFLOW: "on: push\n"})
    handle = pusher.start(
        f"git checkout -q fix && {work} && echo in > slipped.txt && {COMMIT} Merge", "git push --force origin fix"
    )
    approval = cast.reviewer.get(f"/approvals/{handle.pending()['id']}")
    page = cast.reviewer.web.get(f"/approvals/{approval['id']}/").text
    cast.reviewer.decide(approval, "deny")

    assert [each["path"] for each in approval["pushed"][0]["changes"]] == paths
    assert ("Changes CI" in approval["risks"]) == (WORKFLOW in paths)
    assert sentence in page if sentence else "It merges" not in page
    handle.wait()
