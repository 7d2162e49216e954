"""Recognising secrets in the host's own files, before a sandbox is shown them."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

MAX_CHECKED_BYTES = 2**20
# Such a file is for nothing but secrets.
SECRET_NAME = re.compile(
    r"\.?credentials(\.toml|\.json)?|\.netrc|\.git-credentials|\.pypirc|\.pgpass|\.?htpasswd|\.env|settings-security\.xml"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*\.(password|secret|token|keytab)"
    r"|(?!.*(trust|cacerts)).*\.(jks|p12|pfx|keystore)"
)
# Such a file often has a login or a key, beside what a tool needs.
SETTINGS_NAME = re.compile(
    r"\.?(npmrc|yarnrc|yarnrc\.yml|condarc|mambarc|gemrc|gitconfig|mavenrc)|pip\.conf|uv\.toml|go\.env"
    r"|gradle\.properties|settings\.xml|.*\.(pem|key)"
)
# Such a file has a setting on each line, so it still works once a value is taken out.
LINE_BASED_NAME = re.compile(r".*\.(properties|security|cnf|cfg|conf|ini|env)|\.?(npmrc|gitconfig)|config")

SECRET_WORD = (
    rb"(?:passw(?:or)?d|passphrase|(?<![a-z])(?:pass|pwd?)|(?:store|key|db|root|bind)(?:pass|pw)|secret|token|_auth"
    rb"|authorization|credentials?|(?:api|secret|access|private|auth|license)[_.-]?key)"
)
# As in `password=x`, `"token": "x"`, `<password>x`, `define('DB_PASSWORD', 'x')`, `name="password" value="x"`
# and `<name>Private-Token</name><value>x`
ASSIGNED_SECRET = re.compile(
    SECRET_WORD + rb"""(?:["'\]]*[ \t]*[=:>]|["'][ \t]*,|["']\s+value=|\s*</(?:name|key)>)""", re.IGNORECASE
)
# As in `password x`, at the start of a line
SECRET_DIRECTIVE = re.compile(rb"^[ \t]*[\w.-]*" + SECRET_WORD + rb"[ \t]+(?=[^\s=:])", re.IGNORECASE | re.MULTILINE)
# Each matches a value to the end of its line, with the lines that continue it.
SECRET_VALUES = [
    re.compile(rb"(" + start.pattern + rb")(?:\\\r?\n|.)*", start.flags)
    for start in (ASSIGNED_SECRET, SECRET_DIRECTIVE)
]
LOGIN_IN_URL = re.compile(rb"://[^/\s]+@")
MAVEN_HEADERS = re.compile(rb"<httpHeaders>")  # They log in, under any name.
PRIVATE_KEY = re.compile(rb"PRIVATE KEY(?: BLOCK)?-----|PuTTY-User-Key-File")


def without_secrets(path: str, content: bytes) -> bytes | None:
    """Return what a sandbox may see of a file of settings, or None if it may see none of it."""
    name = PurePosixPath(path).name
    is_binary = b"\0" in content
    if SECRET_NAME.fullmatch(name) or is_binary or len(content) > MAX_CHECKED_BYTES or PRIVATE_KEY.search(content):
        return None
    if name.endswith((".pem", ".crt")):
        return content
    if not any(pattern.search(content) for pattern in (ASSIGNED_SECRET, SECRET_DIRECTIVE, LOGIN_IN_URL, MAVEN_HEADERS)):
        return content
    if name == "settings.xml":
        return b"<settings/>\n"  # Maven refuses an empty file
    if not LINE_BASED_NAME.fullmatch(name) or content.lstrip().startswith((b"<", b"{")):
        return None
    content = LOGIN_IN_URL.sub(b"://", content)
    for value in SECRET_VALUES:
        content = value.sub(rb"\1", content)
    return content
