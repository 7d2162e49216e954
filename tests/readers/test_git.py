import pytest

from tests.support.data_files import Repository
from tests.support.documents import zipped
from tests.support.searching import places, search

NAME = "Zoë Müller"
LINES = "".join(f"Line {number}\n" for number in range(500))


@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
def test_a_hit_names_its_file_and_commit(tmp_path, hash_name):
    repository = Repository(tmp_path, f"--object-format={hash_name}")
    repository.commit({"data/people.txt": LINES.encode()})
    with_her = repository.commit({"data/people.txt": f"{NAME}\n{LINES}".encode(), "a.zip": zipped({"b": f"{NAME}!"})})
    (tmp_path / "a.zip").unlink()
    repository.commit({"data/people.txt": (LINES * 2).encode()})
    expected = {f"data/people.txt of commit {with_her} in f", f"b in a.zip of commit {with_her} in f"}
    assert set(places(repository.bundle(), NAME)) == expected
    assert set(places(repository.pack(), NAME)) == expected


def test_messages_and_names_of_folders_are_read(tmp_path):
    repository = Repository(tmp_path)
    commit = repository.commit({"a": b""}, message=f"Thanks to {NAME}")
    repository.commit({"customer-4711/empty": b""})
    assert places(repository.pack(), NAME) == [f"commit {commit} in f"]
    assert places(repository.pack(), "customer-4711") == ["the names of files in f"]


def test_a_line_that_many_versions_have_is_one_hit(tmp_path):
    repository = Repository(tmp_path)
    for number in range(5):
        repository.commit({"people.txt": f"{NAME}\nVersion {number}".encode()})
    assert len(places(repository.pack(), NAME)) == 1


def test_a_bundle_that_builds_on_another_is_listed(tmp_path):
    repository = Repository(tmp_path)
    repository.commit({"people.txt": LINES.encode()})
    repository.commit({"people.txt": f"{LINES}{NAME}".encode()})
    _, [gap] = search(repository.bundle("main~1..main"), NAME)
    assert "versions that it doesn't have" in gap.why


@pytest.mark.parametrize("index_version", ["2", "4"])
def test_a_real_git_folder_is_read_in_full(tmp_path, index_version):
    repository = Repository(tmp_path)
    repository.commit({"customer-47.txt": b"One"})
    repository.git("-c", "pack.writeReverseIndex=true", "repack", "-adb")
    repository.git("commit-graph", "write", "--reachable")
    repository.commit({"customer-4711.txt": b"Two"})
    repository.git("update-index", f"--index-version={index_version}")
    files = [path for path in (tmp_path / ".git").rglob("*") if path.is_file()]
    found = [place for path in files for place in places(path.read_bytes(), "customer-4711", name=path.name)]
    assert "the names of files in index" in found
