"""The program that runs the adapters for the tests, among the providers' SDKs, in a network namespace of its own.

It hands the tests a socket for each stand-in, listening in that namespace. Then it answers their calls.
One process serves every provider, because importing the Agents SDK takes seconds.
"""

import asyncio
import dataclasses
import importlib
import json
import os
import socket
import sys

from apps.backends.provider_options import OPTIONS
from apps.worker.sandboxes.providers.interface import Account
from tests.support.namespaces import bring_up_loopback


async def point_at(name, url):
    """Point the SDK at its stand-in. This is for the three that have no option for their API's address."""
    if name == "blaxel":
        importlib.import_module("blaxel.core.client").client.with_base_url(url)
    elif name == "vercel":
        importlib.import_module("vercel.sandbox._internal.options").DEFAULT_SANDBOX_API_BASE_URL = url
    elif name == "modal" and "MODAL_SERVER_URL" not in os.environ:
        from tests.backends.modal_gateway import Gateway

        os.environ["MODAL_SERVER_URL"] = await Gateway(url).start()


class Driver:
    def __init__(self):
        self.provider = None
        self.hosts = set()
        sys.addaudithook(self.note_host)

    def note_host(self, event, arguments):
        if event == "socket.getaddrinfo":
            self.hosts.add(os.fsdecode(arguments[0]))
        elif event == "socket.connect" and isinstance(arguments[1], tuple):
            self.hosts.add(arguments[1][0])

    async def open(self, name, url, account):
        self.provider = importlib.import_module(f"apps.worker.sandboxes.providers.{name}").provider(Account(**account))
        await point_at(name, url)

    async def hosts_reached(self):
        return sorted(self.hosts)

    async def call(self, method, *arguments):
        """Make a call that a test has sent by name: to the driver itself, or else to the provider."""
        try:
            target = self if hasattr(self, method) else self.provider
            return {"value": await getattr(target, method)(*arguments)}
        except Exception as error:
            return {"error": f"{type(error).__name__}: {error} ({error.__cause__})"}


async def main(descriptor):
    bring_up_loopback()
    channel = socket.socket(fileno=int(descriptor))
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in OPTIONS]
    socket.send_fds(channel, [b"."], [listener.fileno() for listener in listeners])
    driver = Driver()
    reader, writer = await asyncio.open_unix_connection(sock=channel, limit=2**24)
    while line := await reader.readline():
        results = await asyncio.gather(*(driver.call(*call) for call in json.loads(line)))
        writer.write(json.dumps(results, default=dataclasses.asdict).encode() + b"\n")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
