"""The names of a sandbox's environment variables that Sandgate keeps for itself."""

import re

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
)
_RESERVED = re.compile(r"HOME|CODEX_.*|SANDGATE_.*")


def check_name(name: str, *also_reserved: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"the variable {name!r} has an invalid name")
    if _RESERVED.fullmatch(name) or name in also_reserved:
        raise ValueError(f"the variable {name} is reserved")
    return name
