"""Serving Modal's gRPC API by passing each call to its stand-in as JSON. It runs beside the SDK, for its schemas."""

import socket
import ssl
import subprocess
from functools import partial

import aiohttp
from google.protobuf.json_format import MessageToDict, ParseDict
from grpclib import GRPCError, Status
from grpclib.const import Handler
from grpclib.server import Server
from modal_proto.api_grpc import ModalClientStub
from modal_proto.task_command_router_grpc import TaskCommandRouterStub

STATUSES = {400: Status.FAILED_PRECONDITION, 401: Status.UNAUTHENTICATED, 404: Status.NOT_FOUND}


class Gateway:
    def __init__(self, stand_in_url):
        self.stand_in_url = stand_in_url

    def __mapping__(self):
        methods = [method for stub in (ModalClientStub, TaskCommandRouterStub) for method in vars(stub(None)).values()]
        return {
            method.name: Handler(
                partial(self.forward, method), method._cardinality, method.request_type, method.reply_type
            )
            for method in methods
        }

    async def forward(self, method, stream):
        url = f"{self.stand_in_url}/{method.name.rpartition('/')[2]}"
        message = await stream.recv_message()
        headers = {**stream.metadata, "Router-Url": self.router_url}
        async with aiohttp.request("POST", url, json=MessageToDict(message), headers=headers) as response:
            answer = await response.json()
        if response.status != 200:
            raise GRPCError(STATUSES.get(response.status, Status.DATA_LOSS), answer["message"])  # not retried
        for reply in answer if isinstance(answer, list) else [answer]:
            await stream.send_message(ParseDict(reply, method.reply_type()))

    async def start(self):
        """Return the URL for the SDK."""
        self.router_url = f"https://{await self.listen(self_signed())}"
        return f"http://{await self.listen(None)}"

    async def listen(self, tls):
        listener = socket.create_server(("127.0.0.1", 0))
        await Server([self]).start(sock=listener, ssl=tls)
        return f"127.0.0.1:{listener.getsockname()[1]}"


def self_signed():
    """The SDK sends commands only over TLS, and on loopback it takes any certificate."""
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=stand-in -keyout key.pem -out certificate.pem"
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key.pem")
    context.set_alpn_protocols(["h2"])
    return context
