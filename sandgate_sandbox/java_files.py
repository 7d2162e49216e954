"""What makes a JVM use the proxy and trust its authority. A JVM reads neither the usual variables nor a PEM file."""

from __future__ import annotations

import base64
import functools
import hashlib
import re
import struct
from collections.abc import Mapping

from sandgate_sandbox.places import CA_BUNDLE, CODE, JAVA_TRUST_STORE, PROXY_ADDRESS

NET_PROPERTIES = f"{CODE}/net.properties"
OWN_HOSTS = "localhost|*.localhost|sandbox|127.*|0.0.0.0|[::1]|[::]"
# These stand in for a JDK's own files. JAVA_TOOL_OPTIONS would do the same, but each JVM then prints a line about it.
REPLACEMENTS = {
    "/lib/security/cacerts": JAVA_TRUST_STORE,
    "/conf/net.properties": NET_PROPERTIES,
    "/lib/net.properties": NET_PROPERTIES,  # Java 8
}
CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----(.+?)-----END CERTIFICATE-----", re.DOTALL)

# The constants of the JKS format, which every JVM reads
MAGIC = 0xFEEDFEED
VERSION = 2
TRUSTED_CERTIFICATE = 2
DIGEST_PREFIX = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # a JDK's usual password, and a fixed phrase


def added_to(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return a sandbox's files together with the JVM's, which trust the same certificates."""
    trust_store = _trust_store(files.get(CA_BUNDLE, b""))
    return {**files, JAVA_TRUST_STORE: trust_store, NET_PROPERTIES: _net_properties()}


def replacement_for(path: str) -> str | None:
    """Return the path of the file that stands in for this one, if this is a JDK's."""
    return next((ours for ending, ours in REPLACEMENTS.items() if path.endswith(ending)), None)


def proxy_properties() -> list[str]:
    host, port = PROXY_ADDRESS
    return [f"http.proxyHost={host}", f"http.proxyPort={port}", f"https.proxyHost={host}", f"https.proxyPort={port}"]


def _net_properties() -> bytes:
    lines = [*proxy_properties(), f"http.nonProxyHosts={OWN_HOSTS}"]
    return "".join(f"{line}\n" for line in lines).encode()


@functools.lru_cache(maxsize=2)
def _trust_store(bundle: bytes) -> bytes:
    certificates = [base64.b64decode(text) for text in CERTIFICATE.findall(bundle)]
    pieces = [struct.pack(">III", MAGIC, VERSION, len(certificates))]
    for number, certificate in enumerate(certificates):
        pieces.append(struct.pack(">I", TRUSTED_CERTIFICATE))
        pieces.append(_short_text(f"root-{number}"))
        pieces.append(struct.pack(">Q", 0))  # when it was added
        pieces.append(_short_text("X.509"))
        pieces.append(struct.pack(">I", len(certificate)) + certificate)
    content = b"".join(pieces)
    return content + hashlib.sha1(DIGEST_PREFIX + content, usedforsecurity=False).digest()


def _short_text(text: str) -> bytes:
    return struct.pack(">H", len(text)) + text.encode()
