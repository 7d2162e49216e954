"""What a pull request's commit has, and what it builds on."""

import pytest

from apps.backends.catalog import KINDS
from apps.runs.models import Run
from tests.backends.stand_ins import STAND_INS
from tests.support.installation import eventually, scratch_folder
from tests.support.pull_requests import EDIT, FILES, Proposer
from tests.support.upstream import commit, git

pytestmark = pytest.mark.slow


def test_it_has_the_files_as_git_would_commit_them(cast, upstream, gitea):
    source = {
        **FILES,
        ".gitignore": "*.log\n",
        ".gitattributes": "*.bat text eol=crlf\n",
        "same.bat": "a\n",
        "edited.bat": "a\n",
        "gone.txt": "a\n",
        "run.sh": "true\n",
    }
    proposer = Proposer(cast, upstream, gitea, source)
    handle = proposer.finish(
        f"git switch -qc work && {EDIT} && echo a > kept.log && git add -f kept.log && git commit -qam Committed",
        r"printf 'b\r\n' >> edited.bat; rm gone.txt; chmod +x run.sh; ln -s /etc/passwd link; echo a > 'né w.txt'",
        "head -c 3000000 /dev/urandom > data.bin; echo a > debug.log; echo a > outputs/report; git add -f outputs",
        "mkdir -p node_modules/a 'my [env]' && touch node_modules/a/b 'my [env]/pyvenv.cfg' 'my [env]/lib'",
        "git init -q inner && touch inner/file",
        files={"input [1].csv": "private"},
    )
    request = proposer.open(handle)

    added = dict.fromkeys(("kept.log", "link", '"n\\303\\251 w.txt"', "data.bin"), "A")
    assert proposer.changes(request) == {"app.txt": "M", "edited.bat": "M", "run.sh": "M", "gone.txt": "D", **added}
    modes = proposer.repository.git("ls-tree", "--format=%(objectmode)", request["head"], "link", "run.sh")
    assert modes.split() == ["120000", "100755"]
    assert proposer.file(request, "link") == "/etc/passwd"
    assert proposer.file(request, "edited.bat") == "a\nb"
    assert proposer.repository.git("rev-list", "--count", f"main..{request['head']}") == "1"


def test_it_works_where_git_is_protected_and_the_workspace_is_suspended(proposer, cast, server):
    proposer.set_policy(git_writes="ask")
    cast.set("limits", idle_seconds=1)
    handle = proposer.finish(EDIT, "test ! -w .git")
    eventually(lambda: not server.workspace(handle.id).exists())
    request = proposer.ask(handle)
    proposer.forge.revoke(proposer.token)
    proposer.approved(handle, request)  # only a pending request keeps a workspace on its worker
    eventually(lambda: not server.workspace(handle.id).exists())

    proposer.connect()
    assert proposer.changes(proposer.retried(handle, request)) == {"app.txt": "M"}
    assert not server.workspace(handle.id).exists()


def test_the_agents_git_settings_run_only_in_a_sandbox_that_can_change_nothing(proposer, server):
    outside = scratch_folder()
    outside.chmod(0o777)
    clean = f"touch {outside}/ran /workspace/ran 2>/dev/null; tr a-z A-Z"
    handle = proposer.finish(
        f"echo '*.md filter=shout' > .gitattributes; git config filter.shout.clean '{clean}'; echo more >> README.md"
    )
    request = proposer.open(handle)

    assert proposer.file(request, "README.md") == "AN APP\nMORE"
    assert list(outside.iterdir()) == []
    assert not (server.workspace(handle.id) / "ran").exists()


def test_the_base_is_the_branch_that_was_cloned_unless_another_is_named(proposer):
    repository = proposer.repository
    repository.push({"release.txt": "1\n"}, "release/1")
    handle = proposer.finish(EDIT, entry={"ref": "release/1", "depth": 1})

    assert "no branch nowhere" in proposer.refusal(handle, base="nowhere")
    assert "not the name of a branch" in proposer.refusal(handle, base="a..b")
    request = proposer.open(handle)
    assert request["base"] == "release/1"
    assert proposer.changes(request) == {"app.txt": "M"}


def test_a_start_far_behind_the_base_is_found(cast, upstream, gitea):
    source = commit(scratch_folder() / "source", FILES)
    git(source, "tag", "old")
    for _ in range(130):
        git(source, "commit", "--quiet", "--allow-empty", "--message", "Later")
    proposer = Proposer(cast, upstream, gitea, source)
    request = proposer.open(proposer.finish(EDIT, entry={"ref": "old"}))

    assert proposer.repository.git("rev-list", "--count", f"{request['head']}..main") == "130"
    assert proposer.changes(request) == {"app.txt": "M"}


def test_a_submodule_stays_and_changes_inside_it_are_refused(cast, upstream, gitea):
    library = gitea.repository({"lib.txt": "a\n"})
    source = commit(scratch_folder() / "source", FILES)
    gitea.git(source, "submodule", "--quiet", "add", library.url, "lib")
    proposer = Proposer(cast, upstream, gitea, commit(source, {}, "Add the library"))
    handle = proposer.finish(EDIT, "echo b >> lib/lib.txt")
    assert "changes inside a submodule: lib" in proposer.refusal(handle)

    proposer.go_on(handle, "git -C lib checkout -q lib.txt")
    assert proposer.changes(proposer.open(handle)) == {"app.txt": "M"}


def test_what_cannot_be_carried_is_refused_by_name(proposer):
    handle = proposer.finish("echo a > outputs/report")
    assert "There are no changes" in proposer.refusal(handle)

    proposer.go_on(handle, "echo '*.psd filter=lfs' > .gitattributes; echo a > art.psd")
    assert "Git LFS keeps: art.psd" in proposer.refusal(handle)

    proposer.go_on(handle, "rm art.psd; head -c 53M /dev/urandom > build.bin")
    assert "can take 50" in proposer.refusal(handle)

    stash = f"rm build.bin; {EDIT}; git stash -q; sed -i s/one/1/ app.txt; git commit -qam One; git stash pop || true"
    proposer.go_on(handle, stash)
    assert "not resolved in: app.txt" in proposer.refusal(handle)

    proposer.go_on(handle, "rm -rf .git")
    assert ".git is gone" in proposer.refusal(handle)
    assert handle.approvals == []


def test_a_credential_never_leaves_and_a_likely_secret_or_ci_file_is_shown(proposer, cast):
    value = "the-value-of-a-credential"
    cast.admin.add_credential(value, "api.test")
    handle = proposer.finish("cp input.txt copy.txt", files={"input.txt": value})
    assert "body holds the value of a credential" in proposer.refusal(handle, body=f"Use {value}")
    assert "title holds the value of a credential" in proposer.refusal(handle, proposer.token)
    assert "copy.txt: It holds the value of a credential" in proposer.refusal(handle)

    proposer.go_on(handle, 'rm copy.txt; touch "$(cat input.txt)"')
    assert "name of a new file" in proposer.refusal(handle)

    workflow = "mkdir -p .github/workflows; echo key: AKIA$(printf 'A%.0s' $(seq 16)) > .github/workflows/a.yml"
    proposer.go_on(handle, f'rm "$(cat input.txt)"; {workflow}')
    approval = proposer.approval(proposer.ask(handle))
    assert approval["action"]["findings"] == [".github/workflows/a.yml: Line 1: an AWS access key"]
    assert {"Changes CI", "May hold secrets"} <= set(approval["risks"])


@pytest.mark.backend
def test_a_workspace_at_a_hosted_provider_makes_one_too(proposer, cast):
    with STAND_INS["runloop"]() as provider:
        cast.use("runloop", *KINDS["runloop"].lacks, options=provider.options, key=provider.key, is_default=True)
        handle = proposer.finish(EDIT, "head -c 2000000 /dev/urandom > data.bin")
        assert proposer.changes(proposer.open(handle)) == {"app.txt": "M", "data.bin": "A"}
        cast.owner.sessions.delete(handle.id)  # while the provider is there to be told
        eventually(lambda: not Run.with_erased.filter(id=handle.id).exists())
