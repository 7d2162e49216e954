"""The reliable stream and the mux, over connections that lose and repeat packets."""

import contextlib
import os
import random
import socket
import threading

import pytest

from sandgate_sandbox import frames
from sandgate_sandbox.mux import WINDOW_BYTES, Mux
from sandgate_sandbox.path_tree import PathTree
from sandgate_sandbox.reliable_stream import PeerRestarted, ReliableStream


@pytest.mark.parametrize("seed", range(5))
def test_each_byte_arrives_once_and_in_order(seed):
    chance = random.Random(seed)
    sender = ReliableStream(60)
    receiver = ReliableStream(60)
    sent = b""
    received = b""
    for step in range(2000):
        if step < 1500:
            piece = chance.randbytes(chance.randrange(50))
            sender.send(piece)
            sent += piece
        for source, target in ((sender, receiver), (receiver, sender)):
            packet = source.next_packet(0, most_bytes=200)
            copies = chance.choice([0, 1, 1, 1, 1, 2]) if step < 1500 else 1
            if not all(target.accept_packet(packet) for _ in range(copies)):
                source.rewind()
    receiver.silence_limit = 0.05
    while data := receiver.receive():
        received += data
    assert received == sent


def test_an_end_that_restarts_is_noticed_and_gets_none_of_the_old_bytes():
    worker = ReliableStream(60)
    remote_agent = ReliableStream(60)
    remote_agent.accept_packet(worker.next_packet(0))
    worker.accept_packet(remote_agent.next_packet(0))
    worker.send(b"a command")
    successor = ReliableStream(0.05)
    successor.accept_packet(worker.next_packet(0))
    with pytest.raises(PeerRestarted):
        worker.accept_packet(successor.next_packet(0))
    assert successor.receive() == b""


def mux_on(end, on_stream, is_worker):
    mux = Mux(lambda: end.recv(65536), end.sendall, on_stream, is_worker=is_worker)
    mux.start()
    return mux


def test_a_stream_that_nobody_reads_holds_up_no_other():
    near, far = socket.socketpair()
    accepted = {}
    content = os.urandom(5 * WINDOW_BYTES)
    arrived = threading.Semaphore(0)

    def on_stream(request, stream):
        accepted[request["name"]] = stream
        arrived.release()

    worker = mux_on(near, None, is_worker=True)
    mux_on(far, on_stream, is_worker=False)

    def send(name):
        with worker.open({"name": name}) as stream:
            stream.sendall(content)

    for name in ("unread", "read"):
        threading.Thread(target=send, args=[name], daemon=True).start()
        assert arrived.acquire(timeout=60)
    assert [accepted[name].makefile("rb").read() == content for name in ("read", "unread")] == [True, True]
    near.shutdown(socket.SHUT_RDWR)


def test_an_end_that_ignores_the_window_is_cut_off():
    near, far = socket.socketpair()
    worker = mux_on(near, None, is_worker=True)
    stream = worker.open({})
    number = frames.read(far)[0]["id"]
    far.settimeout(2)
    with contextlib.suppress(TimeoutError):
        far.sendall(frames.encode({"op": "data", "id": number}, bytes(65536)) * 100)
    assert len(stream.makefile("rb").read()) < 4 * WINDOW_BYTES
    assert worker.is_closed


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
