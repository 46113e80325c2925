import base64
import os
import shutil
import socket
import ssl
import threading
from contextlib import suppress

import pytest
import trustme

from skill_evals.model.evidence import BlockedConnection
from skill_evals.processes.trace_events import ConnectEvent, ExecEvent, ExitEvent
from skill_evals.workspace.fakes.http import HttpResponse

FAKE_HOST = "api.example.test"


def send_greeting(connection):
    connection.sendall(b"hello")


def echo_bytes(connection):
    while chunk := connection.recv(65536):
        connection.sendall(chunk)


def read_greeting(trial, host, port):
    """Return what `host` sends first, or the name of the exception."""
    return trial.run_python(f"""
try:
    print(socket.create_connection(({host!r}, {port})).recv(100).decode())
except OSError as error:
    print(type(error).__name__)
""")


def build_run(run_id, parent_run_id, command, call_id=0):
    argv = tuple(command.split())
    return ExecEvent(run_id, parent_run_id, call_id, run_id, argv, f"/usr/bin/{argv[0]}", "/", (), "/dev/null")


def resolve_name(trial, name):
    return trial.run_python(f"print(socket.gethostbyname({name!r}))")


class MockProxy:
    """Records each CONNECT request, and responds with `status` and a greeting. It connects to nothing."""

    def __init__(self, start_server):
        self.requests = []
        self.status = 200
        self.port = start_server(self._handle_connection)

    def _handle_connection(self, connection):
        with connection.makefile("r") as lines:
            self.requests.append([line.strip() for line in iter(lines.readline, "\n")])
        connection.sendall(b"HTTP/1.1 %d Status\r\n\r\nproxied" % self.status)


@pytest.fixture
def proxy(start_trial, start_server, monkeypatch):
    mock_proxy = MockProxy(start_server)
    monkeypatch.setenv("ALL_PROXY", f"127.0.0.1:{mock_proxy.port}")
    return mock_proxy


@pytest.fixture
def loopback_resolver(monkeypatch):
    """Resolve every name to the host's loopback address, and return the names that were resolved."""
    names = []

    def get_address_info(host, port, *args, **kwargs):
        names.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", get_address_info)
    return names


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_gateway_relays_only_allowed_loopback_port(start_trial, start_server, host):
    allowed_port, other_port = start_server(send_greeting), start_server(send_greeting)
    trial = start_trial([f"{host}:{allowed_port}"])
    assert read_greeting(trial, "127.0.0.1", allowed_port) == "hello"
    assert read_greeting(trial, "localhost", allowed_port) == "hello"
    assert read_greeting(trial, "127.0.0.1", other_port) == "ConnectionRefusedError"


def test_gateway_resolves_only_allowed_names_on_host(start_trial, start_server, loopback_resolver):
    port = start_server(send_greeting)
    trial = start_trial([f"*.Example.test:{port}"])
    assert read_greeting(trial, "DB.example.test.", port) == "hello"
    assert read_greeting(trial, "db.example.test", 443) == "ConnectionRefusedError"
    assert read_greeting(trial, "example.test", port) == "ConnectionRefusedError"
    assert loopback_resolver == ["db.example.test"]
    assert trial.gateway.list_refused_hosts() == ["example.test"]


def test_gateway_leaves_ports_free_for_trial(start_trial, proxy):
    trial = start_trial(["db.example.test:5432"], fake_hosts=[FAKE_HOST])
    bind_port = "socket.create_server(({!r}, {})); print('bound')".format
    assert trial.run_python(bind_port("0.0.0.0", 5432)) == "bound"
    assert read_greeting(trial, "db.example.test", 5432) == "proxied"
    assert trial.run_python(bind_port("127.0.0.1", 5432)) == "bound"
    assert trial.run_python(bind_port("0.0.0.0", 8080)) == "bound"


def test_gateway_serves_many_names(start_trial, proxy):
    trial = start_trial(["*.example.test"])
    source = "print({socket.create_connection((f'h{n}.example.test', 443)).recv(9) for n in range(20)})"
    assert trial.run_python(source) == "{b'proxied'}"


@pytest.mark.parametrize(("host", "pattern"), [("192.0.2.7", "192.0.2.7:81"), ("2001:db8::7", "[2001:db8::7]:81")])
def test_gateway_relays_ip_literal(start_trial, proxy, host, pattern):
    trial = start_trial([pattern])
    assert read_greeting(trial, host, 81) == "proxied"
    assert read_greeting(trial, host, 82) == "ConnectionRefusedError"
    assert [request[0] for request in proxy.requests] == [f"CONNECT {pattern} HTTP/1.1"]


def test_gateway_sends_credentials_to_proxy(start_trial, proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://ann:p%40ss@127.0.0.1:{proxy.port}")
    assert read_greeting(start_trial(["example.test"]), "example.test", 443) == "proxied"
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'ann:p@ss').decode()}" in proxy.requests[0]


@pytest.mark.parametrize(
    ("no_proxy", "expected"),
    [("*", "hello"), ("a.test, .example.test", "hello"), ("example.test", "hello"), ("ample.test", "proxied")],
)
def test_gateway_applies_no_proxy(start_trial, start_server, proxy, loopback_resolver, monkeypatch, no_proxy, expected):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    port = start_server(send_greeting)
    assert read_greeting(start_trial([f"db.example.test:{port}"]), "db.example.test", port) == expected


def test_gateway_reports_proxy_refusal(start_trial, proxy):
    proxy.status = 407
    trial = start_trial(["example.test"])
    assert read_greeting(trial, "example.test", 443) == "ConnectionResetError"
    assert trial.gateway.list_connection_errors() == [
        "cannot connect to example.test:443: the proxy responded to CONNECT with status 407"
    ]


@pytest.mark.parametrize("url", ["socks5://ann:secret@127.0.0.1:1", "http://ann:secret/x@127.0.0.1:1"])
def test_gateway_reports_unusable_proxy_without_password(start_trial, monkeypatch, url):
    monkeypatch.setenv("HTTPS_PROXY", url)
    trial = start_trial(["example.test"])
    assert read_greeting(trial, "example.test", 443) == "ConnectionResetError"
    (message,) = trial.gateway.list_connection_errors()
    assert "proxy's URL" in message
    assert "secret" not in message


def test_gateway_relays_tls_unchanged(start_trial, start_server, loopback_resolver, tmp_path, monkeypatch):
    user_authority = trustme.CA()
    user_authority.cert_pem.write_to_path(tmp_path / "user.pem")
    user_authority.private_key_pem.write_to_path(tmp_path / "user.pem", append=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "user.pem"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    user_authority.issue_cert("real.test").configure_cert(context)

    def respond_over_tls(connection):
        with context.wrap_socket(connection, server_side=True) as tls_connection:
            tls_connection.recv(65536)
            tls_connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nreal ")

    port = start_server(respond_over_tls)
    trial = start_trial([f"real.test:{port}"], fake_hosts=[FAKE_HOST])
    assert trial.run_shell(f"curl -sS https://real.test:{port} https://{FAKE_HOST}") == f"real {FAKE_HOST} GET /"
    assert trial.run_shell('grep -c PRIVATE "$SSL_CERT_FILE"') == "0"


def test_gateway_streams_and_forwards_half_close(start_trial, start_server):
    def echo_then_send_large_trailer(connection):
        echo_bytes(connection)
        connection.sendall(bytes(20_000_000))

    port = start_server(echo_then_send_large_trailer)
    output = start_trial([f"127.0.0.1:{port}"]).run_python(f"""
connection = socket.create_connection(("127.0.0.1", {port}))
connection.sendall(b"ping")
print(connection.recv(4))
connection.shutdown(socket.SHUT_WR)
print(len(connection.makefile("rb").read()))
""")
    assert output.split() == ["b'ping'", "20000000"]


def test_gateway_queues_connections_above_limit(start_trial, start_server):
    port = start_server(echo_bytes)
    output = start_trial([f"127.0.0.1:{port}"]).run_python(f"""
connections = [socket.create_connection(("127.0.0.1", {port})) for _ in range(300)]
for index, connection in enumerate(connections):
    with connection:
        connection.sendall(b"%d" % index)
        print(int(connection.recv(9)))
""")
    assert output.split() == [str(index) for index in range(300)]


def test_gateway_relays_model_host_only_during_turn(start_trial, start_server):
    is_closed = threading.Event()

    def wait_for_close(connection):
        send_greeting(connection)
        with suppress(ConnectionResetError):
            connection.recv(1)
        is_closed.set()

    port = start_server(wait_for_close)
    trial = start_trial(model_hosts=[f"127.0.0.1:{port}"])
    assert read_greeting(trial, "127.0.0.1", port) == ""
    with trial.gateway.allow_model_hosts():
        script = f"exec 3<>/dev/tcp/127.0.0.1/{port}; head -c 5 <&3; cat <&3 >/dev/null 2>&1 &"
        assert trial.run_shell(f"bash -c '{script}'") == "hello"
        assert not is_closed.is_set()
    assert is_closed.wait(30)
    assert read_greeting(trial, "127.0.0.1", port) == ""
    assert trial.gateway.list_refused_hosts() == [f"127.0.0.1:{port}"]


def test_gateway_releases_descriptors_and_threads(start_trial, exit_stack):
    descriptors, threads = set(os.listdir("/proc/self/fd")), set(threading.enumerate())
    trial = start_trial(fake_hosts=[FAKE_HOST])
    script = f"exec 3<>/dev/tcp/{FAKE_HOST}/80; cat <&3 >/dev/null 2>&1 &"
    assert trial.run_shell(f"bash -c '{script}'; curl -sS https://{FAKE_HOST}") == f"{FAKE_HOST} GET /"
    exit_stack.close()
    assert set(os.listdir("/proc/self/fd")) <= descriptors
    assert set(threading.enumerate()) <= threads


def test_gateway_ignores_malformed_dns_query(start_trial):
    trial = start_trial()
    trial.run_python("socket.socket(type=socket.SOCK_DGRAM).sendto(b'malformed', ('127.77.0.1', 53))")
    assert resolve_name(trial, "example.test") == "127.77.0.2"


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("env -i $(command -v curl) -sS -d a=1 URL/x?y", f"{FAKE_HOST} POST /x?y a=1"),
        ("echo data | curl -sS --expect100-timeout 60 -m 30 -T - URL/x", f"{FAKE_HOST} PUT /x data"),
        ("curl -sS -I -o /dev/null -w '%{http_code} %header{x-fake}' URL", "200 yes"),
        ("curl -sS -w '%{http_code}:%{num_connects} ' URL/empty URL/empty", "204:1 204:0"),
        ("curl -sS --http1.0 URL", f"{FAKE_HOST} GET /"),
        ("curl -sS -X 'NOT VALID' -w '%{http_code}' URL", "400"),
        ("node -e 'fetch(`URL`).then(r => r.text()).then(console.log)'", f"{FAKE_HOST} GET /"),
        ("python3 -c 'import urllib.request as r; print(r.urlopen(\"URL\").status)'", "200"),
    ],
)
def test_fake_host_responds_to_client(start_trial, scheme, command, expected):
    if command.startswith("node") and shutil.which("node") is None:
        pytest.skip("Node.js is not installed")
    trial = start_trial(fake_hosts=[FAKE_HOST])
    assert trial.run_shell(command.replace("URL", f"{scheme}://{FAKE_HOST}")) == expected


@pytest.mark.parametrize("host", ["my_api.example.test", "intranet", "API.Example.test."])
def test_fake_host_has_certificate_for_unusual_name(start_trial, host):
    assert start_trial(fake_hosts=[host]).run_shell(f"curl -sS https://{host}") == f"{host} GET /"


@pytest.mark.parametrize(
    ("framing", "final_statement"),
    [
        (b"Content-Length: 50\r\n\r\na", "client.shutdown(socket.SHUT_WR); client.recv(100)"),
        (b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\ninvalid\r\n", "client.recv(100)"),
        (b"Content-Length: 50\r\n\r\na", "subprocess.Popen(['cat'], stdin=client, stdout=subprocess.DEVNULL)"),
    ],
    ids=["closed", "malformed", "open"],
)
def test_fake_host_submits_request_when_body_is_incomplete(start_trial, framing, final_statement):
    requests = []

    def record_request(host, method, target, body):
        requests.append((method, target, body))
        return HttpResponse(200, {}, b"")

    trial = start_trial(fake_hosts=[FAKE_HOST], respond=record_request)
    with trial.gateway.allow_model_hosts():
        output = trial.run_python(f"""
import subprocess
client = socket.create_connection(({FAKE_HOST!r}, 80), timeout=None)
client.sendall(b"DELETE /a HTTP/1.1\\r\\nHost: a\\r\\nExpect: 100-continue\\r\\n" + {framing!r})
client.recv(len(b"HTTP/1.1 100 Continue\\r\\n\\r\\n"))
{final_statement}
""")
    assert (output, requests) == ("", [("DELETE", "/a", b"a")])


def test_fake_host_takes_precedence_over_allowed_host(start_trial, proxy):
    trial = start_trial(["*.test", "*.test:8443"], fake_hosts=[FAKE_HOST])
    output = trial.run_shell(f"curl -sS https://{FAKE_HOST}/a https://{FAKE_HOST}:8443/b")
    assert (output, proxy.requests) == (f"{FAKE_HOST} GET /a {FAKE_HOST} GET /b", [])


def test_find_blocked_connections_reports_only_blocked_destinations(start_trial):
    trial = start_trial(["allowed.test"])
    blocked_address, allowed_address = resolve_name(trial, "blocked.test"), resolve_name(trial, "allowed.test")
    destinations = [
        (blocked_address, 443),
        (f"::ffff:{blocked_address}", 443),
        ("192.0.2.53", 53),
        (allowed_address, 443),
        (allowed_address, 22),
        ("192.0.2.7", 80),
        ("127.77.0.1", 53),
        ("127.0.0.1", 8080),
        ("::1", 8080),
    ]
    events = [build_run(1, None, "curl x"), *(ConnectEvent(1, *item) for item in destinations), ExitEvent(1, 7)]
    assert trial.gateway.find_blocked_connections(events, 0, None, 2) == [
        BlockedConnection("blocked.test", 443, "curl x", True, 2),
        BlockedConnection("allowed.test", 22, "curl x", True, 2),
        BlockedConnection("192.0.2.7", 80, "curl x", True, 2),
    ]
    assert trial.gateway.find_blocked_connections(events, 0, {5}, 2) == []


@pytest.mark.parametrize(
    ("parent_command", "parent_exit_code", "exit_code", "expected"),
    [
        ("pip install", 1, 0, ("pip install", True)),
        ("pip install", 1, 1, ("pip install", True)),
        ("pip install", 0, 0, ("fetch", False)),
        ("bash script", 1, 0, ("fetch", False)),
        ("bash script", 0, 1, ("fetch", True)),
    ],
)
def test_find_blocked_connections_follows_failure_up_to_shell(
    start_trial, parent_command, parent_exit_code, exit_code, expected
):
    events = [
        build_run(1, None, parent_command),
        build_run(2, 1, "fetch"),
        ConnectEvent(2, "192.0.2.7", 443),
        ExitEvent(2, exit_code),
        ExitEvent(1, parent_exit_code),
    ]
    (connection,) = start_trial().gateway.find_blocked_connections(events, 0, None, 1)
    assert (connection.command, connection.has_command_failed) == expected


def test_find_blocked_connections_reports_new_names_when_untraced(start_trial):
    trial = start_trial()
    for call_id, name in enumerate(["first.test", "second.test", "first.test"]):
        resolve_name(trial, name)
        assert trial.gateway.find_blocked_connections([], call_id, None, 1) == [BlockedConnection(name, 0, "", True)]
