"""The stream between the web process and a worker, on the real Redis. The test plays both ends."""

import os
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import redis
from django.conf import settings

from apps.core.errors import Conflict, Unavailable
from apps.core.ids import new_id
from apps.lifecycle.ask_host.messages import Question
from apps.lifecycle.ask_host.stream import FRAME_BYTES, WINDOW, Frame, ask, connect, next_question, run_blocking
from apps.runs.models import Run
from apps.sealing import keys
from apps.sealing.values import BrokenSeal
from tests.support.installation import eventually

QUESTION = Question(about="file", path="a-private-name")


@pytest.fixture
def run(server):
    unsaved = Run(host_id=new_id("host"))
    keys.create(unsaved.id)
    yield unsaved
    keys.destroy(unsaved.id)


def as_its_worker(run, answer):
    async def hear_and_answer(stream):
        await stream.send_frame(Frame.HEARD)
        return await answer(stream)

    def take():
        stream, question = eventually(lambda: next_question(run.host_id))
        assert question == QUESTION
        return run_blocking(hear_and_answer(stream))

    return ThreadPoolExecutor(1).submit(take)


def test_an_answer_of_many_windows_arrives_whole(run):
    content = os.urandom(3 * WINDOW * FRAME_BYTES + 1)

    async def answer(stream):
        await stream.send(content)
        await stream.send_frame(Frame.DONE)

    as_its_worker(run, answer)
    assert b"".join(ask(run, QUESTION)) == content


def test_the_workers_error_is_raised_for_the_asker(run):
    as_its_worker(run, lambda stream: stream.send_error(Conflict("Not now.")))
    with pytest.raises(Conflict, match="Not now"):
        list(ask(run, QUESTION))


def test_half_an_answer_is_an_error(run):
    async def answer(stream):
        await stream.send(b"the first half")
        await stream.aclose()

    as_its_worker(run, answer)
    with pytest.raises(Unavailable):
        list(ask(run, QUESTION))


def test_a_worker_sends_little_more_than_was_read_and_stops_when_the_reader_leaves(run):
    async def answer(stream):
        for sent in range(100 * WINDOW):
            try:
                await stream.send(b"piece")
            except anyio.BrokenResourceError:
                return sent
        return None

    answering = as_its_worker(run, answer)
    pieces = ask(run, QUESTION)
    next(pieces)
    pieces.close()
    assert answering.result(60) == WINDOW + 1


def test_frames_in_redis_are_sealed_and_cannot_be_reordered(run):
    async def answer(stream):
        for piece in (b"first", b"private second", b"private third"):
            await stream.send(piece)
        return stream._outgoing

    answering = as_its_worker(run, answer)
    pieces = ask(run, QUESTION)
    assert next(pieces) == b"first"
    frames = answering.result(60)
    client = redis.Redis.from_url(settings.REDIS_URL)
    assert [b"private" in frame for frame in client.lrange(frames, 0, -1)] == [False, False]
    client.lmove(frames, frames)
    with pytest.raises(BrokenSeal):
        next(pieces)


def test_a_connection_carries_bytes_both_ways_until_one_end_closes(run):
    async def echo(stream):
        await stream.accept_connection()
        async for data in stream:
            await stream.send(data.upper())
        return "closed"

    async def visit():
        async with await connect(run, QUESTION) as stream:
            await stream.send(b"hello")
            return await stream.receive()

    echoing = as_its_worker(run, echo)
    assert run_blocking(visit()) == b"HELLO"
    assert echoing.result(60) == "closed"
