"""One command through the Agents SDK, with Sandgate's sandbox client and with the SDK's own Docker client."""

import asyncio
import time

import docker
from agents.sandbox.sandboxes.docker import DockerSandboxClient, DockerSandboxClientOptions

from sandgate_client.agents import SandgateSandboxClient
from tests.benchmarks.figures import Comparison
from tests.benchmarks.script import command
from tests.support.clients import Caller
from tests.support.engine import IMAGE, Engine
from tests.support.installation import Installation

ROUNDS, COMMANDS = 5, 20


async def timed(session):
    times = []
    for number in range(COMMANDS):
        began = time.perf_counter()
        result = await session.exec(command(number))
        times.append((time.perf_counter() - began) * 1000)
        assert result.stdout == f"step-{number + 1000}\n".encode(), result
    return times


async def compare(member, engine):
    sandgate = await SandgateSandboxClient(base_url=member.url, api_key=member.token).create()
    options = DockerSandboxClientOptions(IMAGE, network_mode="none")
    container = await DockerSandboxClient(docker.DockerClient(base_url=engine.url)).create(options=options)
    ours, theirs = [], []
    async with sandgate, container:
        await timed(sandgate), await timed(container)  # both are warm
        for _ in range(ROUNDS):
            ours += await timed(sandgate)
            theirs += await timed(container)
    return ours, theirs


def measure():
    engine = Engine()
    try:
        with Installation() as sandgate:
            times = asyncio.run(compare(Caller.from_command_line(sandgate, "member", "member"), engine.start()))
    finally:
        engine.stop()
    yield Comparison("One command through SandgateSandboxClient", "the Agents SDK's Docker client", *times, 0.5)
