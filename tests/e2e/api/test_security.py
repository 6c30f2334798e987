import json
import secrets
import ssl

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from boxserve.v1 import detection_pb2 as api
from tests.support import wire
from tests.support.certificates import write_certificates
from tests.support.server import Server, run_boxserve

TOKEN = secrets.token_hex(16)
BEARER = {"authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    (folder / "other").mkdir()
    write_certificates(folder)
    write_certificates(folder / "other")
    # As Notepad saves it.
    (folder / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    (folder / "blank").write_text("\n")
    return folder


def tls_flags(keys):
    return "--tls-cert", keys / "server.pem", "--tls-key", keys / "server.key"


def credentials(keys, identity=None):
    """For gRPC and for HTTP: trust in the server, and the client certificate in `identity`."""
    context = ssl.create_default_context(cafile=keys / "ca.pem")
    pair = [identity / "client.key", identity / "client.pem"] if identity else []
    if identity:
        context.load_cert_chain(*reversed(pair))
    files = [path.read_bytes() for path in (keys / "ca.pem", *pair)]
    return grpc.ssl_channel_credentials(*files), context


@pytest.fixture(scope="module")
def guarded(tiny, keys):
    flags = ("--token-file", keys / "token", "--log-level", "debug", "--log-format", "json")
    with Server(tiny, *tls_flags(keys), *flags) as server:
        yield server


@pytest.fixture(scope="module")
def mutual(tiny, keys):
    with Server(tiny, *tls_flags(keys), "--tls-client-ca", keys / "ca.pem") as server:
        yield server


def every_call(server, keys, png, headers):
    """The code of each gRPC method, and the status of each HTTP route."""
    for_grpc, for_http = credentials(keys)
    stub, metadata = wire.stub(server.grpc, for_grpc), list(headers.items())
    request = api.DetectRequest(encoded_image=png)
    calls = [
        stub.Detect.future(request, metadata=metadata),
        stub.DetectStream(wire.frames([]), metadata=metadata),
        stub.Track(iter([]), metadata=metadata),
        stub.ListModels.future(api.ListModelsRequest(), metadata=metadata),
        stub.GetModel.future(api.GetModelRequest(), metadata=metadata),
        stub.ListDevices.future(api.ListDevicesRequest(), metadata=metadata),
    ]
    assert len(calls) == len(api.DESCRIPTOR.services_by_name["DetectionService"].methods)
    replies = [wire.http_detect(server.http, png, headers, for_http)] + [
        wire.http_call(server.http, "GET", path, None, headers, for_http)
        for path in ("/v1/models", "/v1/models/tiny", "/v1/devices")
    ]
    return {call.code() for call in calls}, {reply.status for reply in replies}


@pytest.mark.parametrize("scheme", ["Bearer", "bearer"])
def test_the_token_opens_every_call(guarded, keys, png, scheme):
    headers = {"authorization": f"{scheme} {TOKEN}"}
    assert every_call(guarded, keys, png, headers) == ({StatusCode.OK}, {200})


@pytest.mark.parametrize(
    "header",
    [None, "Bearer", "Bearer {short}", "Bearer {token}0", "Basic {token}", "{token}"],
)
def test_nothing_else_opens_any(guarded, keys, png, header):
    headers = {"authorization": header.format(token=TOKEN, short=TOKEN[:-1])} if header else {}
    assert every_call(guarded, keys, png, headers) == ({StatusCode.UNAUTHENTICATED}, {401})
    assert TOKEN[:-1] not in guarded.log()


def test_probes_need_no_token(guarded, keys):
    for_grpc, for_http = credentials(keys)
    health = health_pb2_grpc.HealthStub(wire.channel(guarded.grpc, for_grpc))
    assert health.Check(health_pb2.HealthCheckRequest()).status == 1
    for name in ("healthz", "readyz"):
        assert wire.http_call(guarded.http, "GET", f"/{name}", tls=for_http).status == 200
        assert guarded.probe(name) == 200


def test_plain_text_is_not_served_beside_tls_and_the_log_stays_json(guarded, png):
    request = api.DetectRequest(encoded_image=png)
    call = wire.stub(guarded.grpc).Detect.future(request, metadata=list(BEARER.items()))
    assert call.code() == StatusCode.UNAVAILABLE
    with pytest.raises(ConnectionError):
        wire.http_call(guarded.http.replace("https", "http"), "GET", "/v1/models", None, BEARER)
    assert all("message" in json.loads(line) for line in guarded.log().split("\n")[:-1])


def test_mutual_tls_admits_a_certificate_of_its_authority(mutual, keys, png):
    for_grpc, for_http = credentials(keys, identity=keys)
    assert wire.stub(mutual.grpc, for_grpc).Detect(api.DetectRequest(encoded_image=png)).detections
    assert wire.http_detect(mutual.http, png, tls=for_http).json["detections"]
    assert mutual.probe("readyz") == 200


@pytest.mark.parametrize("identity", [None, "other"])
def test_mutual_tls_admits_no_other(mutual, keys, identity):
    for_grpc, for_http = credentials(keys, identity and keys / identity)
    call = wire.stub(mutual.grpc, for_grpc).ListModels.future(api.ListModelsRequest())
    assert call.code() == StatusCode.UNAVAILABLE
    with pytest.raises((ssl.SSLError, ConnectionError)):
        wire.http_call(mutual.http, "GET", "/v1/models", tls=for_http)


def test_the_command_line_client_has_tls_and_the_token(guarded, mutual, keys):
    def check(server, *flags):
        return run_boxserve("check", "--server", server.grpc, "--tls-ca", keys / "ca.pem", *flags)

    identity = ("--tls-cert", keys / "client.pem", "--tls-key", keys / "client.key")
    assert check(guarded, "--token-file", keys / "token").returncode == 0
    assert "needs a token" in check(guarded).stderr
    assert check(mutual, *identity, "--tls-server-name", "localhost").returncode == 0
    assert check(mutual, *identity, "--tls-server-name", "wrong.example").returncode == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"--tls-cert": "server.pem"}, "both --tls-cert and --tls-key"),
        ({"--tls-client-ca": "ca.pem"}, "both --tls-cert and --tls-key"),
        ({"--tls-cert": "token", "--tls-key": "server.key"}, "not a PEM certificate"),
        ({"--tls-cert": "server.pem", "--tls-key": "client.key"}, "key of --tls-cert"),
        ({"--tls-cert": "absent", "--tls-key": "server.key"}, "No such file"),
        ({"--token-file": "blank"}, "--token-file"),
        ({"--token-file": "absent"}, "No such file"),
    ],
)
def test_a_mistake_in_security_settings_stops_the_server_before_it_listens(
    tiny, keys, flags, cause
):
    arguments = [f"{flag}={keys / name}" for flag, name in flags.items()]
    result = run_boxserve("serve", "--models", tiny, *arguments)
    assert result.returncode == 1 and cause in result.stderr and "listening" not in result.stderr
