import json
import secrets

from tests.backends.stand_ins.server import Reply, StandIn, route

LAST_LINES = 100


class Runloop(StandIn):
    def __enter__(self):
        self.policies = {}
        self.outputs = {}
        return super().__enter__()

    @property
    def options(self):
        return {"api_url": self.url}

    @route("GET /v1/network-policies")
    def list_policies(self, request):
        return {"network_policies": list(self.policies.values()), "has_more": False}

    @route("POST /v1/network-policies")
    def create_policy(self, request):
        egress = {"allow_all": True, **request.json}
        policy_id = f"np-{len(self.policies)}"
        self.policies[policy_id] = {"id": policy_id, "name": egress.pop("name"), "egress": egress}
        return self.policies[policy_id]

    @route("POST /v1/devboxes")
    def create(self, request):
        launch = request.json["launch_parameters"]
        egress = dict(self.policies[launch["network_policy_id"]]["egress"])
        return {"id": self.make({**launch, "egress": egress}), "status": "provisioning"}

    @route("POST /v1/devboxes/*/wait_for_status")
    def wait(self, request, sandbox_id):
        return {"id": sandbox_id, "status": "failure" if self.fails_to_start else "running"}

    @route("GET /v1/devboxes/*")
    def get(self, request, sandbox_id):
        return {"id": sandbox_id, "status": "running" if sandbox_id in self.machines else "shutdown"}

    @route("POST /v1/devboxes/*/shutdown")
    def delete(self, request, sandbox_id):
        self.end(sandbox_id)
        return {"id": sandbox_id, "status": "shutdown"}

    @route("POST /v1/devboxes/*/execute")
    def execute(self, request, sandbox_id):
        code, output, errors = self.run(sandbox_id, ["bash", "-l", "-c", request.json["command"]])
        execution_id = secrets.token_hex(8)
        lines = output.splitlines(keepends=True)
        is_truncated = len(lines) > LAST_LINES
        if is_truncated:
            self.outputs[execution_id] = output
        return {
            "devbox_id": sandbox_id,
            "execution_id": execution_id,
            "status": "completed",
            "exit_status": code,
            "stdout": "".join(lines[-LAST_LINES:]),
            "stdout_truncated": is_truncated,
            "stderr": errors,
        }

    @route("GET /v1/devboxes/*/executions/*/stream_stdout_updates")
    def whole_output(self, request, sandbox_id, execution_id):
        chunk = json.dumps({"output": self.outputs.pop(execution_id), "offset": 0})
        return Reply(f"data: {chunk}\n\n".encode(), "text/event-stream")
