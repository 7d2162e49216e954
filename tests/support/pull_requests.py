"""A new project that has connected a forge, and runs that work on one of its repositories."""

import json

from tests.support.installation import eventually

FILES = {"app.txt": "one\ntwo\nthree\nfour\nfive\nsix\nseven\neight\n", "README.md": "An app\n"}
EDIT = "sed -i s/one/ONE/ app.txt"
SETTLED = ("open", "failed", "denied", "expired", "cancelled")


def tool_line(title="Shout the first line", **arguments):
    """The line with which the playbook model asks for a pull request."""
    return f"@open_pull_request {json.dumps({'title': title, **arguments})}"


class Proposer:
    """`forge` is the real Gitea, or a stand-in for another kind."""

    def __init__(self, cast, upstream, forge, source=None, **options):
        self.cast = cast
        self.upstream = upstream
        self.forge = forge
        self.repository = forge.repository(source or FILES, **options)
        self.set_policy()
        self.connect()

    def set_policy(self, network=None, **fields):
        self.cast.as_new_project(network=self.upstream.network(**(network or {})), **fields)

    def connect(self, token=None):
        self.token = token or self.forge.token()
        path = f"/projects/{self.cast.project}/forges"
        reply = self.cast.admin.post(path, kind=self.forge.kind, url=self.forge.url, token=self.token)
        assert reply.status_code == 200, reply.text

    def start(self, *lines, entry=None, **options):
        """Start a run on a clone. Its own network is disabled, unless `options` say otherwise."""
        entry = {"type": "git", "url": self.repository.url, **(entry or {})}
        return self.cast.owner.start("\n".join(lines), workspace=[entry], **options)

    def finish(self, *lines, **options):
        handle = self.start(*lines, **options).wait()
        assert set(handle.exit_codes) <= {0, None}, handle.outputs
        return handle

    def go_on(self, handle, *lines):
        """Run another turn to its end."""
        last_turn = handle.turn.id
        handle.send("\n".join(lines))
        eventually(lambda: (turn := handle.turn).id != last_turn and turn.status == "completed")
        assert set(handle.exit_codes) <= {0, None}, handle.outputs

    def post(self, handle, title="Shout the first line", **body):
        return self.cast.owner.post(f"/runs/{handle.id}/pull-requests", title=title, **body)

    def ask(self, handle, *arguments, **body):
        reply = self.post(handle, *arguments, **body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def refusal(self, handle, *arguments, **body):
        reply = self.post(handle, *arguments, **body)
        assert 400 <= reply.status_code < 500, reply.text
        return reply.json()["error"]["message"]

    def approval(self, request):
        return self.cast.reviewer.get(f"/approvals/{request['approval_id']}")

    def approve(self, request):
        reply = self.cast.reviewer.decide(self.approval(request))
        assert reply.status_code == 200, reply.text

    def requests(self, handle):
        return self.cast.owner.get(f"/runs/{handle.id}/pull-requests")["data"]

    def current(self, handle, request):
        return self.cast.owner.get(f"/runs/{handle.id}/pull-requests/{request['id']}")

    def settled(self, handle, request):
        return eventually(lambda: (now := self.current(handle, request))["status"] in SETTLED and now)

    def approved(self, handle, request):
        self.approve(request)
        return self.settled(handle, request)

    def retried(self, handle, request):
        reply = self.cast.owner.post(f"/runs/{handle.id}/pull-requests/{request['id']}/retry")
        assert reply.status_code == 200, reply.text
        return self.settled(handle, request)

    def open(self, handle, *arguments, **body):
        """Ask for a pull request or an update, approve it, and return it once it has arrived."""
        request = self.approved(handle, self.ask(handle, *arguments, **body))
        assert request["status"] == "open", request["message"]
        return request

    def branches(self):
        return {name.removeprefix("refs/heads/") for name in self.repository.refs()}

    def file(self, request, path):
        return self.repository.git("show", f"{request['head']}:{path}")

    def changes(self, request):
        """What the forge would show as the pull request's changes."""
        lines = self.repository.git("diff", "--name-status", "--no-renames", f"{request['base']}...{request['head']}")
        return dict(reversed(line.split("\t")) for line in lines.splitlines())
