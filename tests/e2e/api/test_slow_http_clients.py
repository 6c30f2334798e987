"""HTTP clients that are silent or slow hold up nobody else, on either port."""

import contextlib
import resource
import select
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.api.messages import MIB
from tests.e2e.api.sockets import Relay, host_and_port, reply_on
from tests.support import wire
from tests.support.certificates import write_certificates
from tests.support.server import Server, wait_until

SMALL_BUDGET = ("--max-request-bytes", "4MiB", "--max-upload-bytes", "8MiB")
PATIENT = {"BOXSERVE_CLIENT_TIMEOUT": "1h"}
TLS_RECORD_START = b"\x16\x03\x01\x02\x00\x01"


@pytest.fixture
def connect():
    """Opens a socket for the length of the test, and sends it some bytes."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with contextlib.ExitStack() as sockets:

        def opened(url, start=b""):
            connection = socket.create_connection(host_and_port(url), timeout=60)
            sockets.enter_context(connection).sendall(start)
            return connection

        yield opened


@pytest.fixture(scope="module")
def impatient(tiny):
    with Server(tiny, *SMALL_BUDGET, env={"BOXSERVE_CLIENT_TIMEOUT": "2s"}) as server:
        yield server


def upload_head(size: int) -> bytes:
    return b"POST /v1/detect HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % size


def reserved(server) -> float:
    return server.metric("boxserve_upload_bytes", protocol="http")


def detect_grey(url, body):
    return wire.http_detect(url, body, width=1024, height=4096, format="gray")


@pytest.mark.parametrize(
    "start",
    [b"", b"GET /healthz HTTP/1.1\r\nHost: loc", b"GET /healthz HTTP/1.1\r\n\r\n", upload_head(9)],
    ids=["silent", "slow headers", "kept alive", "slow body"],
)
def test_more_slow_connections_than_a_port_takes_do_not_cut_it_off(tiny, png, connect, start):
    with Server(tiny, "--max-requests-in-flight", 1, env=PATIENT) as server:
        slow = [connect(server.metrics_url, start) for _ in range(300)]
        assert (server.probe("healthz"), server.probe("readyz")) == (200, 200)
        slow += [connect(server.http, start) for _ in range(1100)]
        assert wire.http_detect(server.http, png).json["detections"]
        for connection in slow:
            connection.close()


def test_nor_do_slow_tls_handshakes(tiny, png, connect, tmp_path):
    keys = write_certificates(tmp_path)
    flags = ("--tls-cert", keys / "server.pem", "--tls-key", keys / "server.key")
    with Server(tiny, *flags, "--max-requests-in-flight", 1, env=PATIENT) as server:
        for _ in range(1100):
            connect(server.http, TLS_RECORD_START)
        trust = ssl.create_default_context(cafile=keys / "ca.pem")
        assert wire.http_detect(server.http, png, tls=trust).json["detections"]


@pytest.mark.parametrize("start", [b"GET /healthz HTTP/1.1\r\nX: ", upload_head(MIB)])
def test_a_byte_now_and_then_does_not_keep_a_request_alive(impatient, connect, start):
    connection = connect(impatient.http, start)

    def answered():
        connection.sendall(b"x")
        return select.select([connection], [], [], 0.2)[0]

    wait_until(answered, "the server to give up", timeout=60)
    status, body = reply_on(connection)
    assert (status, body["code"]) == (408, 4)


def test_a_client_that_takes_no_replies_is_hung_up_on(impatient, connect):
    connection = connect(impatient.http)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(25)
    with pytest.raises(ConnectionError):
        while True:
            connection.sendall(b"GET / HTTP/1.1\r\n\r\n" * 1000)


def test_an_upload_that_is_slow_but_steady_may_outlast_the_timeout(impatient):
    with Relay(impatient.http, rate=MIB) as relay:
        assert detect_grey(f"http://{relay.address}", bytes(4 * MIB)).status == 200


def test_large_uploads_that_stall_make_way(tiny, png, connect):
    with Server(tiny, *SMALL_BUDGET, env=PATIENT) as server:
        stalled = [connect(server.http, upload_head(4 * MIB) + bytes(4 * MIB - 1)) for _ in "12"]
        assert wire.http_detect(server.http, png).status == 200
        wait_until(lambda: reserved(server) == 8 * MIB, "the budget to fill", timeout=60)
        assert wire.http_detect(server.http, png).status == 200

        assert detect_grey(server.http, bytes(4 * MIB)).status == 200
        (dropped,), _, _ = select.select(stalled, [], [], 60)
        status, body = reply_on(dropped)
        assert (status, body["code"]) == (429, 8) and body["retryAfterMs"] > 0
        for connection in stalled:
            connection.close()
        wait_until(lambda: reserved(server) == 0, "the budget to return")


@pytest.mark.parametrize("chunked", [False, True])
def test_a_burst_of_large_uploads_takes_turns_and_none_is_refused(tiny, chunked):
    with Server(tiny, *SMALL_BUDGET, env=PATIENT) as server, ThreadPoolExecutor(12) as pool:
        bodies = [iter([bytes(MIB)] * 4) if chunked else bytes(4 * MIB) for _ in range(12)]
        replies = pool.map(lambda body: detect_grey(server.http, body), bodies)
        assert [reply.status for reply in replies] == [200] * 12
        assert reserved(server) == 0
