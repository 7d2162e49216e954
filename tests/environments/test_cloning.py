"""Cloning a repository: its address, its depth, its submodules, and why a clone failed."""

import socket

import openai
import pytest

from apps.environments.config_types import pasted_git_url, repository_at
from apps.environments.git_addresses import submodule_url
from tests.support.installation import scratch_folder
from tests.support.upstream import commit, git, write_files

APP = "https://a.example/team/app"


def repository(url, **fields):
    return [{"type": "git", "url": url, **fields}]


def add_submodule(parent, path, folder, written, commit_id=None):
    """Record `folder`'s commit at `path`, with the address as a person has written it."""
    git(parent, "config", "--file", ".gitmodules", f"submodule.Name.{path}.path", path)
    git(parent, "config", "--file", ".gitmodules", f"submodule.Name.{path}.url", written)
    commit_id = commit_id or git(folder, "rev-parse", "HEAD").strip()
    git(parent, "update-index", "--add", "--cacheinfo", f"160000,{commit_id},{path}")
    git(parent, "add", ".gitmodules")
    git(parent, "commit", "--quiet", "--message", f"Add {path}")


def note_on(handle, path):
    return handle.page.partition(f"The submodule '/workspace/{path}' could not be cloned")[2].splitlines()[0]


@pytest.mark.parametrize(
    ("given", "url", "ref"),
    [
        (f"{APP}.git", f"{APP}.git", None),
        ("git@a.example:team/app.git", f"{APP}.git", None),
        ("a.example:team/app", APP, None),
        ("ssh://git@a.example:2222/team/app.git", f"{APP}.git", None),
        ("git://a.example/team/app", APP, None),
        ("ssh://git@ssh.github.com:443/team/app", "https://github.com/team/app", None),
        ("git@ssh.dev.azure.com:v3/org/team/app", "https://dev.azure.com/org/team/_git/app", None),
        ("a.example:3000/team/app", "https://a.example:3000/team/app", None),
        (f"{APP}?tab=readme#top", APP, None),
        (f"{APP}/tree/v2/", APP, "v2"),
        (f"{APP}/pull/12/files#diff", APP, "refs/pull/12/head"),
        (f"{APP}/pulls/3", APP, "refs/pull/3/head"),
        (f"{APP}/commit/0123abc", APP, "0123abc"),
        (f"{APP}/releases/tag/v1%2B2", APP, "v1+2"),
        (f"{APP}/src/branch/main", APP, "main"),
        (f"{APP}/sub/-/tree/main?ref_type=heads", f"{APP}/sub", "main"),
        (f"{APP}/sub/-/merge_requests/5", f"{APP}/sub", "refs/merge-requests/5/head"),
        (f"{APP}/-/issues", APP, None),
        (f"{APP}/in/a/group", f"{APP}/in/a/group", None),
        (f"{APP}/tree/lib.git", f"{APP}/tree/lib.git", None),
    ],
)
def test_an_address_is_taken_as_people_write_it(given, url, ref):
    entry = repository_at(".", pasted_git_url(given), None, None)
    assert (entry.url, entry.ref) == (url, ref)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (f"{APP}/tree/fix/docs", f"give {APP} and the branch apart"),
        (f"{APP}/tree/--upload-pack=x", "a ref is"),
        ("file:///srv/app", "https:// or SSH"),
        ("/srv/app", "https:// or SSH"),
        ("ext::sh -c id", "https:// or SSH"),
        ("ssh://me:hush@a.example/app", "https:// or SSH"),
    ],
)
def test_an_unclear_or_local_address_is_refused(given, words):
    with pytest.raises(ValueError, match=words):
        pasted_git_url(given)


@pytest.mark.parametrize(
    ("written", "url"),
    [
        ("../lib.git", "https://a.example:3000/team/lib.git"),
        ("./lib", "https://a.example:3000/team/app.git/lib"),
        ("../../../../b.example/lib", "https://a.example:3000/b.example/lib"),
        ("git@a.example:other/lib", "https://a.example:3000/other/lib"),
        ("git@b.example:other/lib", "https://b.example/other/lib"),
        ("https://me@b.example/lib", "https://b.example/lib"),
    ],
)
def test_a_submodules_address_is_read_from_its_parents(written, url):
    assert submodule_url(written, "https://a.example:3000/team/app.git") == url


def test_the_api_stores_an_ssh_address_as_https_and_refuses_a_bad_depth(cast):
    templates = cast.owner.sdk.beta.agents.environments.templates

    def create(**fields):
        entries = repository("git@a.example:team/app.git", **fields)
        return templates.create(extra_body={"sandgate": {"workspace": {"entries": entries}}})

    [entry] = create(depth=3).sandgate["workspace"]["entries"]
    assert (entry["url"], entry["depth"]) == (f"{APP}.git", 3)
    for depth in (0, -1, True, "1; id"):
        with pytest.raises(openai.BadRequestError, match="depth"):
            create(depth=depth)


@pytest.mark.slow
def test_a_depth_cuts_the_history_at_any_kind_of_ref(cast, gitea, upstream):
    cast.set_policy(network=upstream.network())
    app = gitea.repository({"v": "1"})
    second = app.push({"v": "2"})
    app.push({"v": "3"})
    app.push({"v": "4"}, branch="next")
    workspace = [
        *repository(app.url, path="default", depth=2),
        *repository(app.url.removesuffix(".git") + "/src/branch/next", path="branch", depth=1),
        *repository(app.url, path="commit", depth=1, ref=second),
        *repository(app.url, path="whole"),
    ]
    commands = [f"cd {each['path']}; cat v; git rev-list --count HEAD; git branch --show-current" for each in workspace]
    handle = cast.owner.finish("\n".join(commands), workspace=workspace)
    assert handle.outputs == ["32\nmain\n", "41\nnext\n", "21\n", "33\nmain\n"]


@pytest.mark.parametrize("depth", [None, pytest.param(1, marks=pytest.mark.slow)])
def test_submodules_are_cloned_without_asking_and_their_changes_are_in_the_patch(cast, upstream, depth):
    cast.set_policy(network=upstream.network())
    name = cast.project.slug
    inner, _ = upstream.repository(f"{name}-inner", {"i": "inner\n"})
    lib, _ = upstream.repository(f"{name}-lib", {"l": "lib\n", "kept.log": "old\n"})
    commit(lib, {".gitignore": "*.log\n"})
    add_submodule(lib, "a/b/inner", inner, f"../{inner.name}")
    app, url = upstream.repository(f"{name}-app", {"a": "app\n"})
    add_submodule(app, "lib", lib, f"../{lib.name}")
    add_submodule(app, "by ssh", inner, f"git@git.test:git/{inner.name}")
    add_submodule(app, "far", inner, upstream.url("other.test", f"/git/{inner.name}"))
    commit(inner, {"i": "later\n"})  # so no submodule's commit is at the tip

    commands = [
        "cat lib/l lib/a/b/inner/i 'by ssh/i' far/i; git status --short",
        "echo new | tee -a a lib/kept.log lib/a/b/inner/i lib/ignored.log",
        "echo > lib/a/b/inner/.git",
    ]
    handle = cast.owner.finish("\n".join(commands), workspace=repository(url, depth=depth))
    assert handle.outputs[0] == "lib\ninner\ninner\ninner\n"
    assert handle.exit_codes == [0, 0, 1]
    assert handle.approvals == []
    changed = [each["path"] for each in cast.owner.get(f"/runs/{handle.id}/changes")["changes"]]
    assert changed == ["a", "lib/a/b/inner/i", "lib/kept.log"]

    clone = scratch_folder()
    git(clone, "clone", "--quiet", app, ".")
    git(clone, "-c", "protocol.file.allow=always", "submodule", "--quiet", "update", "--init", "--recursive", "lib")
    git(clone, "apply", input=cast.owner.http.get(f"/api/v1/runs/{handle.id}/patch").content)
    assert (clone / "lib/a/b/inner/i").read_text() == "inner\nnew\n"


def test_a_gitmodules_file_reaches_nothing_forbidden_and_each_missing_submodule_says_why(cast, upstream):
    cast.set_policy(network=upstream.network(deny=["other.test"]))
    lib, lib_url = upstream.repository("good-lib", {"l": "lib"})
    upstream.repository("guarded-lib", {"l": "guarded"})
    guarded = upstream.folder / "guarded-lib"
    app, url = upstream.repository("wanting-app", {"a": ""})
    cases = {
        "denied": (upstream.url("other.test", "/git/guarded-lib"), "The policy denies other.test"),
        "address": (f"http://127.0.0.1:{upstream.plain_port}/git/guarded-lib", "private address"),
        "name": (f"http://localhost:{upstream.plain_port}/git/guarded-lib", "private address"),
        "file": (f"file://{guarded}", "never followed"),
        "path": (str(guarded), "never followed"),
        "gone": ("../gone", "has no repository at this address"),
        "login": ("../private-gone", "asks for a login"),
    }
    for path, (written, _) in cases.items():
        add_submodule(app, path, guarded, written)
    add_submodule(app, "unpushed", lib, lib_url, commit_id="1" * 40)
    add_submodule(app, "good", lib, lib_url)

    handle = cast.owner.finish("cat */l; git status --short", workspace=repository(url))
    assert handle.outputs == ["lib"]
    assert not [seen.path for seen in upstream.requests if "guarded" in seen.path]
    for path, (_, cause) in cases.items():
        assert cause in note_on(handle, path)
    assert "lacks the commit" in note_on(handle, "unpushed")


def test_only_its_own_step_reaches_a_submodules_host_and_not_where_unlisted_hosts_are_denied(cast, upstream):
    lib, _ = upstream.repository("far-lib", {"l": "lib"})
    app, url = upstream.repository("far-app", {"a": ""})
    add_submodule(app, "lib", lib, upstream.url("other.test", "/git/far-lib"))

    cast.set_policy(network=upstream.network())
    handle = cast.owner.start("cat lib/l", workspace=repository(url), setup=[f"curl -s {upstream.url('other.test')}"])
    cast.reviewer.decide(handle.pending())
    assert handle.wait().outputs[-1] == "lib"

    cast.set_policy(network=upstream.network(unlisted="deny"))
    assert "network.allow" in note_on(cast.owner.finish("true", workspace=repository(url)), "lib")


def test_submodules_can_be_left_out_and_give_way_to_an_entry_in_their_place(cast, upstream):
    cast.set_policy(network=upstream.network())
    lib, lib_url = upstream.repository("own-lib", {"l": "old"})
    app, url = upstream.repository("own-app", {"a": ""})
    add_submodule(app, "lib", lib, lib_url)
    commit(write_files(lib, {"l": "new"}), {})
    assert cast.owner.finish("ls -A lib", workspace=repository(url, submodules=False)).outputs == [""]
    assert cast.owner.finish("cat lib/l", workspace=repository(url) + repository(lib_url, path="lib")).outputs == [
        "new"
    ]


def test_a_setup_that_waits_for_a_reviewer_goes_on_without_repeating_a_step(cast, upstream):
    cast.set_policy(network=upstream.network(), rules='prefix_rule(["touch"], "prompt")')
    lib, lib_url = upstream.repository("waiting-lib", {"l": "lib\n"})
    app, url = upstream.repository("waiting-app", {"a": ""})
    add_submodule(app, "lib", lib, lib_url)
    setup = ["echo once >> log; rm .gitmodules", "touch asked"]
    handle = cast.owner.start("cat lib/l log asked", workspace=repository(url), setup=setup)
    cast.reviewer.decide(handle.pending())
    assert handle.wait().outputs[-1] == "lib\nonce\n"


def failure_of(cast, url, *, vault_ids=(), **fields):
    handle = cast.owner.finish("true", workspace=repository(url, **fields), vault_ids=list(vault_ids))
    assert handle.state == "failed"
    return handle.turn.error.message


def test_a_failed_clone_gives_its_true_cause(cast, upstream):
    cast.set_policy(network=upstream.network(deny=["other.test"]))
    _, url = upstream.repository("failing", {"a": ""})
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        failures = {
            "no branch, tag or commit 'mian'": failure_of(cast, url, ref="mian"),
            "no branch, tag or commit 'v9'": failure_of(cast, url, ref="v9", depth=1),
            "has no repository at this address": failure_of(cast, f"{url}-typo"),
            "is not a git repository": failure_of(cast, upstream.url("git.test", "/page")),
            "private address": failure_of(cast, f"http://127.0.0.1:{upstream.plain_port}/git/failing"),
            "The policy denies other.test": failure_of(cast, upstream.url("other.test", "/git/failing")),
            "did not answer": failure_of(cast, f"https://git.test:{deaf.getsockname()[1]}/app"),
            "certificate of wrong.test": failure_of(cast, upstream.url("wrong.test", "/git/failing")),
        }
    for cause, message in failures.items():
        assert cause in message
        assert "vault" not in message


@pytest.mark.slow
def test_a_needed_login_is_told_from_a_refused_one(cast, gitea, upstream):
    cast.set_policy(network=upstream.network())
    app = gitea.repository({"a": "private"}, is_private=True)
    good = cast.admin.add_credential(gitea.token(), gitea.entry)
    bad = cast.admin.add_credential("0" * 40, gitea.entry)
    assert "attach a vault" in failure_of(cast, app.url)
    assert "refused the login" in failure_of(cast, app.url, vault_ids=[bad.vault_id])
    assert cast.owner.finish("cat a", workspace=repository(app.url), vault_ids=[good.vault_id]).outputs == ["private"]
