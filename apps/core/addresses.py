"""Checks of URLs and IP addresses."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

NOT_PUBLIC = [
    ip_network(network)
    for network in (
        "0.0.0.0/8",  # "this network", which reaches this machine
        "127.0.0.0/8",  # loopback
        "10.0.0.0/8",  # private
        "172.16.0.0/12",  # private
        "192.168.0.0/16",  # private
        "100.64.0.0/10",  # carrier-grade NAT
        "169.254.0.0/16",  # link-local, with the clouds' metadata services
        "192.0.0.0/24",  # protocol assignments
        "198.18.0.0/15",  # benchmarking
        "224.0.0.0/3",  # multicast and reserved
        "168.63.129.16/32",  # Azure's host services
    )
]
LOOPBACK = ("localhost", "127.0.0.1", "::1")
GLOBAL_UNICAST = ip_network("2000::/3")
NAT64 = ip_network("64:ff9b::/96")


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(re.fullmatch(r"https?://[!-~]+", url) and parts.hostname and parts.port != 0)
    except ValueError:  # a port out of range, or broken brackets
        return False


def is_public(address: str) -> bool:
    """Return False for this machine, its networks and cloud metadata, also when IPv6 wraps their address."""
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address):
        if parsed in NAT64:
            return is_public(str(IPv4Address(parsed.packed[-4:])))
        if wrapped := parsed.ipv4_mapped or parsed.sixtofour:
            return is_public(str(wrapped))
        return parsed in GLOBAL_UNICAST and not parsed.teredo
    return not any(parsed in network for network in NOT_PUBLIC)
