"""The log never holds up serving, and a caller's text cannot break its lines."""

import contextlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from grpc import StatusCode
from prometheus_client.parser import text_string_to_metric_families

from boxserve.v1 import detection_pb2 as api
from tests.support import wire
from tests.support.server import BINARY, LISTENERS, Server, http_get, wait_until

# C1 controls, the line and paragraph separators, and bidirectional overrides and isolates.
UNPRINTABLE = "\x1b\x7f\x85\x9b\u2028\u2029\u202a\u202e\u2066\u2069"


@contextlib.contextmanager
def logging_to_a_pipe(model):
    """A ready server whose log nobody reads from then on."""
    ports = [f"--{name}=127.0.0.1:0" for name in LISTENERS]
    command = [BINARY, "serve", "--models", model, "--log-format=json", *ports]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            addresses = {}
            while "models" not in (event := json.loads(process.stderr.readline())):
                addresses[event.get("protocol")] = event.get("address")
            yield SimpleNamespace(
                process=process,
                stub=wire.stub(addresses["grpc"]),
                metrics_url=f"http://{addresses['metrics']}/metrics",
            )
        finally:
            process.kill()


def dropped_lines(server) -> float:
    families = text_string_to_metric_families(http_get(server.metrics_url)[1])
    samples = {sample.name: sample.value for family in families for sample in family.samples}
    return samples["boxserve_log_lines_dropped_total"]


def log_lines(server, count) -> list[str]:
    """Has the server log `count` lines of about 400 bytes, and gives their request ids."""
    ids = [f"{number:0200}" for number in range(count)]
    for request_id in ids:
        request = api.DetectRequest(model="absent", encoded_image=b"x", request_id=request_id)
        assert server.stub.Detect.future(request, timeout=30).code() == StatusCode.NOT_FOUND
    return ids


def logged_ids(log: str) -> list[str]:
    events = map(json.loads, log.splitlines())
    return [event["request_id"] for event in events if "request_id" in event]


def test_with_no_reader_lines_are_dropped_and_counted_and_the_rest_keep_their_order(tiny, png):
    with logging_to_a_pipe(tiny) as server, ThreadPoolExecutor() as pool:
        sent = log_lines(server, 1500)
        assert server.stub.Detect(api.DetectRequest(encoded_image=png)).detections
        dropped = dropped_lines(server)

        log = pool.submit(server.process.stderr.read)
        server.process.terminate()
        assert server.process.wait(timeout=60) == 0
        assert 0 < dropped < len(sent)
        assert logged_ids(log.result()) == sent[: len(sent) - int(dropped)]


def test_with_no_reader_sigterm_still_ends_the_server(tiny):
    with logging_to_a_pipe(tiny) as server:
        log_lines(server, 300)
        server.process.terminate()
        assert server.process.wait(timeout=60) == 0


def test_a_reader_that_keeps_up_loses_nothing(tiny):
    with logging_to_a_pipe(tiny) as server, ThreadPoolExecutor() as pool:
        log = pool.submit(server.process.stderr.read)
        try:
            sent = log_lines(server, 1500)
            assert dropped_lines(server) == 0
        finally:
            server.process.terminate()
        assert logged_ids(log.result()) == sent


def test_a_reader_that_has_gone_ends_nothing(tiny):
    with logging_to_a_pipe(tiny) as server:
        server.process.stderr.close()
        log_lines(server, 3)
        wait_until(lambda: dropped_lines(server) == 3, "the lines to be counted")


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_unprintable_character_of_a_request_id_reaches_the_log(tiny, png, log_format):
    ids = [f"{start}{character}人" for character in UNPRINTABLE for start in ("a", 'a "b" ')]
    with Server(tiny, "--log-format", log_format, "--log-requests", "on") as server:
        stub = wire.stub(server.grpc)
        for request_id in ids:
            stub.Detect(api.DetectRequest(encoded_image=png, request_id=request_id))
            wire.http_detect(server.http, b"x", model=request_id, request_id=request_id)

    log = server.log()
    assert not set(log) & set(UNPRINTABLE)
    if log_format == "json":
        assert logged_ids(log) == [request_id for request_id in ids for _ in range(2)]
    else:
        assert sum("request_id=" in line and "人" in line for line in log.split("\n")) == 2 * len(
            ids
        )
