"""Certificates and the token are replaced under a running server."""

import datetime
import itertools
import json
import queue
import shutil
import ssl
import subprocess
import time

import grpc
import pytest
from grpc import StatusCode

from boxserve.v1 import detection_pb2 as api
from tests.e2e.api.messages import MIB, grey
from tests.support import wire
from tests.support.certificates import write_certificates
from tests.support.server import Server, wait_until

FILES = {
    "--tls-cert": "server.pem",
    "--tls-key": "server.key",
    "--tls-client-ca": "ca.pem",
    "--token-file": "token",
}
SERVED = (StatusCode.OK, 200)
NO_HANDSHAKE = (StatusCode.UNAVAILABLE, None)


class Secret:
    """A folder that is laid out, and replaced, as Kubernetes does it with a Secret."""

    def __init__(self, folder, source):
        self.folder, self._versions = folder, itertools.count()
        folder.mkdir()
        self.swap(source)
        for name in FILES.values():
            (folder / name).symlink_to(f"..data/{name}")

    def swap(self, source):
        version = shutil.copytree(source, self.folder / f"..{next(self._versions)}")
        (self.folder / "..next").symlink_to(version.name)
        (self.folder / "..next").replace(self.folder / "..data")

    def write(self, name, content: bytes):
        (self.folder / name).write_bytes(content)


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    """Two sets of files with nothing in common. The newer has the older times."""
    new, old = (write_certificates(tmp_path_factory.mktemp(name)) for name in ("new", "old"))
    for folder in (old, new):
        (folder / "token").write_text(f"{folder.name}\n")
    return old, new


@pytest.fixture
def secret(tmp_path, issued):
    return Secret(tmp_path / "secret", issued[0])


@pytest.fixture
def rotating(tiny, secret):
    flags = [part for flag, name in FILES.items() for part in (flag, secret.folder / name)]
    with Server(tiny, *flags, "--log-format", "json") as server:
        yield server


def grpc_stub(server, trust, identity):
    files = (trust / "ca.pem", identity / "client.key", identity / "client.pem")
    return wire.stub(server.grpc, grpc.ssl_channel_credentials(*(f.read_bytes() for f in files)))


def answers(server, trust, identity, token):
    """gRPC's code and HTTP's status, on new connections."""
    bearer = {"authorization": f"Bearer {token.name}"}
    call = grpc_stub(server, trust, identity).ListModels.future(
        api.ListModelsRequest(), metadata=list(bearer.items())
    )
    context = ssl.create_default_context(cafile=trust / "ca.pem")
    context.load_cert_chain(identity / "client.pem", identity / "client.key")
    try:
        status = wire.http_call(server.http, "GET", "/v1/models", None, bearer, context).status
    except (ssl.SSLError, ConnectionError):
        status = None
    return call.code(), status


def warnings(server, credential):
    events = map(json.loads, server.log().split("\n")[:-1])
    return [e for e in events if (e["level"], e.get("credential")) == ("warning", credential)]


def test_all_four_rotate_on_both_ports_and_an_open_stream_goes_on(rotating, secret, issued):
    old, new = issued
    outbox = queue.Queue()
    stream = grpc_stub(rotating, old, old).DetectStream(
        wire.frames(iter(outbox.get, None)), metadata=[("authorization", f"Bearer {old.name}")]
    )
    outbox.put(grey(3 * MIB))
    assert next(stream).response.image_width == 1024
    assert answers(rotating, old, old, old) == SERVED

    secret.swap(new)
    wait_until(lambda: answers(rotating, new, new, new) == SERVED, "the rotation", timeout=30)
    assert answers(rotating, old, new, new) == answers(rotating, new, old, new) == NO_HANDSHAKE
    assert answers(rotating, new, new, old) == (StatusCode.UNAUTHENTICATED, 401)
    outbox.put(grey(3 * MIB))
    outbox.put(None)
    assert [reply.response.image_width for reply in stream] == [1024]


def expired_certificate(folder) -> bytes:
    year = datetime.datetime.now(datetime.UTC).year - 1
    command = "openssl x509 -in server.pem -CA ca.pem -CAkey ca.key"
    command += f" -not_before {year}0101000000Z -not_after {year}0102000000Z"
    return subprocess.check_output(command.split(), cwd=folder)


def test_files_that_cannot_be_used_leave_the_old_ones_and_are_logged_once(rotating, secret, issued):
    old, new = issued
    damage = [
        ("server.pem", (new / "server.pem").read_bytes()[:300]),
        ("server.pem", (new / "server.pem").read_bytes()),  # Its key has not come yet.
        ("server.pem", expired_certificate(old)),
        ("ca.pem", b""),
    ]
    secret.write("token", b"")
    for count, (name, content) in enumerate(damage, start=1):
        secret.write("server.pem", (old / "server.pem").read_bytes())
        secret.write(name, content)
        wait_until(lambda n=count: len(warnings(rotating, "tls")) == n, "a warning", timeout=30)
        assert answers(rotating, old, old, old) == SERVED
    time.sleep(1.5)
    assert (len(warnings(rotating, "tls")), len(warnings(rotating, "token"))) == (len(damage), 1)

    for name in FILES.values():
        secret.write(name, (new / name).read_bytes())
    wait_until(lambda: answers(rotating, new, new, new) == SERVED, "the rotation", timeout=30)
