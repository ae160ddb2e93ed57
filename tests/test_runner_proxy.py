"""`runner` reaches a contest through the proxy in HTTPS_PROXY. The proxy and the contest's server are on loopback."""

import base64
import os
import select
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import trustme

from hosting import Host
from in_process import invoke_command, invoke_json
from support import candidate, small_bench

HOST_NAME = "contest.test"


class ConnectProxy(socketserver.ThreadingTCPServer):
    """Tunnels every CONNECT request to `target_port` on loopback, and keeps all that clients send in `received`."""

    daemon_threads = True

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), TunnelHandler)
        self.target_port = target_port
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.received = bytearray()
        self.credentials = None
        self.error_statuses = []


class TunnelHandler(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        proxy = self.server
        proxy.received += head
        if proxy.error_statuses:
            self.wfile.write(b"HTTP/1.1 %d Error\r\n\r\n" % proxy.error_statuses.pop())
        elif proxy.credentials and b"Proxy-Authorization: Basic " + base64.b64encode(proxy.credentials) not in head:
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
        else:
            self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            with socket.create_connection(("127.0.0.1", proxy.target_port)) as upstream, suppress(ConnectionError):
                self.relay_bytes(upstream)

    def relay_bytes(self, upstream):
        peers = {self.connection: upstream, upstream: self.connection}
        while True:
            source = select.select(peers, [], [])[0][0]
            if not (data := source.recv(2**16)):
                return
            if source is self.connection:
                self.server.received += data
            peers[source].sendall(data)


@pytest.fixture(scope="module")
def contest(tmp_path_factory):
    directory = tmp_path_factory.mktemp("contest")
    bench = small_bench(directory)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    certificate = authority.issue_cert(HOST_NAME, "127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    with Host(bench.root, "--cert", directory / "server.pem") as host:
        token = invoke_json("harness invite", bench.root, "--entrant", "team")["token"]
        yield host.port, {"RUNNER_TOKEN": token, "SSL_CERT_FILE": str(directory / "ca.pem")}


@pytest.fixture
def proxy(contest, monkeypatch):
    """Set `runner` up to use the proxy. Every host name resolves to loopback, so that no DNS query is sent."""
    port, variables = contest
    getaddrinfo = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *arguments: getaddrinfo("127.0.0.1", *arguments))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ConnectProxy(port) as server:
        variables = variables | {"RUNNER_URL": f"https://{HOST_NAME}:{port}", "HTTPS_PROXY": f"http://{server.address}"}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_candidate_is_submitted_through_the_tunnel(proxy):
    assert invoke_json("runner submit_candidate", "--model-dir", candidate(Path("perfect")))["public_score"] == 1
    assert proxy.received.startswith(f"CONNECT {HOST_NAME}:{proxy.target_port} ".encode())


def test_the_proxy_never_sees_the_token(proxy):
    invoke_command("runner status")
    assert proxy.received
    assert os.environ["RUNNER_TOKEN"].encode() not in proxy.received


def test_the_certificate_is_checked_against_the_servers_name(proxy, monkeypatch):
    monkeypatch.setenv("RUNNER_URL", f"https://other.test:{proxy.target_port}")
    assert "not trusted" in invoke_command("runner status", expected_status=1).stderr
    assert proxy.received


def test_percent_encoded_credentials_are_sent_to_the_proxy(proxy, monkeypatch):
    proxy.credentials = b"ann:p@ss/word"
    monkeypatch.setenv("https_proxy", f"ann:p%40ss%2Fword@{proxy.address}")
    invoke_command("runner status")
    assert b"Proxy-Authorization" in proxy.received


def test_wrong_credentials_are_refused_at_once_and_not_printed(proxy, monkeypatch):
    proxy.credentials = b"ann:right"
    monkeypatch.setenv("HTTPS_PROXY", f"http://ann:secret@{proxy.address}")
    message = invoke_command("runner status", expected_status=1).stderr
    assert "407" in message
    assert "secret" not in message
    assert proxy.received.count(b"CONNECT") == 1


def test_a_transient_proxy_error_is_retried(proxy):
    proxy.error_statuses = [502, 503]
    invoke_command("runner status")
    assert proxy.received.count(b"CONNECT") == 3


@pytest.mark.parametrize(
    ("no_proxy", "is_direct"),
    [("*", True), ("a.test, contest.test", True), (".test", True), ("test.test,est,contest.test:1", False)],
)
def test_no_proxy_selects_a_direct_connection(proxy, monkeypatch, no_proxy, is_direct):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    invoke_command("runner status")
    assert (not proxy.received) == is_direct


def test_no_proxy_can_name_a_network(monkeypatch):
    from moot_runner.proxies import find_proxy

    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", "192.0.2.0/25")
    assert find_proxy("192.0.2.5", 443) is None
    assert find_proxy("192.0.2.200", 443) == ("proxy.test", 3128, {})


def test_a_server_on_loopback_is_reached_directly(proxy, monkeypatch):
    monkeypatch.setenv("RUNNER_URL", f"https://127.0.0.1:{proxy.target_port}")
    invoke_command("runner status")
    assert not proxy.received


@pytest.mark.parametrize("template", ["socks5://ann:secret@{}", "https://ann:secret@{}", "http://ann:secret/@{}"])
def test_an_unusable_proxy_url_is_refused_without_its_password(proxy, monkeypatch, template):
    monkeypatch.setenv("HTTPS_PROXY", template.format(proxy.address))
    message = invoke_command("runner status", expected_status=1).stderr
    assert "HTTPS_PROXY must be like" in message
    assert "secret" not in message
