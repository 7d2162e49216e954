from django.db import InterfaceError, OperationalError

from apps.core.threads import Overtaken


class KeyGone(Overtaken):
    """A key was destroyed, so what was sealed under it can't be read."""

    deserves_a_warning = True


class KeysUnavailable(Exception):
    """The web process, which holds the keys, doesn't answer. Trying again later can work."""


class TokenRefused(KeysUnavailable):
    """The web process has another worker token."""


# These errors say nothing about the work that met them, so that work can be tried again later.
OUTAGES = (OperationalError, InterfaceError, KeysUnavailable)
