"""A real Gitea on loopback, with SQLite. It serves HTTPS as forge.test, with the certificate of `Upstream`."""

import atexit
import base64
import contextlib
import os
import pwd
import secrets
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import httpx2

from apps.core import programs
from tests.support.installation import eventually, scratch_folder
from tests.support.upstream import commit, git

HOST = "forge.test"
USER = "robot"
PASSWORD = "the-password-of-the-forges-user"
SCOPES = ("write:repository", "read:user")
CONFIGURATION = """\
RUN_USER = {system_user}
WORK_PATH = {folder}
[server]
PROTOCOL = https
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = https://forge.test:{port}/
LOCAL_ROOT_URL = https://127.0.0.1:{port}/
CERT_FILE = {certificate}
KEY_FILE = {certificate}
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
ENABLED = false
[actions]
ENABLED = false
[cron]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[log]
LEVEL = Warn
"""


class Gitea:
    kind = "gitea"

    def __init__(self, upstream):
        self.folder = scratch_folder()
        self.port = _free_port()
        self.url = f"https://{HOST}:{self.port}"
        self.entry = f"{HOST}:{self.port}"  # as a policy's `network.allow` names it
        self.ca_file = upstream.ca_file
        self._process = None
        self._api = httpx2.Client(
            base_url=f"https://127.0.0.1:{self.port}/api/v1", verify=False, trust_env=False, timeout=60
        )
        self._options = {"env": {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(self.folder)}, "cwd": self.folder}
        account = pwd.getpwuid(os.geteuid())
        if account.pw_uid == 0:  # Gitea refuses to run as root
            account = pwd.getpwnam("nobody")
            self._options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        settings = CONFIGURATION.format(
            system_user=account.pw_name, folder=self.folder, port=self.port, certificate=upstream.folder / "server.pem"
        )
        (self.folder / "app.ini").write_text(settings)
        for path in (self.folder, self.folder / "app.ini"):
            os.chown(path, account.pw_uid, account.pw_gid)
        self._run("migrate")
        self.add_user(USER)
        self.start()
        self._own_token = self.token("all")

    def start(self):
        with (self.folder / "output.txt").open("a") as output:
            self._process = subprocess.Popen(self._command("web"), stdout=output, stderr=output, **self._options)
        atexit.register(self._process.kill)
        eventually(lambda: self._is_answering() or self._process.poll() is not None, seconds=120)
        assert self._process.poll() is None, (self.folder / "output.txt").read_text()

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def add_user(self, name):
        details = ["--username", name, "--password", PASSWORD, "--email", f"{name}@example.com"]
        self._run("admin", "user", "create", *details, "--must-change-password=false")

    def token(self, *scopes, user=USER):
        """A new token. By default it can read and write the user's repositories."""
        body = {"name": secrets.token_hex(8), "scopes": scopes or SCOPES}
        response = self._api.post(f"/users/{user}/tokens", json=body, auth=(user, PASSWORD))
        return response.raise_for_status().json()["sha1"]

    def revoke(self, token, user=USER):
        listed = self._api.get(f"/users/{user}/tokens", params={"limit": 50, "page": -1}, auth=(user, PASSWORD))
        [token_id] = [each["id"] for each in listed.json() if token.endswith(each["token_last_eight"])]
        self._api.delete(f"/users/{user}/tokens/{token_id}", auth=(user, PASSWORD)).raise_for_status()

    def api(self, method, path, **body):
        """Calls the API as the user who owns the repositories. `path` is below /api/v1."""
        headers = {"Authorization": f"token {self._own_token}"}
        response = self._api.request(method, path, json=body or None, headers=headers)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def git(self, folder, *arguments, **options):
        """Runs git outside any sandbox, signed in to this forge."""
        login = base64.b64encode(f"{USER}:{self._own_token}".encode()).decode()
        settings = {
            "http.curloptResolve": f"{self.entry}:127.0.0.1",
            "http.sslCAInfo": self.ca_file,
            "http.extraHeader": f"Authorization: Basic {login}",
        }
        flags = [word for name, value in settings.items() for word in ("-c", f"{name}={value}")]
        return git(folder, *flags, *arguments, **options)

    def repository(self, source, *, name=None, is_private=False):
        """A new repository. `source` is a dict of files, a folder of files, or a git repository with its history."""
        name = name or f"r{secrets.token_hex(4)}"
        clone = scratch_folder() / name
        if isinstance(source, dict):
            commit(clone, source)
        else:
            shutil.copytree(source, clone, symlinks=True)
            if not (clone / ".git").exists():
                commit(clone, {})
        self.api("POST", "/user/repos", name=name, private=is_private, default_branch="main")
        repository = Repository(self, f"{USER}/{name}", clone)
        self.git(clone, "push", "--quiet", repository.url, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
        eventually(lambda: not repository.api("GET", "")["empty"])  # Gitea notes a push in the background
        return repository

    def _command(self, *arguments):
        program = programs.gitea()
        assert program, "Gitea is not installed. `make test` installs it."
        return [program, "--config", str(self.folder / "app.ini"), *arguments]

    def _run(self, *arguments):
        result = subprocess.run(self._command(*arguments), capture_output=True, text=True, check=False, **self._options)
        assert result.returncode == 0, result.stdout + result.stderr

    def _is_answering(self):
        with contextlib.suppress(httpx2.TransportError):
            return self._api.get("/version").is_success
        return False


@dataclass
class Repository:
    forge: Gitea
    path: str  # owner/name
    clone: Path  # a person's clone, outside any sandbox

    @property
    def url(self):
        return f"{self.forge.url}/{self.path}.git"

    @property
    def folder(self):
        """The forge's own bare repository, in which a test can read what has really arrived."""
        return self.forge.folder / "data/gitea-repositories" / f"{self.path}.git"

    def git(self, *arguments):
        """Runs a command that only reads, in the forge's own repository."""
        return git(self.folder, *arguments).strip()

    def refs(self):
        """Each branch and tag by its full name, with its id."""
        lines = self.git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags")
        return dict(line.split() for line in lines.splitlines())

    def push(self, files, branch="main", message="Change"):
        """Adds a commit to a branch as a person would, and returns its id. A new branch starts from main."""
        start = branch if f"refs/heads/{branch}" in self.refs() else "main"
        self.forge.git(self.clone, "fetch", "--quiet", self.url, start)
        git(self.clone, "checkout", "--quiet", "--detach", "FETCH_HEAD")
        commit(self.clone, files, message)
        self.forge.git(self.clone, "push", "--quiet", self.url, f"HEAD:refs/heads/{branch}")
        return git(self.clone, "rev-parse", "HEAD").strip()

    def api(self, method, path, **body):
        """`path` is below the repository's own, as in "/pulls"."""
        return self.forge.api(method, f"/repos/{self.path}{path}", **body)

    def pull_requests(self):
        return self.api("GET", "/pulls?state=all")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
