"""Which addresses are on this machine. What is sent to them holds the user's documents, so it takes no proxy."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

_ADDRESS = re.compile(r"(\s*\w+://|)(?:[^/?#]*@)?([^@?#]*)(?:[?#][^@]*)?")


def is_loopback(url: str) -> bool:
    """Whether the address names this machine."""
    try:
        host = urlsplit(url).hostname or ""
        return f".{host}".endswith(".localhost") or (ip := ip_address(host)).is_loopback or ip.is_unspecified
    except ValueError:
        return False


def is_proxied(url: str) -> bool:
    """Whether requests to the address go through a proxy that the environment names."""
    parts = urlsplit(url)
    return not is_loopback(url) and bool({parts.scheme, "all"} & getproxies().keys()) and not proxy_bypass(parts.netloc)


def without_credentials(url: str) -> str:
    """Return an address without its user, password and query, or no server's if they cannot be told from the rest."""
    match = _ADDRESS.fullmatch(url)
    return match[1] + match[2] if match else "http://"
