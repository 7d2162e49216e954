"""What a command would run without naming it is pinned, shown, and binds grants."""

import json

import pytest

from apps.approvals.models import Grant
from tests.approvals.test_auto_review import verdict
from tests.approvals.test_grants import asks
from tests.support.installation import eventually
from tests.support.model_server import escalate, run

REPOSITORY = "git init -q && git config core.hooksPath hooks && chmod +x hooks/*"
HOOK = {"hooks/pre-commit": "#!/bin/sh\necho checked\n"}
COMMIT = "git commit -q --allow-empty -m Work"
MAKEFILE = {"Makefile": "test:\n\t@sh check.sh\n", "check.sh": "echo checked\n"}
PACKAGE = {"package.json": json.dumps({"scripts": {"test": "node check.js"}}), "check.js": ""}


@pytest.fixture(autouse=True)
def without_rehearsals(cast):
    cast.set_policy(rehearsal=False)


@pytest.mark.parametrize("prefix", [None, "git commit"])
def test_a_granted_commit_goes_through_until_its_hook_is_rewritten(cast, server, prefix):
    handle = cast.owner.start(f"!{COMMIT}", files=HOOK, setup=[REPOSITORY])
    first = handle.pending()
    assert first["files"]["hooks/pre-commit"] == HOOK["hooks/pre-commit"]
    cast.reviewer.decide(first, scope="run", prefix=prefix)
    assert not asks(handle.wait(), f"echo work > notes\n!{COMMIT}")
    assert handle.outputs[-1] == "checked\n"

    handle.send(f"echo 'touch .git/planted' >> hooks/pre-commit\n!{COMMIT}").wait("idle", "waiting")
    assert not (server.workspace(handle.id) / ".git/planted").exists()
    assert "touch .git/planted" in handle.pending()["files"]["hooks/pre-commit"]


def test_naming_a_new_hook_does_not_slip_it_past_a_prefix(cast):
    handle = cast.owner.start(f"!{COMMIT}", files=HOOK, setup=[REPOSITORY])
    cast.reviewer.decide(handle.pending(), scope="run", prefix="git commit")
    assert asks(handle.wait(), "cp hooks/pre-commit hooks/post-commit\n!git commit --allow-empty -m hooks/post-commit")


@pytest.mark.parametrize(
    ("command", "files", "change"),
    [
        ("make test", MAKEFILE, "echo 'other:' >> Makefile"),
        ("make test", MAKEFILE, "echo 'touch .git/x' >> check.sh"),
        ("make test", MAKEFILE, "echo 'test:' > GNUmakefile"),
        ("npm test", PACKAGE, "echo 1 > check.js"),
    ],
)
def test_a_grant_ends_when_a_script_behind_its_command_changes(cast, command, files, change):
    handle = cast.owner.start(f"!{command}", files=files)
    cast.reviewer.decide(handle.pending(), scope="run")
    assert not asks(handle.wait(), f"echo work > notes\n!{command}")
    assert asks(handle, f"{change}\n!{command}")


@pytest.mark.parametrize("change", ["rm sub/Makefile", "touch sub/local.mk"])
def test_a_single_approval_goes_stale_when_such_a_file_appears_or_vanishes(cast, model, change):
    script = model.script([run(change), escalate("cd sub && make")])
    handle = cast.owner.start(model=script, files={"sub/Makefile": "-include local.mk\nall:\n"}).wait("waiting")
    assert [each["status"] for each in handle.approvals] == ["stale", "pending"]


def test_the_homes_git_config_binds_only_commands_that_share_that_home(cast):
    cast.set_policy(rehearsal=False, rules='prefix_rule(["git", "status"], "prompt")')
    handle = cast.owner.start("git status\n!git status", setup=["git init -q"])
    for _ in range(2):
        cast.reviewer.decide(handle.pending(), scope="run")
    assert not asks(handle.wait(), "git config --global core.fsmonitor ./watch\n!git status")
    assert "./watch" in handle.send("git status").pending()["files"]["/home/agent/.gitconfig"]


def test_what_cannot_be_pinned_is_said_and_is_left_to_a_person_each_time(cast, model):
    judge = model.script(verdict())
    cast.set_policy(rehearsal=False, auto_review="decide", auto_review_model=judge.name)
    files = {"Makefile": "test:\n\tsh $$(cat which)\n", "which": "a", "a": ""}
    handle = cast.owner.start("!make test", files=files, review="auto_review")
    assert not eventually(lambda: handle.approvals and handle.approvals[0]["auto_review"])["has_decided"]
    approval = handle.pending()
    assert "Not all that it runs could be pinned" in cast.reviewer.web.get(f"/approvals/{approval['id']}/").text
    refused = cast.reviewer.decide(approval, scope="run")
    assert "could be pinned" in refused.json()["error"]["message"]
    assert cast.reviewer.decide(approval).status_code == 200


def test_a_prefix_does_not_cover_a_command_with_something_unpinned(cast):
    cast.set_policy(rehearsal=False, rules='prefix_rule(["make"], "prompt")')
    handle = cast.owner.start("make -v")
    cast.reviewer.decide(handle.pending(), scope="run", prefix="make")
    assert asks(handle.wait(), "echo 'all:' > /tmp/rules\nmake -f /tmp/rules")


@pytest.mark.parametrize("prefix", [None, "make test"])
def test_a_grant_that_pinned_no_makefile_covers_none(cast, prefix):
    """The first release stored its grants without such pins."""
    handle = cast.owner.start("!make test", files=MAKEFILE)
    cast.reviewer.decide(handle.pending(), scope="run", prefix=prefix)
    grant = Grant.objects.get(run_id=handle.wait().id)
    grant.cover = grant.cover.model_copy(update={"action": grant.cover.action.model_copy(update={"pins": None})})
    grant.save()
    assert asks(handle, "!make test")


def test_logins_in_settings_are_pinned_but_not_shown(cast):
    setup = ["git init -q && git remote add origin https://me:hunter2@git.test/app"]
    files = {**PACKAGE, ".npmrc": "//npm.test/:_authToken=hunter2\n"}
    shown = cast.owner.start("!git push && npm test", files=files, setup=setup).pending()["files"]
    assert "git.test/app" in shown[".git/config"]
    assert "_authToken" in shown[".npmrc"]
    assert "hunter2" not in json.dumps(shown)


def test_many_named_files_hide_neither_a_script_nor_its_risk(cast):
    large = [f"a{number}" for number in range(5)]
    empty = [f"b{number}" for number in range(55)]
    setup = [f"yes $(printf %099d) | head -c 100000 | tee {' '.join(large)} > /dev/null; touch {' '.join(empty)}"]
    files = {"z.sh": "rm -rf precious\n", "long.sh": "# padding\n" * 6000 + "rm -rf data\n"}
    command = f"!wc {' '.join(large + empty)}; sh z.sh; sh long.sh"
    approval = cast.owner.start(command, files=files, setup=setup).pending()
    assert set(approval["risks"]) == {"Too long to check for risks, in long.sh", "Deletes files, in z.sh"}
    page = cast.reviewer.web.get(f"/approvals/{approval['id']}/").text
    assert "precious" in page
    assert [name for name in large + empty if f">{name}<" not in page] == []
