from tests.backends.stand_ins.server import Reply, StandIn, route


class Daytona(StandIn):
    @property
    def options(self):
        return {"api_url": f"{self.url}/api", "snapshot": "python", "target": "eu"}

    def describe(self, sandbox_id, state="started"):
        return {
            **dict.fromkeys(["organizationId", "name", "user", "target"], "daytona"),
            **dict.fromkeys(["public", "networkBlockAll", "kvm"], False),
            **dict.fromkeys(["cpu", "gpu", "memory", "disk"], 1),
            "id": sandbox_id,
            "state": state,
            "env": {},
            "labels": self.requested[sandbox_id]["labels"],
            "toolboxProxyUrl": f"{self.url}/toolbox",
        }

    @route("POST /api/sandbox")
    def create(self, request):
        return self.describe(self.make(request.json))

    @route("GET /api/sandbox/*")
    def get(self, request, sandbox_id):
        self.find(sandbox_id)
        return self.describe(sandbox_id)

    @route("DELETE /api/sandbox/*")
    def delete(self, request, sandbox_id):
        self.end(sandbox_id)
        # When it keeps the sandbox it says otherwise, so only asking again shows the truth.
        return self.describe(sandbox_id, "destroyed" if self.ignores_deletion else "destroying")

    @route("POST /toolbox/*/files/folder")
    def make_folder(self, request, sandbox_id):
        self.run(sandbox_id, ["mkdir", "-p", request.query["path"]])
        return Reply(status=201)

    @route("POST /toolbox/*/process/execute")
    def execute(self, request, sandbox_id):
        code, output, errors = self.run(sandbox_id, ["sh", "-c", request.json["command"]])
        return {"exitCode": code, "result": output + errors}

    @route("POST /toolbox/*/process/session")
    def open_shell(self, request, sandbox_id):
        return Reply(status=201)

    @route("DELETE /toolbox/*/process/session/*")
    def close_shell(self, request, sandbox_id, shell_id):
        return Reply(status=204)

    @route("POST /toolbox/*/process/session/*/exec")
    def execute_in_shell(self, request, sandbox_id, shell_id):
        code, output, errors = self.run(sandbox_id, ["bash", "-c", request.json["command"]])
        return {"cmdId": shell_id, "exitCode": code, "output": output + errors, "stdout": output, "stderr": errors}
