"""Names with several addresses, and proxies."""

import base64
import contextlib

import pytest

import boxserve
from tests.clients.scripted import Scripted, web_server
from tests.deploy.dns import NameServer
from tests.support.server import wait_until


@contextlib.contextmanager
def name_server(hosts):
    """Yields the address of a DNS server that gives these hosts for any name."""
    with NameServer() as server:
        server.addresses = hosts
        yield f"127.0.0.1:{server.server_address[1]}"


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in ("http_proxy", "https_proxy", "grpc_proxy", "no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def proxied(monkeypatch):
    """The requests that reach a proxy named in the environment. It forwards none of them."""
    requests = []

    def refuse(request, _):
        requests.append(request)
        return 502, {}, b""

    with web_server(refuse) as url:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, url.replace("//", "//me:pw@"))
        yield requests


def test_grpc_spreads_calls_over_every_address_of_a_name():
    with Scripted("grpc") as one, name_server(["127.0.0.1", "127.0.0.2"]) as dns:
        port = int(one.address.rpartition(":")[2])
        with (
            Scripted("grpc", host="127.0.0.2", port=port) as two,
            boxserve.Client(f"dns://{dns}/boxserve.test:{port}") as client,
        ):
            wait_until(
                lambda: client.detect(b"a").model == "" and one.seen and two.seen, "both", 60
            )
            client.detect_many([b"b"] * 20, concurrency=1)
            assert (one.seen.count(b"b"), two.seen.count(b"b")) == (10, 10)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_goes_past_a_proxy(protocol, proxied, host):
    with Scripted(protocol) as fake, boxserve.Client(fake.address.replace("127.0.0.1", host)) as c:
        assert c.detect(b"a").request_id == "a"
    assert proxied == []


@pytest.mark.parametrize(
    ("address", "line"),
    [
        ("http://boxserve.test:1", "GET http://boxserve.test:1/v1/models "),
        ("https://boxserve.test:1", "CONNECT boxserve.test:1 "),
        ("boxserve.test:1", "CONNECT boxserve.test:1 "),
    ],
)
def test_other_hosts_go_through_it(proxied, address, line):
    with boxserve.Client(address, retries=0) as client, pytest.raises(boxserve.Error):
        client.models()
    assert proxied[0].requestline.startswith(line)
    assert base64.b64decode(proxied[0].headers["Proxy-Authorization"].split()[1]) == b"me:pw"
