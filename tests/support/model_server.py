"""A stand-in for the model: it plays scripted replies over the Responses and Chat Completions protocols."""

import itertools
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_numbers = itertools.count(1)
INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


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

    @property
    def results(self):
        """The tool results in the latest request."""
        latest = self.requests[-1]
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

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        asked_at = time.perf_counter()
        request = json.loads(body)
        script = self.server.scripts.get(request["model"])
        if script is None:
            return self._refuse(Refuse(404, f"The model {request['model']} does not exist."))
        script.asked_at.append(asked_at)
        script.requests.append(request)
        script.headers.append(self.headers)
        reply = script.next_reply()
        if isinstance(reply, Refuse):
            return self._refuse(reply)
        outputs = [say(reply.text)] if isinstance(reply, Stall) else reply if isinstance(reply, list) else [reply]
        if not request.get("stream"):
            return self._send_json(200, json.loads(list(_response_events(outputs))[-1])["response"])
        events = list(_chat_events(outputs) if self.path.endswith("/chat/completions") else _response_events(outputs))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if isinstance(reply, Stall):
            cut = 1 + next(index for index, event in enumerate(events) if "delta" in event)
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
        self._send_json(refusal.status, {"error": {"message": refusal.message, "code": refusal.code}})

    def _send_json(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _chunk(events):
    data = "".join(f"data: {event}\n\n" for event in events).encode()
    return f"{len(data):x}\r\n".encode() + data + b"\r\n"


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _response_events(outputs):
    def event(kind, **fields):
        return json.dumps({"type": f"response.{kind}", **fields})

    response = {"id": f"resp_{next(_numbers)}"}
    yield event("created", response=response)
    for index, item in enumerate(outputs):
        yield event("output_item.added", output_index=index, item=item)
        for kind, parts in (("output_text", item.get("content")), ("reasoning_summary_text", item.get("summary"))):
            for half in _halves(parts[0]["text"]) if parts else ():
                yield event(f"{kind}.delta", output_index=index, item_id=item["id"], delta=half)
        yield event("output_item.done", output_index=index, item=item)
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    usage |= {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    yield event("completed", response={**response, "output": outputs, "usage": usage})


def _chat_events(outputs):
    def event(finish_reason=None, **delta):
        return json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    calls = [item for item in outputs if item["type"] == "function_call"]
    for item in outputs:
        if item["type"] == "reasoning":
            yield event(reasoning_content=item["summary"][0]["text"])
        elif item["type"] == "message":
            yield from (event(content=half) for half in _halves(item["content"][0]["text"]))
    for index, item in enumerate(calls):
        yield event(tool_calls=[{"index": index, "id": item["call_id"], "function": {"name": item["name"]}}])
        for half in _halves(item["arguments"]):
            yield event(tool_calls=[{"index": index, "function": {"arguments": half}}])
    yield event("tool_calls" if calls else "stop")
    yield json.dumps({"choices": [], "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}})
    yield "[DONE]"
