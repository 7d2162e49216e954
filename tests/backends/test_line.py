"""The line and the mux, over connections that lose and repeat packets."""

import contextlib
import os
import random
import socket
import threading

import pytest

from sandgate_sandbox import frames
from sandgate_sandbox.line import Line, Restarted
from sandgate_sandbox.mux import WINDOW_BYTES, Mux
from sandgate_sandbox.path_tree import PathTree


@pytest.mark.parametrize("seed", range(5))
def test_each_byte_arrives_once_and_in_order(seed):
    chance, (sender, receiver), sent, received = random.Random(seed), (Line(60), Line(60)), b"", b""
    for step in range(2000):
        if step < 1500:
            sender.send(piece := chance.randbytes(chance.randrange(50)))
            sent += piece
        for source, target in ((sender, receiver), (receiver, sender)):
            packet = source.outgoing(0, most_bytes=200)
            if not all(target.incoming(packet) for _ in range(chance.choice([0, 1, 1, 1, 1, 2]) if step < 1500 else 1)):
                source.rewind()
    receiver.patience = 0.05
    while data := receiver.receive():
        received += data
    assert received == sent


def test_an_end_that_restarts_is_noticed_and_gets_none_of_the_old_bytes():
    host, station = Line(60), Line(60)
    station.incoming(host.outgoing(0))
    host.incoming(station.outgoing(0))
    host.send(b"a command")
    (successor := Line(0.05)).incoming(host.outgoing(0))
    with pytest.raises(Restarted):
        host.incoming(successor.outgoing(0))
    assert successor.receive() == b""


def mux_on(end, on_stream, is_host):
    (mux := Mux(lambda: end.recv(65536), end.sendall, on_stream, is_host=is_host)).start()
    return mux


def test_a_stream_that_nobody_reads_holds_up_no_other():
    (near, far), accepted, content = socket.socketpair(), {}, os.urandom(5 * WINDOW_BYTES)
    arrived = threading.Semaphore(0)
    host = mux_on(near, None, True)
    mux_on(far, lambda request, stream: (accepted.update({request["name"]: stream}), arrived.release()), False)

    def send(name):
        with host.open({"name": name}) as stream:
            stream.sendall(content)

    for name in ("unread", "read"):
        threading.Thread(target=send, args=[name], daemon=True).start()
        assert arrived.acquire(timeout=60)
    assert [accepted[name].makefile("rb").read() == content for name in ("read", "unread")] == [True, True]
    near.shutdown(socket.SHUT_RDWR)


def test_an_end_that_ignores_the_window_is_cut_off():
    near, far = socket.socketpair()
    stream = (host := mux_on(near, None, True)).open({})
    number = frames.read(far)[0]["id"]
    far.settimeout(2)
    with contextlib.suppress(TimeoutError):
        far.sendall(frames.encode({"op": "data", "id": number}, bytes(65536)) * 100)
    assert len(stream.makefile("rb").read()) < 4 * WINDOW_BYTES and host.is_closed


def test_the_tree_for_windows_follows_no_link(tmp_path):
    (tmp_path / "inside").mkdir()
    (tmp_path / "secret").write_text("outside")
    tree = PathTree(tmp_path / "inside")
    tree.write("a/b", [b"written"])
    tree.link("up", str(tmp_path))
    assert [(node.path, node.is_link) for node in tree.scan()] == [("a/b", False), ("up", True)]
    for path in ("up/secret", "../secret", "..\\secret"):
        with pytest.raises(OSError):
            tree.reading(path)
        with pytest.raises(OSError):
            tree.write(path, [b"changed"])
    assert (tmp_path / "secret").read_text() == "outside"
