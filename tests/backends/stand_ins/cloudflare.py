import json
from base64 import b64encode

from tests.backends.stand_ins.server import Reply, StandIn, route


class Cloudflare(StandIn):
    @property
    def options(self):
        return {"worker_url": self.url}

    @route("POST /v1/sandbox")
    def create(self, request):
        return {"id": self.make({})}

    @route("GET /v1/sandbox/*/running")
    def running(self, request, sandbox_id):
        if sandbox_id not in self.machines:
            self.make({}, sandbox_id)  # as the real worker does
        return {"running": True}

    @route("DELETE /v1/sandbox/*")
    def delete(self, request, sandbox_id):
        if sandbox_id in self.machines:
            self.end(sandbox_id)
        return Reply(status=204)

    @route("POST /v1/sandbox/*/exec")
    def execute(self, request, sandbox_id):
        code, output, errors = self.run(sandbox_id, request.json["argv"])
        streams = {"stdout": output, "stderr": errors}
        events = [(name, b64encode(text.encode()).decode()) for name, text in streams.items() if text]
        events.append(("exit", json.dumps({"exit_code": code})))
        return Reply("".join(f"event: {name}\ndata: {data}\n\n" for name, data in events).encode(), "text/event-stream")
