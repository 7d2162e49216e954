class KeyGone(Exception):
    pass


class KeysUnavailable(Exception):
    """The web process, which holds the keys, doesn't answer. Trying again later can work."""


class TokenRefused(KeysUnavailable):
    """The web process has another worker token."""
