from apps.backends.catalog import KINDS
from apps.worker.host.local_host import LocalHost
from apps.worker.sandboxes.probes import probe_backend


def find_available_backends(host: LocalHost) -> None:
    """Try each backend on this machine. The worker's next check-in reports the results."""
    for name in KINDS:
        # A new dict each time, since the check-in's thread may be reading the old one.
        host.available_backends = {**host.available_backends, name: probe_backend(name)}
