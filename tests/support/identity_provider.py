"""A local OpenID provider. Whoever signs in types the claims that it then vouches for."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

CLIENT_ID, CLIENT_SECRET = "sandgate", "the-clients-secret"
FORM = '<form method="post"><input name="email"><input type="checkbox" name="verified"><button>Allow</button></form>'


class IdentityProvider:
    def __init__(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.url = self.url = f"http://localhost:{server.server_port}"
        server.grants, server.key = {}, ec.generate_private_key(ec.SECP256R1())
        threading.Thread(target=server.serve_forever, daemon=True).start()

    @property
    def settings(self):
        names = {"ISSUER": self.url, "CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": CLIENT_SECRET, "NAME": "Example ID"}
        return {f"SANDGATE_OIDC_{name}": value for name, value in names.items()}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {
            "Content-Type": "text/html" if isinstance(body, str) else "application/json",
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def do_GET(self):
        url = self.server.url
        if self.path == "/.well-known/openid-configuration":
            endpoints = {f"{name}_endpoint": f"{url}/{name}" for name in ("authorization", "token", "userinfo")}
            return self.reply({"issuer": url, "jwks_uri": f"{url}/keys", **endpoints})
        if self.path == "/userinfo":
            return self.reply(self.server.grants[self.headers["Authorization"].split()[1]][0])
        return self.reply(FORM)

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.path.startswith("/authorization"):
            asked, code = dict(parse_qsl(self.path.partition("?")[2])), secrets.token_hex()
            claims = {"sub": f"id-of-{form['email']}", "email": form["email"], "email_verified": "verified" in form}
            self.server.grants[code] = (claims, asked["code_challenge"])
            return self.reply(
                "", 302, Location=f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"
            )
        claims, challenge = self.server.grants[form["code"]]
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
        if (form["client_secret"], proof) != (CLIENT_SECRET, challenge):
            return self.reply({"error": "invalid_grant"}, 400)
        token = {
            **claims,
            "iss": self.server.url,
            "aud": CLIENT_ID,
            "iat": int(time.time()),
            "exp": int(time.time()) + 600,
        }
        return self.reply({"access_token": form["code"], "id_token": jwt.encode(token, self.server.key, "ES256")})
