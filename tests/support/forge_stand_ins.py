"""Stand-ins for GitHub Enterprise Server and GitLab: real git over HTTPS, and the part of each API that Sandgate uses.

The routes, fields and statuses follow GitHub's OpenAPI description and GitLab's API reference. The wording of errors is
ours where those give none. A field that they don't list is refused, so that a misspelt one can't pass.
"""

import base64
import gzip
import json
import re
import secrets
import ssl
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.installation import scratch_folder
from tests.support.upstream import GIT_ENVIRONMENT, commit, git

EMPTY_PUSH = b"0000"  # It only tries a login.


class Refusal(Exception):
    def __init__(self, status, body, **headers):
        self.status = status
        self.body = body
        self.headers = headers


@dataclass
class Pull:
    number: int
    head: str
    base: str
    title: str
    body: str
    is_draft: bool
    state: str = "open"  # or closed, or merged
    is_from_a_fork: bool = False


@dataclass
class Repository:
    url: str
    folder: Path
    pulls: list[Pull] = field(default_factory=list)
    is_archived: bool = False

    def git(self, *arguments):
        return git(self.folder, *arguments).strip()

    def refs(self):
        return dict(line.split() for line in self.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines())

    def tip(self, branch):
        return self.refs().get(f"refs/heads/{branch}")


@dataclass
class Hold:
    """Keeps one request from going on. Once it is released, the connection is dropped, unless `then_answer`."""

    then_answer: bool = False
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class StandIn:
    prefix = ""  # the path below which it is served
    api = ""
    namespace = ""

    def __init__(self, upstream):
        self.repositories = {}
        self.tokens = {}  # each with its scopes
        self.refusals = {}  # by step, for its next request
        self.requests = []
        self._holds = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(upstream.folder / "server.pem")
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self._server.forge = self
        self._server.handle_error = lambda *_: None  # clients are killed on purpose
        self.url = f"https://forge.test:{self._server.server_port}{self.prefix}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def repository(self, files):
        path = f"{self.namespace}/r{secrets.token_hex(4)}"
        folder = scratch_folder()
        git(folder, "clone", "--quiet", "--bare", commit(folder / "work", files), "bare")
        git(folder / "bare", "config", "uploadpack.allowFilter", "true")
        git(folder / "bare", "config", "uploadpack.allowAnySHA1InWant", "true")
        self.repositories[path] = Repository(f"{self.url}/{path}.git", folder / "bare")
        return self.repositories[path]

    def token(self, *scopes):
        token = secrets.token_hex(20)
        self.tokens[token] = scopes or (self.write_scope,)
        return token

    def hold(self, step, *, then_answer=False):
        """`step` is "before" or "after", and then "push", "open" or "lookup"."""
        self._holds[step] = Hold(then_answer)
        return self._holds[step]

    def reach(self, step):
        if hold := self._holds.pop(step, None):
            hold.reached.set()
            hold.released.wait(120)
            if not hold.then_answer:
                raise ConnectionResetError
        if refusal := self.refusals.pop(step, None):
            raise refusal

    def open_pull(self, repository, **fields):
        self.reach("before open")
        pull = Pull(len(repository.pulls) + 1, **fields)
        repository.pulls.append(pull)
        self.reach("after open")
        return pull

    def serve_git(self, repository, rest, headers, body):
        service = re.search(r"git-(upload|receive)-pack", rest)[0]
        if service == "git-receive-pack":
            login = base64.b64decode(headers.get("Authorization", "").removeprefix("Basic ")).decode()
            if self.write_scope not in self.tokens.get(login.partition(":")[2], ()):
                raise Refusal(401, {}, WWW_Authenticate='Basic realm="git"')
        command = ["git", service.removeprefix("git-"), "--stateless-rpc", repository.folder]
        environment = {**GIT_ENVIRONMENT, "GIT_PROTOCOL": headers.get("Git-Protocol", "")}
        if rest.startswith("info/refs"):
            heading = f"# service={service}\n"
            refs = subprocess.check_output([*command, "--advertise-refs"], env=environment)
            return f"{service}-advertisement", f"{len(heading) + 4:04x}{heading}0000".encode() + refs
        if body == EMPTY_PUSH:
            return f"{service}-result", b""
        step = "push" if service == "git-receive-pack" else "fetch"
        self.reach(f"before {step}")
        result = subprocess.run(command, input=body, env=environment, capture_output=True, check=False).stdout
        self.reach(f"after {step}")
        return f"{service}-result", result


class GitHub(StandIn):
    kind = "github"
    api = "/api/v3"
    namespace = "team"
    write_scope = "repo"
    FIELDS = frozenset(("title", "head", "head_repo", "base", "body", "maintainer_can_modify", "draft", "issue"))

    def serve_api(self, method, path, query, headers, body):
        if "User-Agent" not in headers:
            raise Refusal(403, {"message": "A request needs a User-Agent header."})
        scopes = self.tokens.get(headers.get("Authorization", "").removeprefix("Bearer "))
        if scopes is None:
            raise Refusal(401, {"message": "Bad credentials"})
        if path == "/user":
            return 200, {"login": "robot", "id": 1}, {"X_OAuth_Scopes": ", ".join(scopes)}
        match = re.fullmatch(r"/repos/([^/]+/[^/]+)(/pulls(?:/(\d+))?)?", path)
        repository = self.repositories.get(match[1]) if match else None
        if repository is None or int(match[3] or 0) > len(repository.pulls):
            raise Refusal(404, {"message": "Not Found"})
        if not match[2]:
            self.reach("before lookup")
            permissions = {"admin": False, "pull": True, "push": True}
            return 200, {"archived": repository.is_archived, "permissions": permissions}, {}
        if match[3]:
            return 200, self._json(repository, repository.pulls[int(match[3]) - 1]), {}
        if method == "POST":
            return 201, self._json(repository, self._create(repository, body)), {}
        return 200, [self._json(repository, pull) for pull in repository.pulls if self._matches(pull, query)], {}

    def _matches(self, pull, query):
        owner = "someone" if pull.is_from_a_fork else self.namespace
        has_head = ":" not in query.get("head", "") or query["head"] == f"{owner}:{pull.head}"
        return has_head and query.get("state", "open") in ("all", "open" if pull.state == "open" else "closed")

    def _create(self, repository, body):
        def invalid(**error):
            return Refusal(422, {"message": "Validation Failed", "errors": [{"resource": "PullRequest", **error}]})

        for name in {"title", "head", "base"} - set(body) | set(body) - self.FIELDS:
            raise invalid(field=name, code="invalid")
        for name in ("head", "base"):
            if not repository.tip(body[name]):
                raise invalid(field=name, code="invalid")
        if any(pull.head == body["head"] and pull.state == "open" for pull in repository.pulls):
            raise invalid(code="custom", message="A pull request already exists for this branch.")
        texts = {name: body.get(name, "") for name in ("head", "base", "title", "body")}
        return self.open_pull(repository, **texts, is_draft=body.get("draft") is True)

    def _json(self, repository, pull):
        return {
            "number": pull.number,
            "state": "open" if pull.state == "open" else "closed",
            "merged_at": "2026-01-01T00:00:00Z" if pull.state == "merged" else None,
            "draft": pull.is_draft,
            "head": {"ref": pull.head, "sha": repository.tip(pull.head)},
            "base": {"ref": pull.base, "sha": repository.tip(pull.base)},
        }


class GitLab(StandIn):
    kind = "gitlab"
    prefix = "/gitlab"
    api = "/api/v4"
    namespace = "group/subgroup"
    write_scope = "api"
    REQUIRED = frozenset(("source_branch", "target_branch", "title"))
    OPTIONAL = frozenset(("description", "labels", "remove_source_branch", "squash", "allow_collaboration"))

    def serve_api(self, method, path, query, headers, body):
        scopes = self.tokens.get(headers.get("Authorization", "").removeprefix("Bearer "))
        if scopes is None:
            raise Refusal(401, {"message": "401 Unauthorized"})
        if path == "/user":
            return 200, {"username": "robot", "id": 1}, {}
        if path == "/personal_access_tokens/self":
            return 200, {"scopes": scopes, "active": True}, {}
        match = re.fullmatch(r"/projects/([^/]+)(/merge_requests(?:/(\d+))?)?", path)  # its path has %2F for a slash
        repository = self.repositories.get(unquote(match[1])) if match else None
        if repository is None or int(match[3] or 0) > len(repository.pulls):
            raise Refusal(404, {"message": "404 Project Not Found"})
        if not match[2]:
            return 200, {"id": 1, "archived": repository.is_archived, "can_create_merge_request_in": True}, {}
        if match[3]:
            return 200, self._json(repository, repository.pulls[int(match[3]) - 1]), {}
        if method == "POST":
            return 201, self._json(repository, self._create(repository, body)), {}
        listed = [self._json(repository, pull) for pull in repository.pulls]
        of_branch = [each for each in listed if query.get("source_branch") in (None, each["source_branch"])]
        return 200, [each for each in of_branch if query.get("state", "all") in ("all", each["state"])], {}

    def _create(self, repository, body):
        for name in self.REQUIRED - set(body) | set(body) - self.REQUIRED - self.OPTIONAL:
            raise Refusal(400, {"error": f"{name} is missing or unknown"})
        head, base = body["source_branch"], body["target_branch"]
        if len(body["title"]) > 255 or not (repository.tip(head) and repository.tip(base)):
            raise Refusal(400, {"message": ["The title is too long, or a branch does not exist"]})
        if any(pull.head == head and pull.state == "open" and not pull.is_from_a_fork for pull in repository.pulls):
            raise Refusal(409, {"message": ["Another open merge request already exists for this source branch"]})
        description = body.get("description", "")
        quick_actions = re.findall(r"(?im)^/(\w+)", description.replace("\r", ""))
        is_draft = body["title"].startswith("Draft:") and "ready" not in quick_actions
        pull = self.open_pull(
            repository, head=head, base=base, title=body["title"], body=description, is_draft=is_draft
        )
        if "merge" in quick_actions:
            pull.state = "merged"
        return pull

    def _json(self, repository, pull):
        return {
            "id": 1000 + pull.number,
            "iid": pull.number,
            "state": "opened" if pull.state == "open" else pull.state,
            "draft": pull.is_draft,
            "source_branch": pull.head,
            "target_branch": pull.base,
            "source_project_id": 2 if pull.is_from_a_fork else 1,
            "target_project_id": 1,
            "sha": repository.tip(pull.head),
        }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        body = self._read_body()
        if body != EMPTY_PUSH:
            self.server.forge.requests.append(f"{self.command} {self.path}")
        try:
            self._serve(self.server.forge, body)
        except Refusal as refusal:
            self._reply(refusal.status, json.dumps(refusal.body).encode(), **refusal.headers)

    do_POST = do_GET

    def _serve(self, forge, body):
        address = urlsplit(self.path)
        if address.path.startswith(f"{forge.prefix}{forge.api}/"):
            path = address.path.removeprefix(forge.prefix + forge.api)
            query = dict(parse_qsl(address.query))
            status, answer, headers = forge.serve_api(self.command, path, query, self.headers, json.loads(body or "{}"))
            return self._reply(status, json.dumps(answer).encode(), Content_Type="application/json", **headers)
        path, _, rest = self.path.removeprefix(f"{forge.prefix}/").partition(".git/")
        if path not in forge.repositories:
            raise Refusal(404, {"message": "Not Found"})
        kind, answer = forge.serve_git(forge.repositories[path], rest, self.headers, body)
        return self._reply(200, answer, Content_Type=f"application/x-{kind}")

    def _read_body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") == "chunked":
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if size == 0:
                break
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)
