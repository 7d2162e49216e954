"""Pushes from a sandbox with real git to a real Gitea. What has arrived is read in the forge's own repository."""

import pytest

from tests.support.pushing import COMMIT, Pusher


@pytest.fixture
def pusher(cast, upstream, gitea):
    return Pusher(cast, upstream, gitea)


def test_a_push_waits_and_shows_what_it_would_do_and_then_exactly_that_arrives(cast, pusher):
    main = pusher.repository.refs()["refs/heads/main"]
    handle = pusher.start(
        "git checkout -qb fix",
        f"echo 'two' >> app.txt; echo 'token = \"abcd1234efgh5678\"' > leaked.cfg; {COMMIT} 'Add a line'",
        f"rm leaked.cfg; mkdir -p .github/workflows; echo 'on: push' > .github/workflows/ci.yml; {COMMIT} 'Add CI'",
        "git push -u origin fix 2>&1",
    )
    approval = handle.pending()
    action = approval["action"]
    [ref] = action["refs"]
    assert approval["kind"] == "push"
    assert action["repository"] == pusher.repository.url
    assert ref == {"name": "refs/heads/fix", "old": None, "new": ref["new"], "is_forced": False}
    assert action["findings"] == ["leaked.cfg: Line 1: a password or token"]
    assert action["ci_files"] == [".github/workflows/ci.yml"]
    assert approval["risks"] == ["Changes CI", "May hold secrets"]
    assert pusher.repository.refs() == {"refs/heads/main": main}

    assert cast.reviewer.decide(approval).is_success
    assert handle.wait().exit_codes == [0]
    assert pusher.repository.refs() == {"refs/heads/main": main, "refs/heads/fix": ref["new"]}
    assert "error" not in handle.outputs[0]
    assert len(handle.approvals) == 1
