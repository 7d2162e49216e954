"""What bodies that are past a limit do to other requests."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx2

from tests.benchmarks.figures import Comparison
from tests.support.clients import Caller
from tests.support.installation import Installation
from tests.support.oversized import MIB, Body, empty_lists

ROUNDS = 10
AT_ONCE = 3


def longest_wait(sandgate, member, body):
    """The slowest answer of /healthz while the body is sent several times at once, in milliseconds."""
    waits = []
    with ThreadPoolExecutor(AT_ONCE) as threads, httpx2.Client(base_url=sandgate.url, timeout=60) as client:
        posts = [threads.submit(member.http.post, body.path, content=body.content) for _ in range(AT_ONCE)]
        while not all(post.done() for post in posts):
            began = time.perf_counter()
            client.get("/healthz").raise_for_status()
            waits.append((time.perf_counter() - began) * 1000)
            time.sleep(0.005)
    assert all(post.result().is_client_error and body.cause in post.result().text for post in posts)
    return max(waits)


def measure():
    crowded = empty_lists(None)
    plain = Body(crowded.path, b'{"a":"' + b"a" * 14 * MIB + b'"}', "error")
    with Installation() as sandgate:
        member = Caller.from_command_line(sandgate, "member", "member")
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(longest_wait(sandgate, member, crowded))
            theirs.append(longest_wait(sandgate, member, plain))
    work = f"The longest wait for /healthz, while {AT_ONCE} bodies of 5 million empty lists are refused"
    yield Comparison(work, "bodies of that size that hold one string", ours, theirs, 2)
