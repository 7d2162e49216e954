"""What a reader can do in its sandbox, once a file has taken it over. A stand-in for the package plays that part."""

import contextlib
import gzip
import hashlib
import io
import shutil
import socket
from pathlib import Path

import psutil
import pytest

import sandgate_readers
from apps.compliance.search import reader_sandbox
from apps.compliance.search import searcher as searcher_module
from apps.compliance.search.reader_sandbox import ReaderSandbox
from apps.compliance.search.results import Found, Gap, Progress
from apps.compliance.search.searcher import Searcher
from apps.core.masking import Secrets
from sandgate_readers.parts import chunks_of
from tests.support.data_files import database_of

VALUE = "zoe@example.org"
ORDINARY = gzip.compress(VALUE.encode())


@pytest.fixture
def searcher():
    with contextlib.closing(ReaderSandbox()) as sandbox:
        yield Searcher([VALUE], Secrets(), sandbox)


@pytest.fixture
def read_with(searcher, tmp_path, monkeypatch):
    """Search a database with SQLite's reader replaced by some lines of code. Return the hits and the gaps."""

    def read(*lines):
        copy = shutil.copytree(sandgate_readers.__path__[0], tmp_path / "readers")
        header = ["import os, socket, time", "from sandgate_readers.parts import *", "def read(file):"]
        (copy / "sqlite.py").write_text("\n".join([*header, *(f"    {line}" for line in lines), "    yield from ()"]))
        monkeypatch.setattr(sandgate_readers, "__path__", [str(copy)])
        return outcomes(searcher, database_of([]))

    return read


def outcomes(searcher, content):
    return [result for result in searcher.file("f", [content]) if not isinstance(result, Progress)]


def test_a_reader_has_its_file_and_nothing_of_the_servers(read_with, tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_SETTING", "1")
    (tmp_path / "key").write_text("secret")
    checkout = Path(sandgate_readers.__path__[0]).parent
    [hit] = read_with(
        "assert file.stream.read(6) == b'SQLite'",
        "assert 'SERVER_SETTING' not in os.environ",
        f"assert not any(map(os.path.exists, ['{tmp_path}/key', '{checkout}/config', '/proc/1', '/etc/passwd']))",
        "assert not any(os.access(path, os.W_OK) for path in ('/', '/usr', '/dev', '/code/sandgate_readers'))",
        f"yield Text('all checks passed', '{VALUE}')",
    )
    assert hit.where == "all checks passed in f"


def test_a_reader_has_no_network(read_with):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        [gap] = read_with(f"socket.create_connection({server.getsockname()})")
        assert isinstance(gap, Gap)
        with pytest.raises(BlockingIOError):
            server.accept()
        socket.create_connection(server.getsockname()).close()
        server.accept()[0].close()


FAULTS = {
    "crash": ("os.abort()", "damaged or needs too much memory"),
    "exit": ("os._exit(0)", "damaged or needs too much memory"),
    "memory": ("bytearray(2**31)", "too large"),
    "scratch": ("[open(f'/tmp/{name}', 'wb').write(bytes(2**22)) for name in range(9)]", "too large"),
    "time": ("time.sleep(300)", "took too long"),
    "nonsense": ("yield Unread('', ['not', 'a', 'sentence'])", "damaged"),
    "a flood": ("os.write(3, b'\\xff' * 100)", "damaged"),
}


@pytest.mark.parametrize(("line", "words"), FAULTS.values(), ids=FAULTS)
def test_a_reader_that_fails_lists_its_file_and_the_next_is_read(read_with, searcher, monkeypatch, line, words):
    monkeypatch.setattr(reader_sandbox, "SCRATCH_BYTES", 2**24)
    with monkeypatch.context() as patch:
        if "sleep" in line:
            patch.setattr(reader_sandbox, "MAX_SECONDS", 0.5)
        [gap] = read_with(line)
    assert words in gap.why
    assert [type(result) for result in outcomes(searcher, ORDINARY)] == [Found]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_that_takes_too_long_to_search_is_listed_and_the_next_is_read(searcher, monkeypatch, pack):
    content = pack(b"Nobody " * 2**19 + VALUE.encode())
    with monkeypatch.context() as patch:
        patch.setattr(searcher_module, "MAX_SECONDS", -1)
        [gap] = [each for each in searcher.file("f", chunks_of(io.BytesIO(content))) if not isinstance(each, Progress)]
    assert "took too long" in gap.why
    assert gap.version == hashlib.sha256(content).hexdigest()
    assert [type(result) for result in outcomes(searcher, ORDINARY)] == [Found]


def test_a_search_that_is_abandoned_leaves_nothing_for_the_next_file(searcher):
    results = searcher.file("first", [gzip.compress(f"{VALUE} ".encode() * 500_000)])
    next(result for result in results if isinstance(result, Found))
    results.close()
    assert outcomes(searcher, gzip.compress(b"Nobody")) == []


def test_closing_it_ends_its_processes():
    before = set(psutil.Process().children(recursive=True))
    sandbox = ReaderSandbox()
    sandbox.start()
    started = set(psutil.Process().children(recursive=True)) - before
    sandbox.close()
    assert started
    assert not any(process.is_running() for process in started)


def test_without_a_sandbox_a_document_is_listed_and_text_is_searched(searcher, monkeypatch):
    monkeypatch.setenv("SANDGATE_BWRAP", "/nonexistent")
    [gap] = outcomes(searcher, ORDINARY)
    assert "can't start" in gap.why
    assert [type(result) for result in outcomes(searcher, VALUE.encode())] == [Found]
