"""The root certificates that the proxy trusts, and the authority with which it answers for a credential's hosts."""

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

from apps.core.host_names import is_address

SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")
CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
LIFETIME = timedelta(days=3650)
MAX_COMMON_NAME_LENGTH = 64
PEM = serialization.Encoding.PEM
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


def _common_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


class CertificateAuthority:
    """The authority's key is only ever in this process's memory. The sandboxes that trust it end with the process."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _common_name(f"Sandgate proxy {secrets.token_hex(4)}")
        is_authority = x509.BasicConstraints(ca=True, path_length=0)
        self.certificate = self._issue(self._name, self._key, is_authority, SIGNS_CERTIFICATES)

    def context_for(self, host: str) -> ssl.SSLContext:
        """Return a TLS context with which the proxy answers as `host`."""
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.IPAddress(ipaddress.ip_address(host)) if is_address(host) else x509.DNSName(host)
        certificate = self._issue(
            _common_name(host[:MAX_COMMON_NAME_LENGTH]),
            key,
            x509.SubjectAlternativeName([name]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        _load_key(context, certificate, key)
        return context

    def _issue(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        start = datetime.now(UTC) - timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=start,
            not_valid_after=start + LIFETIME,
        )
        subject_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, subject_id, issuer_id):
            is_critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, critical=is_critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)


def _load_key(context: ssl.SSLContext, certificate: bytes, key: ec.EllipticCurvePrivateKey) -> None:
    """Load the key through a temporary file, since `ssl` takes no other source. On disk the key is encrypted."""
    password = secrets.token_bytes(32).hex().encode()
    encryption = serialization.BestAvailableEncryption(password)
    encrypted_key = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, encryption)
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(certificate + encrypted_key)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=password)


_authority = CertificateAuthority()
server_context = functools.lru_cache(maxsize=256)(_authority.context_for)


@functools.cache
def upstream_context() -> ssl.SSLContext:
    """Return the TLS context with which the proxy connects to hosts."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    if roots := _root_certificates():
        context.load_verify_locations(cadata=roots.decode())
    return context


@functools.cache
def sandbox_bundle() -> bytes:
    """Return the certificates that a sandbox trusts."""
    return _root_certificates() + _authority.certificate


def _root_certificates() -> bytes:
    """Return only the certificates of the trusted files: such a file can hold a key too, and sandboxes get a copy."""
    certificates = []
    for path in (_system_bundle(), settings.EXTRA_CA_FILE):
        if path:
            certificates += CERTIFICATE.findall(Path(path).read_bytes())
    return b"".join(certificate + b"\n" for certificate in certificates)


def _system_bundle() -> str | None:
    candidates = (ssl.get_default_verify_paths().cafile, *SYSTEM_BUNDLES)
    existing = [path for path in candidates if path and Path(path).exists()]
    return existing[0] if existing else None
