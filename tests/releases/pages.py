"""Filling in forms without a browser."""

import base64
import re
import time

import httpx2
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP


def code_of(secret):
    return TOTP(base64.b32decode(secret), 6, SHA1(), 30).generate(time.time()).decode()


class Pages:
    def __init__(self, url):
        self.http = httpx2.Client(base_url=url, timeout=60)

    def submit(self, path, **fields):
        """Returns where it leads."""
        self.http.get(path)
        return self._post(path, fields)

    def add_second_factor(self, password):
        self.submit("/accounts/reauthenticate/", password=password)
        path = "/accounts/2fa/totp/activate/"
        secret = re.search(r'id="secret">(\w+)', self.http.get(path).text)[1]
        self._post(path, {"code": code_of(secret)})
        return secret

    def _post(self, path, fields):
        reply = self.http.post(path, data=fields, headers={"X-CSRFToken": self.http.cookies["csrftoken"]})
        assert reply.status_code == 302, reply.text
        return reply.headers["location"]
