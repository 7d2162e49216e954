"""Pushes that can't go ahead: each gets a clear refusal, changes nothing on the forge, and loses no work."""

import pytest

from apps.core.data_folder import DataFolder
from tests.support.clients import Caller
from tests.support.installation import Installation, eventually, scratch_folder
from tests.support.pushing import COMMIT, MAIN, NEW_BRANCH, Pusher, pushes_of
from tests.support.upstream import write_files

PUSH = "git push origin fix 2>&1"
# This sends pushes that git never would. Each argument names one.
SENDER = r"""
import gzip, os, subprocess, sys

def git(*words, given=""):
    return subprocess.run(["git", *words], input=given.encode(), capture_output=True, check=True).stdout

def packet(line):
    return b"%04x%b" % (len(line) + 4, line)

def command(name="refs/heads/fix", old="0" * 40, new=None):
    return packet(f"{old} {new or HEAD} {name}\0 report-status".encode()) + b"0000"

URL = git("remote", "get-url", "origin").decode().strip()
HEAD = git("rev-parse", "HEAD").decode().strip()
OBJECTS = git("rev-list", "--objects", "HEAD", "^origin/main").decode()
PACK = git("pack-objects", "--stdout", given=OBJECTS)
HIDDEN = git("hash-object", "-w", "--stdin", given="what no reviewer would see").decode()
ORPHAN = git("commit-tree", "-p", "HEAD", "-m", "On a commit that is not sent", "HEAD^{tree}").decode().strip()
CASES = {
    "noise": (b"this is not a push", "/git-receive-pack"),
    "cut": (command() + PACK[:-30], "/git-receive-pack"),
    "no-pack": (command(), "/git-receive-pack"),
    "trailing": (command() + PACK + b"more", "/git-receive-pack"),
    "stowaway": (command() + git("pack-objects", "--stdout", given=OBJECTS + HIDDEN), "/git-receive-pack"),
    "orphan": (command(new=ORPHAN) + git("pack-objects", "--stdout", given=ORPHAN + "\n"), "/git-receive-pack"),
    "name": (command("refs/heads/../main") + PACK, "/git-receive-pack"),
    "lie": (command("refs/heads/main") + PACK, "/git-receive-pack"),
    "encoded": (command() + PACK, "/git-receive-%70ack/"),
    "query": (command() + PACK, "/git-receive-pack?x=1"),
    "long": (packet(b"shallow " + HEAD.encode()) * 30_000 + command() + PACK, "/git-receive-pack"),
    "gzip": (gzip.compress(command() + PACK), "/git-receive-pack"),
}
body, path = CASES[sys.argv[1]]
headers = ["-H", "Content-Type: application/x-git-receive-pack-request"]
if sys.argv[1] == "gzip":
    headers += ["-H", "Content-Encoding: gzip"]
headers += ["-u", "x:" + os.environ["TOKEN"]]
subprocess.run(["curl", "-sS", *headers, "--data-binary", "@-", URL + path], input=body)
"""
REFUSALS = {
    "noise": "it is not in git's protocol",
    "cut": "git can't read its pack",
    "no-pack": "it has no pack",
    "trailing": "The push is malformed",
    "stowaway": "objects that belong to none of its commits",
    "orphan": "builds on a commit that neither it nor the forge has",
    "name": "a ref's name is not valid",
    "lie": "On the forge, main is now at",
    "encoded": "its path must be that of a repository",
    "long": "Its list of refs is too long",
    "query": "its path must be that of a repository",
}


@pytest.fixture
def pusher(cast, upstream, gitea):
    return Pusher(cast, upstream, gitea)


def test_a_malformed_push_is_refused_with_its_cause_even_where_a_good_one_goes_through(pusher):
    pusher.set_policy(pushes="branches")
    before = pusher.repository.refs()
    commands = [f"python3 send.py {name}" for name in REFUSALS]
    handle = pusher.start(NEW_BRANCH, *commands, files={"/workspace/send.py": SENDER}).wait(seconds=180)
    for output, cause in zip(handle.outputs[1:], REFUSALS.values(), strict=True):
        assert cause in output
    assert pusher.repository.refs() == before
    assert handle.approvals == []

    assert "ok refs/heads/fix" in handle.send("python3 send.py gzip").wait().outputs[-1]
    assert pusher.repository.git("log", "-1", "--format=%s", "fix") == "Fix"


@pytest.mark.slow
def test_what_could_not_be_shown_truthfully_is_refused(pusher):
    pusher.set_policy(pushes="branches")
    pusher.repository.git("symbolic-ref", "refs/heads/master", MAIN)
    before = pusher.repository.refs()
    blob = "$(echo hidden | git hash-object -w --stdin)"
    # Each tree has the one before it ten times, so these few bytes hold a billion files.
    tree = '$(for n in $(seq 10); do printf "$e $t\\t$n\\n"; done | git mktree)'
    nest = f't={blob}; e="100644 blob"; for i in $(seq 9); do t={tree}; e="40000 tree"; done'
    causes = {
        "git push origin fix:master": "master stands for refs/heads/main",
        "git tag -a -m In in && git tag -a -m Out out in && git push origin out": "a tag of another tag",
        f"git tag file {blob} && git push origin file": "names a file or a folder",
        f"{nest}; git push origin $(git commit-tree -p HEAD -m Many $t):refs/heads/b": "memory",
    }
    handle = pusher.start(NEW_BRANCH, *(f"{command} 2>&1" for command in causes)).wait(seconds=180)
    for output, cause in zip(handle.outputs[1:], causes.values(), strict=True):
        assert cause in output.partition("[remote rejected]")[2]
    assert pusher.repository.refs() == before


def test_nothing_goes_to_a_path_that_a_rule_denies(cast, upstream):
    denial = {"host": "other.test", "path": "/admin", "decision": "deny"}
    cast.set_policy(network=upstream.network("other.test", requests=[denial]))
    deletion = f"{'1' * 40} {'0' * 40} refs/heads/x"
    body = f"{len(deletion) + 4:04x}{deletion}0000"
    url = upstream.url("other.test", "/admin/git-receive-pack")
    push = f"curl -sS -H 'Content-Type: application/x-git-receive-pack-request' -d '{body}' {url}"
    assert "It matches the rule" in cast.owner.finish(push, network="enabled").outputs[0]
    assert upstream.requests == []


def test_when_the_forge_refuses_one_ref_it_takes_none(cast, pusher):
    pusher.repository.api("POST", "/branch_protections", rule_name="main", enable_push=False)
    before = pusher.repository.refs()
    handle = pusher.start(NEW_BRANCH, "git push origin fix fix:main 2>&1")
    cast.reviewer.decide(handle.pending())
    assert "protected branch" in handle.wait().outputs[-1]
    assert pushes_of(handle) == [("allowed", "declined")]
    assert "The forge declined it." in cast.owner.web.get(f"/runs/{handle.id}/network/").text
    assert pusher.repository.refs() == before


def test_a_branch_that_moves_while_the_push_waits_is_left_alone(cast, pusher):
    handle = pusher.start(f"git commit -q --amend -m Rewritten && {PUSH.replace('fix', '+main')}")
    approval = handle.pending()
    theirs = pusher.repository.push({"theirs.txt": "x\n"})
    cast.reviewer.decide(approval)
    assert f"(Sandgate: On the forge, main is now at {theirs[:10]}. Fetch it" in handle.wait().outputs[-1]
    assert pusher.repository.refs() == {MAIN: theirs}


@pytest.mark.slow
def test_a_revoked_token_or_a_forge_that_is_down_leaves_the_approval_for_a_retry(cast, pusher, gitea):
    handle = pusher.start(NEW_BRANCH, PUSH)
    approval = handle.pending()
    gitea.revoke(pusher.token)
    cast.reviewer.decide(approval)
    assert "(Sandgate: The forge refused the login" in handle.wait().outputs[-1]

    auth = {"type": "environment_variable", "secret_value": gitea.token()}
    cast.admin.vaults.credentials.update(pusher.credential.id, vault_id=pusher.credential.vault_id, auth=auth)
    with gitea.down():
        handle.send(PUSH).wait()
    assert "The host did not answer" in handle.page
    assert list(pusher.repository.refs()) == [MAIN]

    assert handle.send(PUSH).wait().exit_codes[-1] == 0
    assert pusher.repository.refs()["refs/heads/fix"] == approval["action"]["refs"][0]["new"]
    assert len(handle.approvals) == 1


@pytest.mark.slow
def test_git_prints_why_when_a_push_is_too_large_or_nobody_decides_in_time(upstream, gitea):
    repository = gitea.repository({"app.txt": "one\n"})
    settings = {"SANDGATE_HOLD_SECONDS": "1", "SANDGATE_PUSH_MB": "2", "SANDGATE_EXTRA_CA_FILE": str(upstream.ca_file)}
    with Installation(environment=settings) as installation:
        owner, reviewer = (Caller.from_command_line(installation, name, "admin") for name in ("owner", "reviewer"))
        owner.put("/projects/default/policy", git_writes="free", network=upstream.network(registries=True))
        credential = owner.add_credential(gitea.token(), gitea.entry)
        large = f"head -c 30000000 /dev/urandom > big.bin && {COMMIT} Large && {PUSH}; git reset -q --hard HEAD~1"
        handle = owner.finish(
            f"{NEW_BRANCH}\n{large}\n{PUSH}",
            network="enabled",
            workspace=[{"type": "git", "url": repository.url}],
            vault_ids=[credential.vault_id],
        )
        [approval] = handle.approvals
        assert "! [remote rejected] fix -> fix (Sandgate: It is over 2 MiB" in handle.outputs[1]
        assert "! [remote rejected] fix -> fix (Sandgate: No reviewer decided" in handle.outputs[2]
        assert approval["url"] in handle.outputs[2]
        assert pushes_of(handle) == [("refused", "limit"), ("refused", "no_decision")]
        assert list(repository.refs()) == [MAIN]

        reviewer.decide(approval)
        assert handle.send(PUSH).wait().exit_codes[-1] == 0
        assert repository.refs()["refs/heads/fix"] == approval["action"]["refs"][0]["new"]

        scratch = installation.data / "tmp/git"
        assert list(scratch.iterdir()) == []


@pytest.mark.slow
def test_a_worker_removes_the_scratch_repositories_that_a_crash_left():
    data = scratch_folder()
    left = write_files(DataFolder.open(str(data)).temporary / "git/left", {"HEAD": "x"})
    with Installation(data):
        eventually(lambda: not left.exists())
