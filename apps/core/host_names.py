"""Host names as people type them, and the patterns of a network list."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

import idna

WEB_PORTS = (80, 443)
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# Resolvers read such a name as an address: 2130706433 and 0x7f.1 are both 127.0.0.1.
_NUMERIC_END = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)$")
_SPACES = "".join(chr(code) for code in range(0x3001) if chr(code).isspace())  # U+3000 is the last space
_PADDING = _SPACES + "\ufeff\u200b"


def trimmed(text: str) -> str:
    """Strip the spaces, and the invisible characters that pasting can bring, from both ends."""
    return text.strip(_PADDING)


def is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return "%" not in host


def clean_host(text: str) -> str:
    """Return a host's normal form: lower-case ASCII without a final dot. Raise ValueError if it isn't a host."""
    host = trimmed(text).lower().removesuffix(".")
    is_bracketed = host.startswith("[") and host.endswith("]")
    bare = host[1:-1] if is_bracketed else host
    if is_address(bare):
        return str(ipaddress.ip_address(bare))
    _refuse_url(host)
    try:
        if not host.isascii():
            host = idna.encode(host, uts46=True).decode().removesuffix(".")
    except UnicodeError:
        raise ValueError(f"{text!r} is not a host name") from None
    if len(host) > 253 or not _NAME.fullmatch(host) or _NUMERIC_END.search(host):
        raise ValueError(f"{text!r} is not a host name, such as example.com")
    return host


def split_port(text: str) -> tuple[str, int | None]:
    text = trimmed(text)
    _refuse_url(text)
    host, colon, port = text.rpartition(":")
    if not colon or text.endswith("]") or is_address(text):
        return text, None
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise ValueError(f"the port in {text!r} must be a number from 1 to 65535")
    return host, int(port)


def _refuse_url(text: str) -> None:
    if "/" not in text and "@" not in text:
        return
    if is_address(text.rpartition("/")[0]):
        raise ValueError("a range of addresses can't be listed; name each host")
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        port = None if parts.port in WEB_PORTS else parts.port
        wanted = authority(parts.hostname or "example.com", port)
    except ValueError:
        wanted = "example.com"
    # The text isn't quoted, because a pasted URL can hold a password.
    raise ValueError(f"this is a URL; type only the host, as in {wanted}")


def authority(host: str, port: int | None) -> str:
    """Return `host` or `host:port` as a URL spells it, with an IPv6 address in brackets."""
    if ":" in host:
        host = f"[{host}]"
    return f"{host}:{port}" if port else host


@dataclass(frozen=True)
class Destination:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int) -> "Destination":
        host, port = split_port(text)
        return cls(clean_host(host), port or default_port)

    @classmethod
    def of_url(cls, url: str) -> "Destination":
        parts = urlsplit(url)
        without_user = parts.netloc.rpartition("@")[2]
        return cls.parse(without_user, default_port=443 if parts.scheme == "https" else 80)

    def __str__(self) -> str:
        return authority(self.host, self.port)

    @property
    def entry(self) -> str:
        """The entry of a network list that covers this destination."""
        return authority(self.host, None if self.port in WEB_PORTS else self.port)


@dataclass(frozen=True)
class HostPattern:
    """An entry of a network list: `host` or `host:port`. `*.x` covers the subdomains of x, and `**.x` also x."""

    wildcard: str
    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "HostPattern":
        name, port = split_port(text)
        wildcard = next((start for start in ("*.", "**.") if name.startswith(start)), "")
        name = name.removeprefix(wildcard)
        if "*" in name:
            raise ValueError(f"{text!r} has a misplaced *; only *.example.com and **.example.com are patterns")
        host = clean_host(name)
        if wildcard and is_address(host):
            raise ValueError(f"{text!r} puts a * before an address")
        return cls(wildcard, host, port)

    def __str__(self) -> str:
        return self.wildcard + authority(self.host, self.port)

    def covers(self, destination: Destination, default_ports: tuple[int, ...] | None = WEB_PORTS) -> bool:
        """Return whether this entry matches. Without a port it covers `default_ports`, where None means all."""
        ports = (self.port,) if self.port else default_ports
        if ports and destination.port not in ports:
            return False
        if destination.host == self.host:
            return self.wildcard != "*."
        return bool(self.wildcard) and destination.host.endswith(f".{self.host}")


def host_entry(text: str) -> str:
    """Return the normal form of a network list's entry. Raise ValueError if it isn't one."""
    return str(HostPattern.parse(text))


def exact_entry(text: str) -> str:
    """Return the normal form of an entry that must not have a wildcard."""
    if "*" in text:
        raise ValueError(f"{text!r} is a pattern, and this list takes exact hosts")
    return host_entry(text)
