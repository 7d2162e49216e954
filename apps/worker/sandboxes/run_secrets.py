"""The secrets that are masked in a run's output, and the placeholders that its commands were given for them."""

import threading

from apps.core.masking import Secrets


class RunSecrets:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.known = Secrets()
        self.placeholders_given: set[str] = set()  # a stop checks that none of them is still valid

    def learn(self, secrets: Secrets) -> None:
        """Values are only ever added, so one stays masked after it is rotated or revoked."""
        with self._lock:
            if not secrets.forms <= self.known.forms:
                self.known = Secrets(verbatim=secrets.forms | self.known.forms)
