"""A server that stops answering, with its connections still open, costs few calls or none."""

import asyncio
import contextlib
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import boxserve
from boxserve import _grpc, _http, _keepalive
from tests.clients.flavors import Awaited
from tests.clients.scripted import Scripted
from tests.clients.test_network import name_server
from tests.support.models import picture, tiny_yolo
from tests.support.server import Server, wait_until

IMAGE = picture(0, 64, 64)


@pytest.fixture(scope="module")
def victim(server, tmp_path_factory):
    """A second server, at another loopback address on the first one's gRPC port."""
    models = tiny_yolo(tmp_path_factory.mktemp("victim") / "victim.torchscript").parent
    with Server(models, "--grpc", server.grpc.replace("127.0.0.1", "127.0.0.2")) as running:
        yield running


@contextlib.contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def wait_for_its_turn(client):
    wait_until(lambda: client.detect(IMAGE).model == "victim", "a call to reach the second server")


def test_a_frozen_address_loses_its_turn_until_it_answers(server, victim, connect, protocol):
    client = connect([getattr(each, protocol) for each in (server, victim)])
    wait_for_its_turn(client)

    with frozen(victim):
        # One of these two is the frozen server's.
        first = client.detect_many([IMAGE] * 2, concurrency=1, return_errors=True, timeout=2)
        assert "DEADLINE_EXCEEDED" in [getattr(each, "code", "OK") for each in first]
        # On a busy machine the other may have timed out too. This call has it pinged.
        client.detect_many([IMAGE], return_errors=True, timeout=5)
        # Too short for keepalive to rescue a call that goes there.
        later = client.detect_many([IMAGE] * 12, concurrency=1, timeout=15)
        assert {found.model for found in later} == {"bbox/things"}

    wait_for_its_turn(client)


def test_a_callers_own_timeout_counts_too(server, victim, protocol):
    async def calls():
        async with boxserve.AsyncClient([getattr(s, protocol) for s in (server, victim)]) as client:
            for patience in (2, 2, 5):
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(client.detect(IMAGE), patience)
            return await client.detect_many([IMAGE] * 6, concurrency=1, timeout=15)

    with frozen(victim):
        assert {found.model for found in asyncio.run(calls())} == {"bbox/things"}


def test_keepalive_moves_waiting_calls_to_another_server(server, victim):
    """Every kind of client waits at once, at the real intervals, so that CI waits only once."""
    large = picture(0, 64, 64).repeat(32, 0).repeat(32, 1)  # More than a socket's buffers hold.

    def outcomes(client, method, image):
        results = getattr(client, method)([image] * 4, concurrency=2)
        return {getattr(each, "model", None) or each.code for each in results}

    with name_server(["127.0.0.1", "127.0.0.2"]) as dns, contextlib.ExitStack() as stack:
        name = f"dns://{dns}/boxserve.test:{server.grpc.rpartition(':')[2]}"
        cases = [
            (stack.enter_context(kind(address, timeout=100)), method, image)
            for address in ([server.grpc, victim.grpc], [server.http, victim.http], name)
            for kind, method, image in [
                (boxserve.Client, "detect_many", large),
                (boxserve.Client, "stream", IMAGE),
                (Awaited, "detect_many", IMAGE),
                (Awaited, "stream", IMAGE),
            ]
        ]
        for client, _, _ in cases:
            wait_for_its_turn(client)
            # A name's next stream then goes to the frozen server.
            wait_until(lambda c=client: c.detect(IMAGE).model != "victim", "the first server")

        with frozen(victim), ThreadPoolExecutor(len(cases)) as pool:
            assert list(pool.map(lambda case: outcomes(*case), cases)) == [{"bbox/things"}] * 12
            for client, _, _ in cases:
                assert len(client.detect_many([IMAGE] * 4, timeout=15)) == 4


def test_a_ping_whose_connection_is_dropped_is_no_sign_of_life():
    with socket.create_server(("127.0.0.1", 0)) as listening, ThreadPoolExecutor(1) as pool:
        transport = _grpc.GrpcTransport(f"127.0.0.1:{listening.getsockname()[1]}", None, None)
        with contextlib.closing(transport):
            silent = pool.submit(transport.is_silent)
            listening.accept()[0].close()
            assert silent.result()


def test_pings_are_rarer_than_the_oldest_server_allows():
    # Release 0.1.0 hangs up on pings that come less than 5 s apart, as a delayed one could.
    assert _grpc._CHANNEL_OPTIONS["grpc.keepalive_time_ms"] >= 2 * 5000


def test_a_slow_call_outlives_pings_that_are_answered_or_refused(monkeypatch):
    monkeypatch.setattr(_keepalive, "PING_INTERVAL", 0.01)
    finish = threading.Event()

    with ThreadPoolExecutor(1) as pool:
        # A ping has no body.
        with Scripted("http", lambda image: not image or finish.wait(60)) as fake:
            call = pool.submit(boxserve.Client(fake.address, retries=0).detect, b"slow")
            wait_until(lambda: fake.seen.count(b"") >= 3, "three pings")
        # Like a server that is stopping, it now takes no connection but finishes what it has.
        time.sleep(0.2)
        finish.set()
        assert call.result().request_id == "slow"


def test_a_lone_frozen_server_is_unavailable_even_to_a_call_with_no_deadline(victim, monkeypatch):
    monkeypatch.setattr(_keepalive, "PING_INTERVAL", 0.1)
    monkeypatch.setattr(_http, "PING_TIMEOUT", 0.1)
    with frozen(victim), pytest.raises(boxserve.Error) as raised:
        boxserve.Client(victim.http, retries=0, timeout=float("inf")).detect(IMAGE)
    assert raised.value.code == "UNAVAILABLE"
