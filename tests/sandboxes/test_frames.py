import pytest

from sandgate_sandbox import frames


def test_frames_survive_being_split_anywhere():
    sent = [({"op": "output", "id": 1}, b"\0\xff"), ({"op": "ready"}, b"")]
    wire = b"".join(frames.encode(*frame) for frame in sent)
    for cut in range(len(wire)):
        decoder = frames.Decoder()
        assert decoder.feed(wire[:cut]) + decoder.feed(wire[cut:]) == sent


@pytest.mark.parametrize(
    "wire", [frames.LENGTHS.pack(2, 2**31), frames.LENGTHS.pack(1, 0) + b"{", frames.LENGTHS.pack(2, 0) + b"[]"]
)
def test_a_hostile_frame_is_refused(wire):
    with pytest.raises(frames.FrameError):
        frames.Decoder().feed(wire)
