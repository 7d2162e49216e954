"""With `rediss://`, Celery checks the certificate of a real Redis."""

import socket
import subprocess
import sys

import pytest

from apps.core import programs
from tests.support.installation import Installation, eventually

CONNECT = """
from config.celery import app
app.connection_for_write().ensure_connection(max_retries=0)
"""


@pytest.fixture(scope="module")
def secure_redis(tmp_path_factory):
    """Start a Redis with TLS. Yield its port, and its self-signed certificate, which is for 127.0.0.1."""
    folder = tmp_path_factory.mktemp("redis")
    make = "req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=test -addext"
    subprocess.run(["openssl", *make.split(), "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-cert-file cert.pem --tls-key-file key.pem"
    command = [programs.redis(), *options.split(), "--tls-auth-clients", "no", "--logfile", "log"]
    (folder / "log").touch()
    with subprocess.Popen(command, cwd=folder) as server:
        try:
            eventually(lambda: "Ready to accept" in (folder / "log").read_text())
            yield port, folder / "cert.pem"
        finally:
            server.kill()


def connect(url, **variables):
    variables |= {"REDIS_URL": url, "DJANGO_SETTINGS_MODULE": "config.settings"}
    sandgate = Installation(environment=variables, command=[sys.executable, "-c"])
    return sandgate.run(CONNECT)


def test_a_certificate_that_is_trusted_is_accepted(secure_redis):
    port, certificate = secure_redis
    assert connect(f"rediss://127.0.0.1:{port}", SSL_CERT_FILE=str(certificate)).returncode == 0
    assert connect(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}").returncode == 0


def test_a_certificate_that_is_unknown_or_for_another_name_is_refused(secure_redis):
    port, certificate = secure_redis
    assert "certificate verify failed" in connect(f"rediss://127.0.0.1:{port}").stderr
    assert "Hostname mismatch" in connect(f"rediss://localhost:{port}", SSL_CERT_FILE=str(certificate)).stderr
