"""No path leads out of a workspace, and no link in one is followed."""

import contextlib
import os
import posixpath
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from apps.core.paths import is_within, relative_path, workspace_path
from sandgate_sandbox.local_tree import LocalTree
from sandgate_sandbox.path_tree import PathTree
from sandgate_sandbox.untrusted_files import remove_tree
from tests.support.generated import examples, soup

TEXTS = soup("/", "/", "//", ".", "..", "../", "a", "/workspace", "/workspace/", "workspace", "\0", "\\", " ", most=7)
# Few enough `..` that even a broken tree would stay in the test's own folder.
NAMES = st.sampled_from(["dir", "file", "new", "out", "up", "leak", "loop", "secret", "outside", ".", "..", "", "a\0"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join).map(lambda path: path.lstrip("/"))
SECRET = b"from outside"


def read(tree, path):
    with tree.reading(path) as file:
        assert file.read() != SECRET
    return []


# Each gives the nodes that it saw.
OPERATIONS = {
    "read": read,
    "node": lambda tree, path: [tree.node(path)],
    "children": lambda tree, path: tree.children(path),
    "scan": lambda tree, path: list(tree.scan(path)),
    "target": lambda tree, path: tree.target_of(path) and [],
    "write": lambda tree, path: tree.write(path, [b"written"]),
    "make folder": lambda tree, path: tree.make_folder(path),
    "set status": lambda tree, path: tree.set_status(path, 0o751, 10**9),
    "link": lambda tree, path: tree.link(path, "../outside"),
}


@examples(300)
@given(TEXTS)
def test_an_accepted_path_is_normal_and_in_the_workspace(text):
    normal = posixpath.normpath(posixpath.join("/workspace", text))
    is_inside = f"{normal}/".startswith("/workspace/")
    if not text or "\0" in text or ".." in text.split("/") or not is_inside:
        with pytest.raises(ValueError):
            workspace_path(text)
    else:
        assert workspace_path(text) == workspace_path(relative_path(text)) == normal
        assert relative_path(text) == posixpath.relpath(normal, "/workspace")
    assert is_within(normal, "/workspace") == is_inside


def planted(top):
    """A workspace whose links lead to a folder beside it."""
    (root := top / "a/b/c/workspace").mkdir(parents=True)
    (outside := root.with_name("outside")).mkdir()
    (outside / "secret").write_bytes(SECRET)
    for folder in (root, root / "dir"):
        folder.mkdir(exist_ok=True)
        (folder / "file").write_text("inside")
        for name, target in {"out": outside, "up": "..", "leak": outside / "secret", "loop": "loop"}.items():
            (folder / name).symlink_to(target)
    os.utime(root.parent, (0, 0))  # so that even a passing file there shows
    return root


def all_but(root, top):
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if Path(folder, name) != root]
        for path in (Path(folder, name) for name in (".", *files)):
            status = path.lstat()
            found[status.st_ino] = (path, status.st_mode, status.st_mtime_ns, path.is_file() and path.read_bytes())
    return found


@pytest.mark.parametrize("kind", [LocalTree, PathTree])
@examples(60, cost=5)
@given(st.lists(st.tuples(st.sampled_from(list(OPERATIONS)), PATHS), min_size=4, max_size=12))
@example([(name, path) for path in ("..", ".", "a\0", "leak", "out/secret", "out", "loop") for name in OPERATIONS])
def test_a_tree_neither_sees_nor_changes_what_is_outside_it(kind, steps):
    with tempfile.TemporaryDirectory() as folder:
        root = planted(top := Path(folder).resolve())
        tree, outside = kind(root), all_but(root, top)
        for name, path in steps:
            with contextlib.suppress(OSError):
                seen = {node.status.st_ino for node in OPERATIONS[name](tree, path) or [] if node}
                assert not seen & set(outside), (name, path)
        assert all_but(root, top) == outside
        remove_tree(root)
        assert all_but(root, top).keys() == outside.keys() and not root.exists()
