from tests.backends.stand_ins.server import StandIn, route


class Blaxel(StandIn):
    options = {"workspace": "acme", "region": "eu-lon-1"}

    def admits(self, request):
        given = request.headers["X-Blaxel-Authorization"], request.headers["X-Blaxel-Workspace"]
        return given == (f"Bearer {self.key}", "acme")

    def describe(self, name, status):
        metadata = {"name": name, "url": f"{self.url}/inside/{name}"}
        return {"metadata": metadata, "spec": self.requested[name]["spec"], "status": status}

    @route("POST /sandboxes")
    def create(self, request):
        return self.describe(self.make(request.json, request.json["metadata"]["name"]), "DEPLOYED")

    @route("GET /sandboxes/*")
    def get(self, request, name):
        self.find(name)
        return self.describe(name, "DEPLOYED")

    @route("DELETE /sandboxes/*")
    def delete(self, request, name):
        self.end(name)
        return self.describe(name, "DELETING")

    @route("PUT /inside/*/filesystem//*")
    def make_folder(self, request, name, folder):
        self.run(name, ["mkdir", "-p", f"/{folder}"])
        return {"message": "Made.", "path": f"/{folder}"}

    @route("POST /inside/*/process")
    def execute(self, request, name):
        code, output, errors = self.run(name, ["sh", "-c", request.json["command"]])
        unused = dict.fromkeys(["command", "completedAt", "logs", "name", "pid", "startedAt", "workingDir"], "")
        return {**unused, "status": "completed", "exitCode": code, "stdout": output, "stderr": errors}
