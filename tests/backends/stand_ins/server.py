"""What the stand-ins share: routes, the key, the sandboxes, and ways to go wrong."""

import json
import re
import secrets
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.backends.stand_ins.machine import Machine


class Refusal(Exception):
    def __init__(self, status, message):
        self.status = status
        self.message = message


@dataclass
class Request:
    headers: Message
    query: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    body: bytes = b""
    content_type: str = "application/json"
    status: int = 200


def as_json(data, status=200):
    return Reply(json.dumps(data).encode(), status=status)


def route(pattern):
    """The pattern is a method and a path. Each * in it becomes an argument."""

    def mark(method):
        method.pattern = re.compile(pattern.replace("*", "([^/]+)"))
        return method

    return mark


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.headers, dict(parse_qsl(url.query)), body)
        reply = self.server.stand_in.answer(f"{self.command} {url.path}", request)
        with suppress(ConnectionError):  # the client gave up waiting
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.content_type)
            self.send_header("Content-Length", str(len(reply.body)))
            self.send_header("X-Should-Retry", "false")
            self.end_headers()
            self.wfile.write(reply.body)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *arguments):
        pass


class StandIn:
    key_prefix = "key-"

    def __init__(self, listener=None):
        self.server = ThreadingHTTPServer(None, Handler, bind_and_activate=False)
        self.server.socket.close()
        self.server.socket = listener or socket.create_server(("127.0.0.1", 0))
        self.server.stand_in = self
        self.url = f"http://127.0.0.1:{self.server.socket.getsockname()[1]}"
        self.key = self.key_prefix + secrets.token_hex(20)
        self.machines = {}  # by id, while they live
        self.requested = {}  # by id, the request that made each
        self.ignores_deletion = False
        self.is_broken = False
        self.fails_to_start = False

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.server.shutdown()
        self.server.server_close()
        self.end_all()

    def end_all(self):
        while self.machines:
            self.machines.popitem()[1].end()

    def answer(self, target, request):
        try:
            if not self.admits(request):
                raise Refusal(401, "The key is wrong.")
            if self.is_broken:
                raise Refusal(500, "Something broke.")
            for method in vars(type(self)).values():
                if not hasattr(method, "pattern"):
                    continue
                if match := method.pattern.fullmatch(target):
                    reply = method(self, request, *match.groups())
                    return reply if isinstance(reply, Reply) else as_json(reply)
            raise Refusal(501, f"The stand-in has no {target}")  # a 404 could pass for "it is gone"
        except Refusal as refusal:
            return as_json(self.error(refusal.status, refusal.message), refusal.status)

    def admits(self, request):
        return request.headers["Authorization"] == f"Bearer {self.key}"

    def error(self, status, message):
        return {"code": status, "error": message, "message": message}

    def make(self, requested, sandbox_id=None):
        sandbox_id = sandbox_id or f"sb-{secrets.token_hex(11)}"
        self.machines[sandbox_id] = Machine()
        self.requested[sandbox_id] = requested
        return sandbox_id

    def find(self, sandbox_id):
        if sandbox_id not in self.machines:
            raise Refusal(404, "No such sandbox.")
        return self.machines[sandbox_id]

    def run(self, sandbox_id, argv):
        if self.fails_to_start:
            raise Refusal(400, "The sandbox didn't start.")
        return self.find(sandbox_id).run(argv)

    def end(self, sandbox_id):
        self.find(sandbox_id)
        if not self.ignores_deletion:
            self.machines.pop(sandbox_id).end()
