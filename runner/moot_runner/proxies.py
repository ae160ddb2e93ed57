"""The HTTP proxy that HTTPS_PROXY and NO_PROXY select for a contest's server."""

import base64
import ipaddress
import os
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from moot_schemas.errors import Refused


class Proxy(NamedTuple):
    """`headers` go with the CONNECT request only. All else passes through the tunnel, encrypted for the server."""

    host: str
    port: int
    headers: dict[str, str]


def find_proxy(host: str, port: int) -> Proxy | None:
    """Return the proxy for an https:// URL with `host` and `port`, or None for a direct connection."""
    proxy_url = _read_variable("https_proxy")
    if not proxy_url or is_loopback(host) or _is_excluded(host, port):
        return None
    return _parse_proxy(proxy_url)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _read_variable(name: str) -> str:
    """Prefer the lower-case variable to the upper-case one, as curl and urllib do."""
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _is_excluded(host: str, port: int) -> bool:
    """Return whether NO_PROXY has `*`, a domain of `host` with or without `port`, or a network that contains it."""
    for entry in _read_variable("no_proxy").lower().replace(",", " ").split():
        domain = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
        if entry == "*" or host == domain or host.endswith(f".{domain}"):
            return True
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False


def _parse_proxy(proxy_url: str) -> Proxy:
    # The message omits the value, which may contain a password.
    refusal = Refused(
        "HTTPS_PROXY must be like http://proxy.example.org:3128, with any user:password@ percent-encoded. "
        "To connect directly, add the server's host to NO_PROXY."
    )
    try:
        parts = urlsplit(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
        port = parts.port or 80
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError:
        raise refusal from None
    has_suffix = parts.path.strip("/") or parts.query or parts.fragment
    if parts.scheme != "http" or not host or " " in host or not host.isprintable() or has_suffix:
        raise refusal
    headers = {}
    if parts.username is not None:
        credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
    return Proxy(host, port, headers)
