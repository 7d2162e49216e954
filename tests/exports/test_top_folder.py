"""The patch of an archive that has a repository in one top folder, as forges make them."""

import subprocess

import pytest
from playwright.sync_api import expect

from apps.environments.archives import top_folder
from tests.environments.test_archives import archive
from tests.support.installation import scratch_folder
from tests.support.upstream import commit, git, tar_of, zip_of


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (zip_of({"app/a": "", "__MACOSX/app/._a": ""}), "app"),
        (tar_of({"./app/a": b"", "./app/b/c": b""}), "app"),
        (zip_of({"app/a": "", "lib/a": ""}), None),
        (zip_of({"app": ""}), None),
        (zip_of({}), None),
    ],
    ids=range(5),
)
def test_only_a_folder_that_holds_everything_is_the_top_folder(data, name):
    assert top_folder(data) == name


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
def test_the_files_keep_their_folder_and_the_downloaded_patch_applies_in_a_clone(cast, visit, kind):
    clone = commit(scratch_folder(), {"src/a.py": "one\n", "README": ""})
    data = subprocess.check_output(["git", "-C", clone, "archive", f"--format={kind}", "--prefix=app-main/", "HEAD"])
    handle = cast.owner.finish("cd app-main; echo two >> src/a.py; echo new > b", workspace=[archive(data)])
    page = visit(cast.owner, f"/runs/{handle.id}/changes/")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the patch").click()
    git(clone, "apply", download.value.path())
    assert git(clone, "status", "--short") == " M src/a.py\n?? b\n"

    [entry] = handle.session.sandgate["workspace"]["entries"]
    patch = f"/api/v1/runs/{handle.id}/patch"
    assert cast.owner.http.get(patch, params={"root": entry["top_folder"]}).text == download.value.path().read_text()
    assert "+++ b/app-main/src/a.py" in cast.owner.http.get(patch).text

    handle.send("echo outside > notes").wait()
    page.reload()
    expect(page.get_by_text("Some changes are outside app-main/")).to_be_visible()
    expect(page.get_by_role("link", name="Download the patch")).to_have_attribute("href", f"/runs/{handle.id}/patch/")
