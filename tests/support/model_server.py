"""A stand-in for the model: it plays scripted replies over the Responses, Chat Completions and Messages protocols."""

import itertools
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model_streams import INPUT_TOKENS as INPUT_TOKENS
from tests.support.model_streams import OUTPUT_TOKENS as OUTPUT_TOKENS
from tests.support.model_streams import Ended, events_for

_numbers = itertools.count(1)


def say(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant", "content": content}


def think(summary, secret):
    parts = [{"type": "summary_text", "text": summary}]
    return {"type": "reasoning", "id": f"rs_{next(_numbers)}", "summary": parts, "encrypted_content": secret}


def call(name, arguments, call_id=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    number = next(_numbers)
    ids = {"id": f"fc_{number}", "call_id": call_id or f"call_{number}"}
    return {"type": "function_call", **ids, "name": name, "arguments": text}


def run(command, **options):
    return call("exec_command", {"cmd": command, **options})


def escalate(command, justification="It needs the access.", **options):
    return run(command, sandbox_permissions="require_escalated", justification=justification, **options)


def patch(body):
    return call("apply_patch", {"input": f"*** Begin Patch\n{body}\n*** End Patch"})


def freeform(name, text):
    number = next(_numbers)
    return {"type": "custom_tool_call", "id": f"ctc_{number}", "call_id": f"call_{number}", "name": name, "input": text}


def type_in(chars, **options):
    """Into the command that the model most recently heard is still running."""

    def reply(script):
        running = [result for result in script.results if "session ID " in result][-1]
        session_id = int(running.partition("session ID ")[2].split()[0])
        return call("write_stdin", {"session_id": session_id, "chars": chars, **options})

    return reply


@dataclass
class Refuse:
    status: int
    message: str = "no"
    code: str | None = None
    body: object = None  # in place of OpenAI's shape. Bytes are sent as plain text.
    headers: dict = field(default_factory=dict)


@dataclass
class Stall:
    """Sends the first words of a message, then waits until `go` is set. Then it finishes, or hangs up."""

    text: str
    hang_up: bool = False
    go: threading.Event = field(default_factory=threading.Event)


class Script:
    def __init__(self, replies):
        self.name = f"scripted-{next(_numbers)}"
        self.replies = list(replies)
        self.requests = []
        self.headers = []
        self.asked_at = []
        self.replied_at = []
        self.listing = None  # what the server's list of models says of it
        self.passes_trial = True  # otherwise its replies answer the Model page's test too
        self.trial_headers = []

    @property
    def results(self):
        """The tool results in the latest request."""
        latest = self.requests[-1]
        if "max_tokens" in latest:
            blocks = [block for message in latest["messages"] for block in message["content"]]
            results = [block["content"] for block in blocks if block["type"] == "tool_result"]
            return ["".join(part.get("text", "") for part in result) for result in results]
        if "messages" in latest:
            return [message["content"] for message in latest["messages"] if message["role"] == "tool"]
        return [item["output"] for item in latest["input"] if item.get("type", "").endswith("_call_output")]

    @property
    def notes(self):
        """Sandgate's own words in the latest request."""
        texts = [item["content"][0]["text"] for item in self.requests[-1]["input"] if item.get("role") == "user"]
        return [text for text in texts if text.startswith("[A note from Sandgate")]

    def next_reply(self):
        reply = self.replies.pop(0) if self.replies else say("Done.")
        return reply(self) if callable(reply) else reply


class ModelServer:
    def __init__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.scripts = {}
        self._server.handle_error = lambda *_: None  # clients hang up on purpose
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def script(self, *replies, name=None):
        """A reply is an output, a list of them, or a function of the script that returns one."""
        script = Script(replies)
        script.name = name or script.name
        self._server.scripts[script.name] = script
        return script

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        scripts = list(self.server.scripts.values())
        if "/models" not in self.path:
            return self._refuse(Refuse(404))
        listed = [{"id": each.name, **each.listing} for each in scripts if each.listing]
        # A lone entry of llama.cpp's stands for every name, so one test's listing would reach the next test's model.
        return self._send_json(200, {"data": [*listed, {"id": "another-model"}]})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        asked_at = time.perf_counter()
        request = json.loads(body)
        script = self.server.scripts.get(request["model"])
        if script is None:
            return self._refuse(Refuse(404, f"The model {request['model']} does not exist."))
        if script.passes_trial and b"This is a connection test." in body:
            script.trial_headers.append(self.headers)
            reply = call("report_ready", {"word": "ready"}) if request.get("tools") else say("Green")
        else:
            script.asked_at.append(asked_at)
            script.requests.append(request)
            script.headers.append(self.headers)
            reply = script.next_reply()
        if isinstance(reply, Refuse):
            return self._refuse(reply)
        ended = reply if isinstance(reply, Ended) else Ended(say(reply.text) if isinstance(reply, Stall) else reply)
        events = events_for(self.path, ended)
        if not request.get("stream"):
            return self._send_json(200, events[-1]["response"])
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if isinstance(reply, Stall):
            cut = 1 + next(index for index, event in enumerate(events) if "delta" in json.dumps(event))
            self.wfile.write(_chunk(events[:cut]))
            events = events[cut:]
            reply.go.wait(120)
            if reply.hang_up:
                self.close_connection = True
                return None
        last = _chunk(events) + b"0\r\n\r\n"
        script.replied_at.append(time.perf_counter())
        self.wfile.write(last)
        return None

    def _refuse(self, refusal):
        body = refusal.body or {"error": {"message": refusal.message, "code": refusal.code}}
        self._send_json(refusal.status, body, refusal.headers)

    def _send_json(self, status, value, headers=None):
        is_text = isinstance(value, bytes)
        body = value if is_text else json.dumps(value).encode()
        self.send_response(status)
        content = {"Content-Type": "text/html" if is_text else "application/json", "Content-Length": str(len(body))}
        for name, text in (content | (headers or {})).items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)


def _chunk(events):
    data = "".join(map(_framed, events)).encode()
    return f"{len(data):x}\r\n".encode() + data + b"\r\n"


def _framed(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
