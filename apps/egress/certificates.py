"""The roots that the proxy trusts, and the authority with which it answers for a credential's hosts."""

import functools
import ipaddress
import re
import secrets
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from django.conf import settings

from apps.core.hosts import is_address

SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")
CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
LIFETIME = timedelta(days=3650)
PEM = serialization.Encoding.PEM


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


class Authority:
    """Its key is only ever in this process's memory. The sandboxes that trust it die with this process."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Sandgate proxy {secrets.token_hex(4)}")
        may_sign = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.certificate = self._issue(self._name, self._key, x509.BasicConstraints(ca=True, path_length=0), may_sign)

    def context_for(self, host: str) -> ssl.SSLContext:
        key, password = ec.generate_private_key(ec.SECP256R1()), secrets.token_bytes(32).hex().encode()
        name = x509.IPAddress(ipaddress.ip_address(host)) if is_address(host) else x509.DNSName(host)
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = self._issue(_name(host[:64]), key, x509.SubjectAlternativeName([name]), usage)
        locked = key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(password)
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with tempfile.TemporaryFile(buffering=0) as file:  # `ssl` loads keys only from files
            file.write(certificate + locked)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=password)
        return context

    def _issue(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        start = datetime.now(UTC) - timedelta(days=1)
        draft = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), start, start + LIFETIME
        )
        own_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, own_id, issuer_id):
            draft = draft.add_extension(
                extension, critical=isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            )
        return draft.sign(self._key, hashes.SHA256()).public_bytes(PEM)


_authority = Authority()
server_context = functools.lru_cache(maxsize=256)(_authority.context_for)


@functools.cache
def upstream_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    if roots := _roots():
        context.load_verify_locations(cadata=roots.decode())
    return context


@functools.cache
def sandbox_bundle() -> bytes:
    return _roots() + _authority.certificate


def _roots() -> bytes:
    """Only the certificates: a file of them can hold a key too, and sandboxes get a copy."""
    system = [path for path in (ssl.get_default_verify_paths().cafile, *SYSTEM_BUNDLES) if path and Path(path).exists()]
    texts = (Path(path).read_bytes() for path in (*system[:1], settings.EXTRA_CA_FILE) if path)
    return b"".join(block + b"\n" for text in texts for block in CERTIFICATE.findall(text))
