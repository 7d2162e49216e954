"""A stand-in for the hosts that sandboxes reach: a web server, a pip index, an npm registry and a git host."""

import base64
import gzip
import io
import json
import os
import ssl
import subprocess
import tarfile
import threading
import time
import zipfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.installation import scratch_folder

# The certificate covers these. It doesn't cover "wrong.test".
NAMES = (
    "api.test",
    "other.test",
    "pypi.test",
    "npm.test",
    "git.test",
    "forge.test",
    "maven.test",
    "crates.test",
    "go.test",
)
GIT_ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
WHEEL = "greeter-1.0-py3-none-any.whl"


def git(folder, *arguments, **options):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "safe.directory=*"]
    command = ["git", *identity, "-C", folder, *arguments]
    return subprocess.run(command, env=GIT_ENVIRONMENT, check=True, stdout=subprocess.PIPE, **options).stdout.decode()


def write_files(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def commit(folder, files, message="Start"):
    git(write_files(folder, files), "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", message)
    return folder


def zip_of(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tar_of(members):
    """A member is its content, or the type and target of a link."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (info.type, info.linkname), content = content, b""
            info.size, info.mode = len(content), 0o755 if content.startswith(b"#!") else 0o644
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


@dataclass
class Seen:
    method: str
    path: str
    headers: Message
    body: bytes


class Upstream:
    def __init__(self):
        self.folder = scratch_folder()
        self.ca_file = self.folder / "ca.pem"
        self.requests = []
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(_certify(self.folder))
        self.port, self.plain_port = self._serve(context), self._serve(None)

    def url(self, host="api.test", path="/"):
        return f"https://{host}:{self.port}{path}"

    def entry(self, host="api.test"):
        return f"{host}:{self.port}"

    def network(self, *allowed, **fields):
        """A policy's network that maps every name to this server, and allows these on both of its ports."""
        allow = [f"{host}:{port}" for host in allowed for port in (self.port, self.plain_port)]
        return {"hosts": dict.fromkeys((*NAMES, "wrong.test"), "127.0.0.1"), "allow": allow, **fields}

    def repository(self, name, files):
        """One whose name starts with "private" wants a login."""
        return commit(self.folder / name, files), self.url("git.test", f"/git/{name}")

    def _serve(self, context):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.socket.listen(128)
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.upstream, server.handle_error = self, lambda *_: None  # clients hang up on purpose
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server.server_port


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.upstream.requests.append(Seen(self.command, self.path, self.headers, body))
        name, _, rest = self.path[1:].partition("/")
        getattr(self, f"_{name}", lambda *_: self.reply(b"hello\n"))(rest, body)

    do_HEAD = do_POST = do_GET

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _files(self, rest, _):
        path = self.server.upstream.folder / "files" / rest
        return self.reply(path.read_bytes()) if path.is_file() else self.reply(b"", 404)

    def _bytes(self, count, _):
        self.reply(b"x" * int(count))

    def _distant(self, rest, _):
        """The bytes come after the delay of a real registry."""
        time.sleep(0.03)
        self._bytes(rest.partition("?")[0], _)

    def _gigabit(self, count, _):
        """A link can't make up for lost time, so neither can this, beyond what a window would hold."""
        self.reply(b"", Content_Length=count)
        piece, due = b"x" * 125_000, time.perf_counter()
        for _ in range(int(count) // len(piece)):
            self.wfile.write(piece)
            due = max(due + 0.001, time.perf_counter() - 0.01)
            time.sleep(max(0, due - time.perf_counter()))

    def _echo(self, how, _):
        login = self.headers.get("Authorization", "")
        text = f"<{login}> <{base64.b64encode(login.encode()).decode()}>\n".encode()
        if how == "gzip":
            return self.reply(gzip.compress(text), Content_Encoding="gzip")
        if how == "brotli":
            return self.reply(text[::-1], Content_Encoding="br")
        if how == "slowly":
            return self._trickle(bytes([byte]) for byte in text)
        return self.reply(text, X_Echo=login)

    def _forever(self, *_):
        self._trickle(iter(lambda: b"tick\n", None), pause=0.05)

    def _trickle(self, pieces, pause=0.002):
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece)
            time.sleep(pause)

    def _socket(self, *_):
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.end_headers()
        self.wfile.write(self.rfile.readline().strip() + self.headers["Authorization"].encode())
        self.rfile.read(1)

    def _simple(self, rest, _):
        if not rest.endswith(".whl"):
            return self.reply(f'<a href="{WHEEL}">{WHEEL}</a>'.encode(), Content_Type="text/html")
        info = {
            "METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ngreet = greeter:main\n",
            "RECORD": "",
        }
        files = {f"greeter-1.0.dist-info/{name}": text for name, text in info.items()}
        return self.reply(zip_of({"greeter.py": "def main():\n    print('hello from pip')\n", **files}))

    def _npm(self, rest, _):
        package = {"name": "greeter", "version": "1.0.0", "main": "index.js"}
        if rest.endswith(".tgz"):
            files = {"package.json": json.dumps(package), "index.js": "module.exports = 'hello from npm'"}
            return self.reply(tar_of({f"package/{name}": text.encode() for name, text in files.items()}))
        version = {**package, "dist": {"tarball": self.server.upstream.url("npm.test", "/npm/greeter.tgz")}}
        document = {"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        return self.reply(json.dumps(document).encode(), Content_Type="application/json")

    def _git(self, rest, body):
        if rest.startswith("private") and "Authorization" not in self.headers:
            return self.reply(b"", 401, WWW_Authenticate='Basic realm="git"')
        name, _, service = rest.partition("/")
        folder, upload = self.server.upstream.folder / name, ["git", "upload-pack", "--stateless-rpc"]
        if not folder.exists():
            return self.reply(b"", 404)
        if service.startswith("info/refs"):
            references = subprocess.check_output([*upload, "--advertise-refs", folder], env=GIT_ENVIRONMENT)
            kind, answer = "advertisement", b"001e# service=git-upload-pack\n0000" + references
        else:
            kind, answer = "result", subprocess.check_output([*upload, folder], input=body, env=GIT_ENVIRONMENT)
        return self.reply(answer, Content_Type=f"application/x-git-upload-pack-{kind}")

    def _backend(self, rest, body):
        """git's own server, as it comes: it can't leave files out of a fetch. The path starts with its protocol."""
        version, _, rest = rest.partition("/")
        path, _, query = rest.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.upstream.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", "") if version == "v2" else "",
            "REMOTE_USER": "anyone",
            "PATH_INFO": f"/{path}",
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        answer = subprocess.run(
            ["git", "http-backend"], env=GIT_ENVIRONMENT | variables, input=body, capture_output=True
        )
        head, _, content = answer.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self.reply(content, int(headers.get("Status", "200")[:3]), Content_Type=headers.get("Content-Type", ""))


def _certify(folder):
    """Writes ca.pem, and returns the server's chain and key."""
    ca_key, key, start = *(ec.generate_private_key(ec.SECP256R1()) for _ in range(2)), datetime.now(UTC) - timedelta(1)

    def issue(name, public, *extensions):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("Test CA", name))
        draft = x509.CertificateBuilder(
            issuer, subject, public, x509.random_serial_number(), start, start + timedelta(9)
        )
        ids = (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        )
        for extension in (*extensions, *ids):
            draft = draft.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return draft.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    signs = x509.KeyUsage(*[False] * 5, True, True, False, False)
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    # With a key in it, as some people's files have. No sandbox may get that.
    (folder / "ca.pem").write_bytes(
        issue("Test CA", ca_key.public_key(), x509.BasicConstraints(True, None), signs) + private
    )
    names = x509.SubjectAlternativeName(list(map(x509.DNSName, NAMES)))
    (folder / "server.pem").write_bytes(issue("server", key.public_key(), names) + private)
    return folder / "server.pem"
