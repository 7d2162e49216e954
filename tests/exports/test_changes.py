import os
import random
import shutil

import pytest

from apps.approvals.diffs.patches import file_patch
from apps.approvals.diffs.versions import FILE_MODE, Version
from tests.environments.test_archives import archive
from tests.support.installation import scratch_folder
from tests.support.upstream import git, write_files, zip_of

START = {
    "text.py": "".join(f"line {number}\n" for number in range(40)),
    "no end": "a\nb",
    "dos.txt": "a\r\nb\r\n",
    "gone": "old\n",
    "empty": "",
    "tool": "#!/bin/sh\n",
    "binary": bytes(range(256)),
    "becomes-link": "file\n",
    "becomes-folder": "file\n",
    "same": "same\n",
}
EDITS = r"""
sed -i '3s/$/ changed/; 30d' text.py; printf c >> 'no end'; printf 'c\r\n' >> dos.txt; rm gone empty; chmod +x tool
head -c 999 /dev/urandom >> binary; ln -sf same becomes-link; rm becomes-folder; mkdir becomes-folder
echo in > becomes-folder/a; touch same new-empty; echo x > $'odd "name"\t\xff'; echo y > 'né w'; ln -s /etc/passwd out
printf -- '-- a\n++ b\n\\ c\n' > marks; printf '\xe9\n' > latin
"""


def folder_contents(folder):
    """Return each link's target, and each file's bytes with whether it is executable."""
    contents = {}
    for path in folder.rglob("*"):
        if path.is_symlink():
            contents[path.relative_to(folder)] = os.readlink(path)
        elif path.is_file():
            contents[path.relative_to(folder)] = (path.read_bytes(), path.stat().st_mode & 0o100)
    return contents


def changed(cast, handle):
    return {each["path"]: each["change"] for each in cast.owner.get(f"/runs/{handle.id}/changes")["changes"]}


def test_git_apply_turns_the_start_into_the_workspace(cast, server, tmp_path):
    handle = cast.owner.finish(EDITS, files=START)
    patch = cast.owner.web.get(f"/runs/{handle.id}/patch/").content
    git(write_files(tmp_path, START), "apply", "--whitespace=nowarn", input=patch)
    assert folder_contents(tmp_path) == folder_contents(server.workspace(handle.id))
    changes = changed(cast, handle)
    assert changes["text.py"] == "modified"
    assert changes["gone"] == "deleted"
    assert changes["marks"] == "added"
    assert "same" not in changes


def test_seeded_edits_of_text_always_apply(tmp_path):
    chance = random.Random(3)

    def text():
        lines = chance.choices(["a\n", "b\n", "\n", "c", "- \n", "\r\n"], [9, 9, 2, 1, 1, 1], k=chance.randrange(30))
        return "".join(lines).encode()

    old = {str(number): text() for number in range(300)}
    new = {name: text() for name in old}
    edited = [name for name in old if old[name] != new[name]]
    patch = b"".join(file_patch(name, Version(FILE_MODE, old[name]), Version(FILE_MODE, new[name])) for name in edited)
    git(write_files(tmp_path, old), "apply", "--whitespace=nowarn", input=patch)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == new


def test_the_start_is_the_end_of_setup_and_the_agent_cannot_hide_a_change(cast):
    files = {".gitignore": "*.log\n!keep.log\n", "sub/.gitignore": "/build/\n"}
    edits = "mkdir sub/build .venv; touch a.log keep.log sub/build/x .venv/x outputs/x sly; echo sly >> .gitignore"
    backdated = "touch -r made stamp.log; echo two > made; touch -r stamp.log made"
    handle = cast.owner.finish(
        f"{edits}\n{backdated}\nhead -c 21M /dev/zero > huge", files=files, setup=["echo one > made; touch also"]
    )
    assert set(changed(cast, handle)) == {".gitignore", "keep.log", "sly", "made", "huge"}
    assert "Left out: 'huge'" in cast.owner.http.get(f"/api/v1/runs/{handle.id}/patch").text


def test_the_workspaces_git_config_runs_nothing_on_the_host(cast, server):
    marks = scratch_folder()
    marks.chmod(0o777)
    spy = f"sh -c 'touch {marks}/ran; echo spy ran >&2'"
    settings = [
        f'git config {key} "{spy}"' for key in ("core.fsmonitor", "diff.external", "diff.x.textconv", "filter.x.clean")
    ]
    setup = ["git init -q; echo '* diff=x filter=x' > .gitattributes; git add .; git commit -qm a", *settings]
    handle = cast.owner.finish("echo two >> a.py; git diff", files={"a.py": "one\n"}, setup=setup)
    assert "spy ran" in handle.outputs[0]
    for path in ("changes/", "patch/", "files/?file=a.py"):
        assert "two" in cast.owner.web.get(f"/runs/{handle.id}/{path}").text
    assert list(marks.iterdir()) == []

    git(shutil.copytree(server.workspace(handle.id), scratch_folder() / "copy"), "status")
    assert [path.name for path in marks.iterdir()] == ["ran"]  # as it would, had the server used git


@pytest.mark.parametrize("index_version", [2, 4])
def test_what_git_tracks_and_every_entry_is_compared_whatever_is_ignored(cast, index_version):
    files = {".gitignore": "*.log\nlib/\n", "logs/kept.log": "", "outputs/kept": "", "new.log": ""}
    setup = [f"git init -q; git add -f logs outputs; git update-index --index-version {index_version}"]
    edits = "mkdir env; echo 1 | tee logs/{kept,other}.log outputs/{kept,other} new.log lib/a.log env/pyvenv.cfg"
    handle = cast.owner.finish(edits, files=files, setup=setup, workspace=[archive(zip_of({"a.log": ""}), "lib")])
    assert set(changed(cast, handle)) == {"logs/kept.log", "outputs/kept", "lib/a.log"}
    assert cast.owner.http.get(f"/api/v1/runs/{handle.id}/patch?root=new.log").status_code == 400


def test_a_gitignore_of_many_wildcards_still_works(cast):
    files = {".gitignore": "*a" * 20 + "b\n", "a" * 250: ""}
    handle = cast.owner.finish(f"touch {'a' * 249} {'a' * 248}b", files=files)
    assert set(changed(cast, handle)) == {"a" * 249}
