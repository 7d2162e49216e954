"""Modal speaks gRPC. `modal_gateway` turns each call into a request here."""

from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

from tests.backends.stand_ins.server import Refusal, StandIn, route

INSIDE_TOKEN = "the-sandboxes-own-token"


class Modal(StandIn):
    options = {"token_id": "ak-1", "environment": "main"}

    def __enter__(self):
        self.commands = {}
        self.threads = ThreadPoolExecutor(8)
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self.threads.shutdown()

    def admits(self, request):
        token = request.headers["X-Modal-Token-Id"], request.headers["X-Modal-Token-Secret"]
        return token == ("ak-1", self.key) or request.headers["Authorization"] == f"Bearer {INSIDE_TOKEN}"

    @route("POST /AppGetOrCreate")
    def app(self, request):
        return {"appId": "ap-1"}

    @route("POST /EnvironmentGetOrCreate")
    def environment(self, request):
        return {"environmentId": "en-1", "metadata": {"name": "main", "settings": {"imageBuilderVersion": "2025.06"}}}

    @route("POST /ImageGetOrCreate")
    def image(self, request):
        return {"imageId": "im-1", "result": {"status": "GENERIC_STATUS_SUCCESS"}}

    @route("POST /SandboxCreate")
    def create(self, request):
        return {"sandboxId": self.make(request.json["definition"])}

    @route("POST /SandboxWait")
    def get(self, request):
        is_running = request.json["sandboxId"] in self.machines
        if is_running and request.json.get("timeout"):
            raise Refusal(400, "It would never end.")
        return {} if is_running else {"result": {"status": "GENERIC_STATUS_TERMINATED"}}

    @route("POST /SandboxTerminate")
    def delete(self, request):
        self.end(request.json["sandboxId"])
        return {}

    @route("POST /SandboxGetTaskId")
    def task(self, request):
        return {"taskId": request.json["sandboxId"]}

    @route("POST /TaskGetCommandRouterAccess")
    def router(self, request):
        return {"url": request.headers["Router-Url"], "jwt": INSIDE_TOKEN}

    @route("POST /TaskExecStart")
    def execute(self, request):
        command = request.json
        self.commands[command["execId"]] = self.threads.submit(self.run, command["taskId"], command["commandArgs"])
        return {}

    @route("POST /TaskExecStdioRead")
    def read(self, request):
        _, output, errors = self.commands[request.json["execId"]].result()
        text = errors if request.json.get("fileDescriptor", "").endswith("STDERR") else output
        return [{"data": b64encode(text.encode()).decode()}] if text else []

    @route("POST /TaskExecWait")
    def wait(self, request):
        return {"code": self.commands[request.json["execId"]].result()[0]}
