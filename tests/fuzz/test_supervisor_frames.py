"""What a worker reads from a sandbox: frames, the mux that they carry, and the reliable stream that carries them."""

import contextlib
import socket
import threading

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sandgate_sandbox import frames
from sandgate_sandbox.mux import Mux
from sandgate_sandbox.reliable_stream import HEADER, NOBODY, PeerRestarted, ReliableStream
from tests.support.generated import CUTS, cut, examples, spliced

ODD_VALUES = st.sampled_from([None, True, -1, 2**70, 1.5, float("inf"), "1", "", "\ud800", [], [[1]], {}, {"a": 1}])
FRAMES = st.lists(st.tuples(st.dictionaries(st.text(max_size=3), ODD_VALUES, max_size=2), st.binary()), max_size=4)
MUX_HEADERS = st.one_of(
    st.fixed_dictionaries(
        {
            "op": st.sampled_from(["open", "open", "data", "room", "end", "close", "other"]),
            "id": st.integers(1, 4),
            "request": st.just({}),
            "bytes": st.sampled_from([1, -(2**18), -(2**20), 2**70]),
        }
    ),
    st.fixed_dictionaries(
        {"op": st.sampled_from(["open", "room"]) | ODD_VALUES},
        optional={"id": st.integers(1, 2) | ODD_VALUES, "request": ODD_VALUES, "bytes": ODD_VALUES},
    ),
)
COUNTS = st.integers(0, 12) | st.just(2**64 - 1)


def wire_of(sent):
    return b"".join(frames.encode(*frame) for frame in sent)


def decoded(pieces):
    decoder = frames.Decoder()
    return [frame for piece in pieces for frame in decoder.feed(piece)]


def read_one_by_one(wire):
    found = []
    near, far = socket.socketpair()
    with near, far, contextlib.suppress(frames.FrameError):
        far.sendall(wire)
        far.shutdown(socket.SHUT_WR)
        while True:
            found.append(frames.read(near))
    return found


@examples(80)
@given(FRAMES, CUTS)
def test_frames_come_out_as_they_went_in_however_they_are_cut(sent, cuts):
    assert decoded(cut(wire_of(sent), cuts)) == read_one_by_one(wire_of(sent)) == sent


@examples(150)
@given(spliced(FRAMES.map(wire_of), st.binary(max_size=6)), CUTS)
@example(frames.LENGTHS.pack(5000, 0) + b"[" * 5000, [])
@example(frames.LENGTHS.pack(5000, 0) + b"1" * 5000, [])
@example(frames.LENGTHS.pack(1, 0) + b"\xff", [])
@example(frames.LENGTHS.pack(2, 0) + b"[]", [])
def test_both_readers_agree_on_damaged_frames_and_raise_only_frame_errors(wire, cuts):
    read = read_one_by_one(wire)
    assert all(isinstance(header, dict) for header, _ in read)
    with contextlib.suppress(frames.FrameError):
        assert wire_of(decoded(cut(wire, cuts))) == wire_of(read)


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@examples(100, cost=3)
@given(st.lists(st.tuples(MUX_HEADERS, st.binary(max_size=3)), max_size=6))
@example([({"op": "open", "id": 3, "request": {}}, b"")])
def test_a_mux_outlives_no_peer_and_leaves_no_stream_open(sent):
    pieces = [wire_of(sent)]
    streams = []
    others = set(threading.enumerate())

    def on_stream(_request, stream):
        streams.extend([stream, mux.open({})])  # so that the worker numbers some of its own after the peer's

    mux = Mux(lambda: pieces.pop() if pieces else b"", lambda _: None, on_stream, is_worker=True)
    streams.append(mux.open({}))
    mux.start()
    for thread in set(threading.enumerate()) - others:
        if thread.name == "mux":
            thread.join()
    assert mux.is_closed
    for stream in streams:
        with stream:
            stream.setblocking(False)
            while stream.recv(4096):  # it raises if the mux's end is still open
                continue


def drained(stream):
    stream.silence_limit = 0
    return stream.receive()


@examples(100)
@given(st.lists(st.tuples(st.binary(max_size=8), st.sampled_from([0, 1, 1, 2]), st.sampled_from([0, 1])), max_size=15))
def test_a_reliable_stream_delivers_each_byte_once_whichever_packets_are_lost_or_repeated(steps):
    sender = ReliableStream(60)
    receiver = ReliableStream(60)
    for data, copies, confirmations in [*steps, *[(b"", 1, 1)] * 30]:
        sender.send(data)
        for source, target, times in ((sender, receiver, copies), (receiver, sender, confirmations)):
            packet = source.next_packet(0, most_bytes=5)
            if not all(target.accept_packet(packet) for _ in range(times)):
                source.rewind()
    assert drained(receiver) == b"".join(data for data, _, _ in steps)


@examples(100)
@given(st.lists(st.tuples(st.sampled_from([b"peer", b"peer", b"other"]), COUNTS, COUNTS, st.integers(-3, 6))))
def test_no_packet_makes_a_reliable_stream_deliver_bytes_out_of_place_or_send_others(packets):
    content = bytes(range(30))
    stream = ReliableStream(60)
    stream.send(content)
    for sender, confirmed, offset, length in packets:
        packet = HEADER.pack(sender, NOBODY, confirmed, offset) + content[offset:]
        with contextlib.suppress(PeerRestarted):
            stream.accept_packet(packet[: HEADER.size + length])
        answer = stream.next_packet(0, most_bytes=2)
        assert content[HEADER.unpack_from(answer)[3] :][:2] == answer[HEADER.size :]
    assert content.startswith(drained(stream))
