"""Pushes from a sandbox with real git to a real Gitea. What has arrived is read in the forge's own repository."""

import pytest

from tests.support.installation import eventually, scratch_folder
from tests.support.pushing import COMMIT, MAIN, NEW_BRANCH, Pusher, pushes_of, subjects
from tests.support.upstream import commit, git

PUSH = "git push -u origin fix 2>&1"
# The run's turn ends while git waits, and then git is ended, as a timeout would end it.
PUSH_IN_BACKGROUND = f"({PUSH} >/dev/null &); true"
GIVE_UP = "pkill git; while pgrep git >/dev/null; do sleep 0.05; done"


@pytest.fixture
def pusher(cast, upstream, gitea):
    return Pusher(cast, upstream, gitea)


def history_of(count):
    folder = commit(scratch_folder() / "long", {"app.txt": "one\n"})
    lines = [f"reset {MAIN}", f"from {MAIN}^0"]
    for number in range(1, count + 1):
        lines += [f"commit {MAIN}", f"committer Test <test@example.com> {1_800_000_000 + number} +0000"]
        lines += ["data <<END", f"Step {number}", "END", "M 644 inline step.txt", "data <<END", str(number), "END"]
    git(folder, "fast-import", "--quiet", input="\n".join([*lines, ""]).encode())
    return folder


def test_a_coding_job_asks_once_and_shows_its_push_and_then_exactly_that_arrives(cast, pusher):
    before = pusher.repository.refs()
    handle = pusher.start(
        "git checkout -qb fix && python3 -m venv /tmp/venv && /tmp/venv/bin/pip install --quiet greeter",
        "echo two >> app.txt && git stash --quiet && git stash pop --quiet",
        f"echo 'token = \"abcd1234efgh5678\"' > leaked.cfg && {COMMIT} 'Add a line'",
        "rm leaked.cfg && mkdir -p .github/workflows",
        f"echo 'on: push' > .github/workflows/ci.yml && {COMMIT} 'Add CI'",
        PUSH,
    )
    approval = cast.reviewer.get(f"/approvals/{handle.pending()['id']}")
    action = approval["action"]
    [ref] = action["refs"]
    [pushed] = approval["pushed"]
    assert approval["kind"] == "push"
    assert action["repository"] == pusher.repository.url
    assert ref == {"name": "refs/heads/fix", "old": None, "new": pushed["commits"][0]["id"], "is_forced": False}
    assert subjects(pushed["commits"]) == ["Add CI", "Add a line"]
    assert [each["path"] for each in pushed["changes"]] == [".github/workflows/ci.yml", "app.txt"]
    assert pushed["changes"][1]["diff"].endswith(" one\n+two\n")
    assert [each["path"] for each in pushed["commits"][1]["changes"]] == ["app.txt", "leaked.cfg"]
    assert action["findings"] == ["leaked.cfg: Line 1: a password or token"]
    assert action["ci_files"] == [".github/workflows/ci.yml"]
    assert approval["risks"] == ["Changes CI", "May hold secrets"]
    assert pusher.repository.refs() == before

    assert cast.reviewer.decide(approval).is_success
    assert handle.wait().exit_codes == [0] * 6
    assert pusher.repository.refs() == {**before, "refs/heads/fix": ref["new"]}
    assert "error" not in handle.outputs[-1]
    assert len(handle.approvals) == 1
    assert "Commits that it pushed" in cast.officer.web.get(f"/runs/{handle.id}/data/").text


def test_a_forced_push_from_a_script_asks_with_the_commits_that_would_be_lost(cast, upstream, gitea):
    pusher = Pusher(cast, upstream, gitea, history_of(150))  # longer than the first fetch goes
    pusher.set_policy({"allow": [gitea.entry]}, pushes="branches")
    before = pusher.repository.refs()
    script = "import subprocess; subprocess.run('git push --force origin HEAD~120:main'.split(), check=True)"
    handle = pusher.start("python3 rewind.py 2>&1", files={"/workspace/rewind.py": script})
    approval = handle.pending()
    [pushed] = approval["pushed"]
    assert approval["action"]["refs"][0]["is_forced"]
    assert approval["risks"] == ["Force-pushes", "Changes the default branch"]
    assert pushed["lost_count"] == 120
    assert subjects(pushed["lost"][:2]) == ["Step 150", "Step 149"]

    cast.reviewer.decide(approval, "deny", reason="Not main,\x1b[2J please")
    [output] = handle.wait().outputs
    assert (
        "! [remote rejected] HEAD~120 -> main (Sandgate: Denied by a reviewer. Reason: Not main, [2J please)" in output
    )
    assert "\x1b" not in output
    assert pusher.repository.refs() == before


@pytest.mark.slow
def test_with_pushes_to_branches_allowed_only_those_that_add_commits_go_through(cast, pusher):
    other = pusher.gitea.repository({"other.txt": "x\n"})
    pusher.repository.push({"old.txt": "x\n"}, branch="old", message="Only on old")
    pusher.set_policy(pushes="branches")
    allowed = [
        NEW_BRANCH,
        PUSH,
        f"echo three >> app.txt && {COMMIT} More && git push -q",
        "git push -q origin fix:a fix:b",
    ]
    handle = pusher.start(*allowed).wait()
    after_allowed = pusher.repository.refs()
    assert handle.exit_codes == [0] * 4
    assert handle.approvals == []
    assert pusher.repository.git("log", "--format=%s", "b") == "More\nFix\nStart"

    asking = {
        "git push origin fix:main": "It changes the default branch.",
        "git push origin fix:refs/heads/MAIN": "It changes the default branch.",
        "git push origin :old": "A push that deletes a ref always asks.",
        "git push --force origin fix~1:a": "A forced push always asks.",
        "git tag -a -m Release v1 && git push origin v1": "It changes a tag",
        "git push origin fix:refs/for/main/topic": "another ref that is not a branch",
        "git push -o repo.private=false origin fix:c": "It has push options",
        f"git push {other.url} fix": "another repository than the run's",
        "git push origin fix:d +fix~1:b": "A forced push always asks.",
    }
    approvals = pusher.deny_all(handle.send("\n".join(asking)))
    approvals.sort(key=lambda approval: approval["id"])
    assert len(approvals) == len(asking)
    for approval, because in zip(approvals, asking.values(), strict=True):
        assert because in approval["because"]
    assert subjects(approvals[2]["pushed"][0]["lost"]) == ["Only on old"]
    assert approvals[4]["pushed"][0]["tag_message"] == "Release"
    assert approvals[6]["action"]["push_options"] == ["repo.private=false"]
    assert pusher.repository.refs() == after_allowed
    assert list(other.refs()) == [MAIN]


def test_an_approval_serves_the_same_push_later_and_no_other_and_only_once(cast, pusher):
    handle = pusher.start(NEW_BRANCH, PUSH_IN_BACKGROUND)
    approval = handle.pending()
    handle.wait().send(GIVE_UP).wait()
    eventually(lambda: pushes_of(handle) == [("refused", "no_decision")])
    cast.reviewer.decide(approval)

    amended = f"git commit -q --amend -m Other && {PUSH}; git reset -q --hard {approval['action']['refs'][0]['new']}"
    assert len(pusher.deny_all(handle.send(amended))) == 2
    assert "refs/heads/fix" not in pusher.repository.refs()

    assert handle.send(PUSH).wait().exit_codes[-1] == 0
    assert pusher.repository.refs()["refs/heads/fix"] == approval["action"]["refs"][0]["new"]

    pusher.gitea.git(pusher.repository.clone, "push", "--quiet", pusher.repository.url, ":fix")
    assert len(pusher.deny_all(handle.send(PUSH))) == 3
    assert "refs/heads/fix" not in pusher.repository.refs()


@pytest.mark.slow
def test_a_later_push_replaces_a_waiting_one_and_a_stop_ends_an_unspent_approval(cast, pusher):
    handle = pusher.start(NEW_BRANCH, PUSH_IN_BACKGROUND)
    first = handle.pending()
    handle.wait().send(f"git commit -q --amend -m Better; {PUSH_IN_BACKGROUND}").wait()
    second = eventually(lambda: (pending := handle.pending())["id"] != first["id"] and pending)
    assert cast.reviewer.get(f"/approvals/{first['id']}")["status"] == "cancelled"
    handle.send(GIVE_UP).wait()
    eventually(lambda: all(verdict == "refused" for verdict, _ in pushes_of(handle)))
    cast.reviewer.decide(second)

    cast.operator.post(f"/runs/{handle.id}/stop", reason="It looks odd")
    handle.wait("stopped")
    assert cast.operator.post(f"/runs/{handle.id}/resume", reason="It is fine").is_success
    assert len(pusher.deny_all(handle.send(PUSH))) == 3
    assert "refs/heads/fix" not in pusher.repository.refs()


def test_with_artifact_review_every_push_asks_and_only_reviewers_see_its_files(cast, pusher):
    pusher.set_policy(pushes="branches", artifact_review=True, owner_approves=["push"])
    handle = pusher.start(NEW_BRANCH, PUSH)
    approval = handle.pending()
    assert "artifact review" in approval["because"]
    assert approval["pushed"] == []
    assert cast.owner.decide(approval).status_code == 403
    assert subjects(cast.reviewer.get(f"/approvals/{approval['id']}")["pushed"][0]["commits"]) == ["Fix"]
    cast.reviewer.decide(approval)
    handle.wait()
    assert "refs/heads/fix" in pusher.repository.refs()


@pytest.mark.slow
def test_a_large_push_with_a_merge_and_a_thin_pack_arrives_whole(cast, upstream, gitea):
    lines = "".join(f"line {number}\n" for number in range(5000))
    pusher = Pusher(cast, upstream, gitea, {"app.txt": lines, "gone.txt": "x\n"})
    handle = pusher.start("true").wait()
    pusher.repository.push({"theirs.txt": "x\n"}, message="Theirs")
    work = "head -c 25000000 /dev/urandom > big.bin && git rm -q gone.txt"
    handle.send(f"{work} && {NEW_BRANCH} && git pull -q --no-rebase origin main && git rev-parse HEAD\n{PUSH}")
    approval = handle.pending()
    [pushed] = approval["pushed"]
    assert [message.split()[0] for message in subjects(pushed["commits"])] == ["Merge", "Fix"]
    assert pushed["counts"] == {"deleted": 1, "modified": 1, "added": 1}
    assert approval["action"]["unchecked"] == ["big.bin is over 20 MiB, and was not searched."]
    cast.reviewer.decide(approval)
    assert handle.wait().exit_codes[-1] == 0
    assert pusher.repository.refs()["refs/heads/fix"] == handle.outputs[-2].strip()
    pusher.repository.git("fsck", "--full")


def test_a_reviewers_question_tells_the_agent_how_to_go_on(cast, pusher):
    handle = pusher.start(NEW_BRANCH, PUSH)
    first = handle.pending()
    cast.reviewer.decide(first, "deny", reason="Why this branch?", question=True)
    assert "In a later turn, the same asks a reviewer again." in handle.wait().outputs[-1]
    assert handle.send(PUSH).pending()["action"]["refs"] == first["action"]["refs"]


def test_a_vaults_value_in_a_commit_is_reported_and_masked(cast, pusher):
    cast.admin.add_credential("correct-horse-battery", "api.test")
    handle = pusher.start(f"echo correct-horse-$(echo battery) > notes.txt && {NEW_BRANCH}", PUSH)
    approval = handle.pending()
    assert approval["action"]["findings"] == ["notes.txt: It holds the value of a credential"]
    assert "correct-horse-battery" not in str(approval)
    assert "+*****" in approval["pushed"][0]["changes"][1]["diff"]


def test_a_rule_can_deny_a_push_but_not_allow_it_and_never_denies_it(cast, pusher):
    rule = {"host": pusher.gitea.entry, "methods": ["POST"], "path": "/**"}
    pusher.set_policy({"requests": [{**rule, "decision": "allow"}]})
    handle = pusher.start(NEW_BRANCH, PUSH)
    assert [approval["kind"] for approval in pusher.deny_all(handle)] == ["push"]

    pusher.set_policy({"requests": [{**rule, "decision": "deny"}]}, pushes="branches")
    assert "(Sandgate: It matches the rule 'deny POST" in handle.send(PUSH).wait().outputs[-1]
    pusher.set_policy(approval_policy="never")
    assert "The approval policy is 'never'" in handle.send(PUSH).wait().outputs[-1]
    assert list(pusher.repository.refs()) == [MAIN]


def test_commits_that_are_far_apart_are_compared_rightly(cast, upstream, gitea):
    source = history_of(150)
    git(source, "branch", "release", "main~130")
    pusher = Pusher(cast, upstream, gitea, source)
    on_old = f"git checkout -q origin/release && {NEW_BRANCH} && {PUSH}"
    handle = pusher.start("git push origin main:release", "git push origin :release", on_old)
    forward, deletion, branch = sorted(pusher.deny_all(handle), key=lambda approval: approval["id"])
    assert not forward["action"]["refs"][0]["is_forced"]
    assert deletion["pushed"][0]["lost_count"] == 0
    assert subjects(branch["pushed"][0]["commits"]) == ["Fix"]
    assert branch["pushed"][0]["counts"] == {"modified": 1}


def test_commits_that_the_forge_has_on_another_branch_show_their_diffs(pusher):
    pusher.repository.push({"a.txt": "x\n"}, branch="topic")
    pusher.repository.push({"b.txt": "x\n"}, branch="topic")
    [pushed] = pusher.start("git push origin origin/topic:main").pending()["pushed"]
    assert [each["changes"][0]["path"] for each in pushed["commits"]] == ["b.txt", "a.txt"]


def test_a_secret_is_found_in_a_commits_headers_and_in_a_files_name(pusher):
    key = "AKIA" + "A" * 16
    handle = pusher.start(f"export GIT_COMMITTER_NAME={key} && touch {key} && {NEW_BRANCH}", PUSH)
    headers, name = handle.pending()["action"]["findings"]
    assert headers.endswith("Line 4: an AWS access key")
    assert name == f"{key}: Its name holds what looks like a secret"


@pytest.mark.parametrize("protocol", ["v0", "v2"])
def test_a_push_to_gits_own_server_is_judged_too_even_without_tls(cast, upstream, protocol):
    bare = upstream.folder / f"{cast.project.slug}.git"
    git(upstream.folder, "clone", "--quiet", "--bare", history_of(250), bare)
    cast.as_new_project(network=upstream.network("git.test"))
    clone = f"git clone -q http://git.test:{upstream.plain_port}/backend/{protocol}/{bare.name} app && cd app"
    handle = cast.owner.start(f"{clone} && git checkout -q main~120 && {NEW_BRANCH} && {PUSH}", network="enabled")
    approval = handle.pending()
    assert subjects(approval["pushed"][0]["commits"]) == ["Fix"]
    assert git(bare, "branch", "--list", "fix") == ""
    cast.reviewer.decide(approval)
    assert handle.wait().exit_codes == [0]
    assert git(bare, "rev-parse", "fix").strip() == approval["action"]["refs"][0]["new"]
