import json

from tests.backends.stand_ins.server import Reply, StandIn, route

CHUNK = 64 * 1024  # the SDK refuses a line of over a megabyte


class Vercel(StandIn):
    options = {"team_id": "team_1", "project_id": "prj_1"}

    def error(self, status, message):
        return {"error": {"code": str(status), "message": message}}

    def describe(self, name):
        boot = {"id": f"boot-{name}", "status": "stopped" if self.ignores_deletion else "running"}
        return {"sandbox": {"name": name, "currentSessionId": boot["id"]}, "session": boot}

    @route("POST /v3/sandboxes")
    def create(self, request):
        return self.describe(self.make(request.json, request.json["name"]))

    @route("GET /v2/sandboxes/*")
    def get(self, request, name):
        self.find(name)
        return self.describe(name)

    @route("DELETE /v2/sandboxes/*")
    def delete(self, request, name):
        self.end(name)
        return self.describe(name)

    @route("POST /v2/sandboxes/sessions/boot-*/cmd")
    def execute(self, request, name):
        code, output, errors = self.run(name, [request.json["command"], *request.json["args"]])
        command = {"id": "cmd-1", "name": "", "args": [], "cwd": "/", "sessionId": f"boot-{name}", "startedAt": 0}
        records = [
            {"command": command},
            *({"stream": "stdout", "data": output[at : at + CHUNK]} for at in range(0, len(output), CHUNK)),
            {"stream": "stderr", "data": errors},
            {"command": {**command, "exitCode": code}},
        ]
        return Reply("".join(f"{json.dumps(record)}\n" for record in records).encode(), "application/x-ndjson")
