import json
import struct
from base64 import b64encode

from tests.backends.stand_ins.server import Reply, StandIn, as_json, route

INSIDE_TOKEN = "the-sandboxes-own-token"
END_OF_STREAM = 2


def envelope(message, flags=0):
    """One message of a stream in the Connect protocol."""
    data = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(data)) + data


class E2B(StandIn):
    key_prefix = "e2b_"

    @property
    def options(self):
        return {"api_url": self.url, "sandbox_url": self.url}

    def admits(self, request):
        if "E2b-Sandbox-Id" in request.headers:
            return request.headers["X-Access-Token"] == INSIDE_TOKEN
        return request.headers["X-API-Key"] == self.key

    def describe(self, sandbox_id):
        return {
            **dict.fromkeys(["cpuCount", "diskSizeMB", "memoryMB"], 1),
            **dict.fromkeys(["startedAt", "endAt"], "2026-01-01T00:00:00Z"),
            **dict.fromkeys(["clientID", "templateID"], "base"),
            "sandboxID": sandbox_id,
            "state": "paused" if self.ignores_deletion else "running",
            "envdVersion": "0.5.0",
            "envdAccessToken": INSIDE_TOKEN,
        }

    @route("POST /sandboxes")
    def create(self, request):
        return as_json(self.describe(self.make(request.json)), 201)

    @route("GET /sandboxes/*")
    def get(self, request, sandbox_id):
        self.find(sandbox_id)
        return self.describe(sandbox_id)

    @route("DELETE /sandboxes/*")
    def delete(self, request, sandbox_id):
        self.end(sandbox_id)
        return Reply(status=204)

    @route("POST /filesystem.Filesystem/MakeDir")
    def make_folder(self, request):
        self.run(request.headers["E2b-Sandbox-Id"], ["mkdir", "-p", request.json["path"]])
        return {}

    @route("POST /process.Process/Start")
    def execute(self, request):
        process = json.loads(request.body[5:])["process"]
        code, output, errors = self.run(request.headers["E2b-Sandbox-Id"], [process["cmd"], *process["args"]])
        events = [
            {"start": {"pid": 1}},
            {"data": {"stdout": b64encode(output.encode()).decode()}},
            {"data": {"stderr": b64encode(errors.encode()).decode()}},
            {"end": {"exitCode": code, "exited": True}},
        ]
        body = b"".join(envelope({"event": event}) for event in events) + envelope({}, END_OF_STREAM)
        return Reply(body, "application/connect+json")
