"""The two ways to a run: its door on this machine, or a contest's server, which is tried again when it fails."""

import http.client
import json
import os
import random
import re
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from moot_runner.proxies import Proxy, find_proxy, is_loopback
from moot_schemas.api import PREFIX
from moot_schemas.errors import HarnessFault, MootError, Refused
from moot_schemas.places import (
    CLOSED_NOTE,
    DOOR_VARIABLE,
    JOB_VARIABLE,
    find_bench,
    find_pointer,
    socket_address,
    typed,
)
from moot_schemas.text import one_line

Body = bytes | Iterator[bytes] | None
PATIENCE = 60  # seconds for an answer, and for which a request is tried again
_PASSING = (408, 429, 502, 503, 504)


class Dropped(HarnessFault):
    """The request may or may not have arrived. Sending it again under its key is safe."""


def _exchange(
    connection: http.client.HTTPConnection, method: str, path: str, body: Body, headers: dict[str, str]
) -> bytes:
    with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):  # an early refusal is still there to read
        connection.request(method, path, body, headers)
    response = connection.getresponse()
    content = response.read()
    if response.status == 200:
        return content
    try:
        said = str(json.loads(content)["error"])
    except (ValueError, LookupError, TypeError):
        said = f"The answer was HTTP {response.status}, and not Moot's own. Check RUNNER_URL, and any proxy."
    raise (Dropped if response.status in _PASSING else HarnessFault if response.status >= 500 else Refused)(said)


class Door:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def send(self, method: str, path: str, body: Body, headers: dict[str, str]) -> bytes:
        try:
            with closing(http.client.HTTPConnection("moot")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                with socket_address(self._folder) as address:
                    connection.sock.connect(address)
                return _exchange(connection, method, PREFIX + path, body, headers)
        except (OSError, http.client.HTTPException):
            raise self._unreachable() from None

    def waits(self) -> Callable[[Dropped], None]:
        """A door that has failed does not come back."""

        def give_up(dropped: Dropped) -> None:
            raise dropped

        return give_up

    def _unreachable(self) -> MootError:
        note = self._folder / CLOSED_NOTE
        if note.exists() or not self._folder.exists():
            ending = f": {note.read_text()}" if note.exists() else ""
            return Refused(f"No run is open{ending}. Open one with: {_harness('open')}")
        return HarnessFault(f"The harness has stopped. What it acknowledged is safe. Run: {_harness('resume')}")


class Server:
    def __init__(self, url: str, token: str) -> None:
        try:
            self._url = urlsplit(url := url.strip())
            self._place = (self._url.hostname or "", self._url.port)
        except ValueError:
            self._place = ("", None)
        if not (self._place[0] and self._url.scheme in ("http", "https") and url.isascii() and " " not in url):
            raise Refused(f"RUNNER_URL is {one_line(url, 80)!r}. It should be like https://contest.example.org.")
        if self._url.scheme == "http" and not is_loopback(self._place[0]):
            raise Refused("RUNNER_URL must start with https://, or the token would cross the network in the clear.")
        if not ((token := token.strip()).isascii() and token.isprintable() and token):
            raise Refused("RUNNER_TOKEN must be just the token that the operator gave you, with no quotes in it.")
        self._headers = {"Authorization": f"Bearer {token}"}
        self._proxy = None
        if self._url.scheme == "https":
            self._proxy = find_proxy(self._place[0], self._place[1] or http.client.HTTPS_PORT)

    def send(self, method: str, path: str, body: Body, headers: dict[str, str]) -> bytes:
        """A body that is a stream can be sent only once, so then `Dropped` is the caller's to handle."""
        waits = self.waits()
        while True:
            try:
                return self._try(method, self._url.path.rstrip("/") + PREFIX + path, body, headers | self._headers)
            except Dropped as dropped:
                if isinstance(body, Iterator):
                    raise
                waits(dropped)

    def waits(self) -> Callable[[Dropped], None]:
        """Pauses before each new try, briefly, since a deadline may be near. In the end it gives up."""
        failures: list[float] = []

        def wait(dropped: Dropped) -> None:
            failures.append(time.monotonic())
            if failures[-1] - failures[0] > PATIENCE:
                raise HarnessFault(f"{dropped} Once it answers, `runner status` shows what it has.")
            if len(failures) == 4:
                print(f"{one_line(str(dropped))} Trying again for up to {PATIENCE} seconds.", file=sys.stderr)
            time.sleep(min(0.05 * 2 ** min(len(failures), 9), 1) * random.uniform(0.5, 1))

        return wait

    def _try(self, method: str, path: str, body: Body, headers: dict[str, str]) -> bytes:
        try:
            with closing(self._connect()) as connection:
                return _exchange(connection, method, path, body, headers)
        except ssl.SSLCertVerificationError as error:
            raise Refused(
                f"The certificate is not trusted ({error.verify_message}). SSL_CERT_FILE can name its authority."
            ) from None
        except (OSError, http.client.HTTPException) as error:
            cause = f"{self._place[0]} does not answer ({getattr(error, 'strerror', None) or type(error).__name__})."
            cause += " Should the address start with https://?" * (
                isinstance(error, http.client.RemoteDisconnected) and self._url.scheme == "http"
            )
            lasting = type(error) is ssl.SSLError or getattr(error, "errno", None) == socket.EAI_NONAME
            raise Refused(f"{cause} Check RUNNER_URL.") if lasting else Dropped(cause) from None

    def _connect(self) -> http.client.HTTPConnection:
        if self._proxy:
            return _open_tunnel(self._proxy, self._place[0], self._place[1] or http.client.HTTPS_PORT)
        kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        connection = kind(*self._place, timeout=PATIENCE)
        connection.connect()
        return connection


def _open_tunnel(proxy: Proxy, host: str, port: int) -> http.client.HTTPSConnection:
    """Return a TLS connection to `host` through a CONNECT tunnel of `proxy`. The certificate must be that of `host`."""
    connection = http.client.HTTPSConnection(proxy.host, proxy.port, timeout=PATIENCE)
    connection.set_tunnel(host, port, proxy.headers)
    try:
        connection.connect()
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        if isinstance(error, ssl.SSLError):
            raise
        raise _explain_tunnel_error(error, host) from None
    return connection


def _explain_tunnel_error(error: Exception, host: str) -> MootError:
    cause = f"The proxy in HTTPS_PROXY opened no tunnel to {host} ({one_line(str(error), 100)})."
    status_match = re.match(r"Tunnel connection failed: (\d+)", str(error))  # http.client has no attribute for it
    status = int(status_match[1]) if status_match else None
    if status == http.client.PROXY_AUTHENTICATION_REQUIRED:
        return Refused(f"{cause} Give its credentials, as in http://user:password@proxy.example.org:3128.")
    is_refusal = status is not None and status < 500 and status not in _PASSING
    if is_refusal or getattr(error, "errno", None) == socket.EAI_NONAME:
        return Refused(f"{cause} Check HTTPS_PROXY, or add {host} to NO_PROXY.")
    return Dropped(cause)


def find_way() -> Door | Server:
    if os.environ.get("RUNNER_URL") or os.environ.get("RUNNER_TOKEN"):
        for name in (name for name in ("RUNNER_URL", "RUNNER_TOKEN") if not os.environ.get(name)):
            raise Refused(f"{name} is not set. A contest takes both RUNNER_URL and RUNNER_TOKEN, from its operator.")
        return Server(os.environ["RUNNER_URL"], os.environ["RUNNER_TOKEN"])
    if DOOR_VARIABLE in os.environ:
        return Door(Path(os.environ[DOOR_VARIABLE]))
    if (pointer := find_pointer()) and pointer.door:
        return Door(pointer.door)
    if JOB_VARIABLE in os.environ:
        raise Refused("A compute job cannot reach its run. Use `runner` outside the job, once that has ended.")
    raise Refused(
        f"No run is open here. For a contest, set RUNNER_URL and RUNNER_TOKEN. Or open one with: {_harness('open')}"
    )


def _harness(command: str) -> str:
    bench = find_bench()
    return f"harness {command} {typed(bench) if bench else 'BENCH'}"
