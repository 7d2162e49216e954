"""One event to 500 sockets of a run's page, each of another signed-in reviewer, and to a stock consumer's."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import time

import httpx2
import uvloop
from websockets.asyncio.client import connect

from tests.benchmarks.figures import Comparison
from tests.support.clients import Caller
from tests.support.examples import CHECKOUT
from tests.support.installation import Installation

BROWSERS, EVENTS = 500, 20
SIGN_IN = f"""
import json
from django.conf import settings
from django.test import Client
from apps.accounts.members import create_user
from apps.accounts.models import Project
from apps.audit.log import SYSTEM
project, cookies = Project.objects.get(slug="default"), []
for number in range({BROWSERS}):
    client = Client()
    client.force_login(create_user(name=f"reviewer-{{number}}", project=project, roles=["reviewer"], actor=SYSTEM))
    cookies.append(f"{{settings.SESSION_COOKIE_NAME}}={{client.cookies[settings.SESSION_COOKIE_NAME].value}}")
print(json.dumps(cookies))
"""


@contextlib.contextmanager
def stock_server(redis_url):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--fd", str(listener.fileno()), "--lifespan", "off", "--log-level", "error"]
        command = [sys.executable, "-m", "uvicorn", "tests.benchmarks.stock_consumer:application", *options]
        with subprocess.Popen(
            command, env={"REDIS_URL": redis_url}, cwd=CHECKOUT, pass_fds=[listener.fileno()]
        ) as server:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.kill()


async def arrivals(sockets, mark, send):
    """Milliseconds from the start of the request to each socket's message, and that message."""

    async def hear(each):
        while mark not in (text := await each.recv()):
            pass
        return time.perf_counter(), text

    await asyncio.sleep(0.5)
    hearing = asyncio.gather(*map(hear, sockets))
    await asyncio.sleep(0.05)
    began = time.perf_counter()
    (await send()).raise_for_status()
    heard = await asyncio.wait_for(hearing, 60)
    return [(at - began) * 1000 for at, _ in heard], heard[0][1]


async def compare(owner, run_id, cookies, stock_url):
    ours, theirs, page = [], [], f"{owner.url.replace('http', 'ws')}/ws/runs/{run_id}/"
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        http = await enter(httpx2.AsyncClient(headers={"Authorization": f"Bearer {owner.token}"}))
        pages = [
            await enter(connect(page, origin=owner.url, additional_headers={"Cookie": cookie}, proxy=None))
            for cookie in cookies
        ]
        peers = [await enter(connect(stock_url.replace("http", "ws"), proxy=None)) for _ in cookies]
        for number in range(-2, EVENTS):  # the first two warm both up
            mark, entries = f"event-{number}.", f"{owner.url}/api/v1/runs/{run_id}/entries"
            body = {"entries": [{"kind": "notice", "text": mark}], "key": mark}
            times, message = await arrivals(pages, mark, lambda body=body, url=entries: http.post(url, json=body))
            ours += times * (number >= 0)
            times, _ = await arrivals(peers, mark, lambda message=message: http.post(stock_url, content=message))
            theirs += times * (number >= 0)
    return ours, theirs


def measure():
    with Installation() as sandgate, stock_server(sandgate.redis_url) as stock_url:
        owner = Caller.from_command_line(sandgate, "owner", "member")
        cookies = json.loads(sandgate.cli("shell", "--no-imports", "--command", SIGN_IN))
        run = owner.start(None, options={"harness": "client"})
        times = uvloop.run(compare(owner, run.id, cookies, stock_url))
    yield Comparison(f"One event to {BROWSERS} browsers", "a stock Channels pubsub consumer", *times, 1, by_p95=True)
