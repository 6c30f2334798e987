import json
import queue
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from boxserve.v1 import detection_pb2 as api
from tests.support import wire
from tests.support.data import ROOT
from tests.support.server import BINARY, Server, run_boxserve, wait_until


def blocks(process, number: int) -> bool:
    """Whether the process's main thread keeps that signal waiting."""
    (mask,) = re.findall(r"SigBlk:\s+(\w+)", Path(f"/proc/{process.pid}/status").read_text())
    return bool(int(mask, 16) >> (number - 1) & 1)


def test_sigterm_answers_everything_that_was_accepted_and_exits_0(slow_and_tiny, png):
    request = api.DetectRequest(model="slow", encoded_image=png)
    with Server(slow_and_tiny, "--threads", 2) as server, ThreadPoolExecutor() as pool:
        stub, outbox = wire.stub(server.grpc), queue.Queue()
        watch = health_pb2_grpc.HealthStub(wire.channel(server.grpc)).Watch(
            health_pb2.HealthCheckRequest()
        )
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        calls = [stub.Detect.future(request) for _ in range(16)]
        posts = [pool.submit(wire.http_detect, server.http, png, model="slow") for _ in range(3)]
        stream = stub.DetectStream(wire.frames(iter(outbox.get, None)))
        for _ in range(3):
            outbox.put(request)

        def accepted():
            # The counter is read first, so that no request is seen twice.
            done = server.metric("boxserve_requests_total")
            return done + server.metric("boxserve_requests_in_flight") == 22

        wait_until(accepted, "every request to be accepted")
        assert not all(call.done() for call in calls)
        server.process.terminate()

        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert all(call.result().detections for call in calls)
        assert all(post.result().json["detections"] for post in posts)
        assert all(next(stream).response.detections for _ in range(3))
        assert stream.code() == StatusCode.UNAVAILABLE
        outbox.put(None)
        assert server.process.wait() == 0
    assert "warning" not in [line.split()[1] for line in server.log().splitlines()]


def test_during_the_shutdown_delay_it_serves_but_is_not_ready(tiny, png):
    with Server(tiny, "--shutdown-delay", "1h") as server:
        server.process.terminate()
        wait_until(lambda: server.probe("readyz") == 503, "readiness to go off")
        assert server.probe("healthz") == 200
        assert wire.stub(server.grpc).Detect(api.DetectRequest(encoded_image=png)).detections

        wait_until(lambda: not blocks(server.process, signal.SIGINT), "SIGINT to be let in")
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == -signal.SIGINT


def test_probes_answer_and_sigterm_works_while_models_load(tmp_path, slow_and_tiny):
    for number in range(200):
        (tmp_path / f"{number}.torchscript").symlink_to(slow_and_tiny / "slow.torchscript")
    with Server(tmp_path, ready=False) as server:
        wait_until(lambda: server.metric("boxserve_model_state", state="loading"), "loading")
        assert (server.probe("healthz"), server.probe("readyz")) == (200, 503)
        assert server.stop() == 0


def test_sighup_reads_the_folder_again(tmp_path, tiny):
    (tmp_path / "first.ts").symlink_to(tiny)
    with Server(tmp_path, "--poll-interval", "0") as server:
        (tmp_path / "second.ts").symlink_to(tiny)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.metric("boxserve_model_state", state="ready") == 2, "the reload")


def started(*arguments) -> subprocess.Popen:
    """The program, as soon as its libraries begin to initialise. That is long before main()."""
    # Under nohup, the program would inherit an ignored SIGHUP.
    command = ["env", "--default-signal=HUP", "LD_DEBUG=libs", BINARY, *arguments]
    process = subprocess.Popen(command, env={}, stderr=subprocess.PIPE, text=True)
    next(line for line in process.stderr if "calling init:" in line and "libc10" in line)
    return process


def test_sighup_while_the_libraries_initialise_is_harmless(tiny):
    ports = ("--grpc=127.0.0.1:0", "--http=off", "--metrics=off")
    with started("serve", "--models", tiny, *ports) as process:
        process.send_signal(signal.SIGHUP)
        assert any("models=1" in line for line in process.stderr)
        process.terminate()
        process.stderr.read()
    assert process.returncode == 0


def test_other_commands_still_end_on_sighup():
    with started("doctor") as process:
        process.send_signal(signal.SIGHUP)
        assert process.wait(timeout=60) == -signal.SIGHUP


@pytest.mark.parametrize("flag", ["--grpc", "--http", "--metrics"])
def test_a_port_in_use_is_an_error_even_if_its_owner_would_share(tiny, flag):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as owner:
        port = owner.getsockname()[1]
        result = run_boxserve("serve", "--models", tiny, flag, f"localhost:{port}")
    assert result.returncode == 1
    assert re.search(f"localhost:{port}.*already in use.*{flag}", result.stderr)


def test_no_listener_offers_to_share_its_port(server):
    for url in (f"//{server.grpc}", server.http, server.metrics_url):
        with pytest.raises(OSError, match="in use"):
            socket.create_server(("127.0.0.1", urlsplit(url).port), reuse_port=True)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--models", "no-such-folder"], 1, "no-such-folder"),
        (["--default-model", "absent"], 1, "absent"),
        (["--device", "tpu"], 1, "tpu"),
        (["--max-request-bytes", "1GiB"], 1, "--max-upload-bytes"),
        (["--client-timeout", "0"], 1, "--client-timeout"),
        (["--max-batch-wait", "5"], 2, "unit"),
        (["--max-queue", "0"], 2, "--max-queue"),
        (["--fallback", "sometimes"], 2, "on or off"),
        (["--grpc", "50051"], 2, "HOST:PORT"),
        (["--token-file", ""], 2, "empty"),
        (["--modles", "x"], 2, "--modles"),
    ],
)
def test_a_bad_setting_is_named(tiny, flags, status, cause):
    result = run_boxserve("serve", "--models", tiny, *flags)
    assert result.returncode == status and cause in result.stderr


def test_every_flag_has_a_variable_and_is_in_the_manual():
    text = run_boxserve("serve", "--help").stdout
    flags = set(re.findall(r"^ +(--[a-z-]+) ", text, re.MULTILINE)) - {"--help"}
    assert {"--models", "--grpc", "--http", "--metrics", "--device", "--fallback"} <= flags
    manual = (ROOT / "docs" / "operations.md").read_text()
    for flag in flags:
        assert f"BOXSERVE_{flag[2:].upper().replace('-', '_')})" in text
        assert f"`{flag}`" in manual


def test_variables_set_flags_and_the_command_line_wins(tiny):
    variables = {"BOXSERVE_MAX_PIXELS": "100", "BOXSERVE_MAX_REQUEST_BYTES": "1"}
    with Server(tiny, "--max-request-bytes", "1kB", env=variables) as server:
        reply = wire.http_detect(server.http, bytes(363), width=11, height=11)
    assert "--max-pixels" in reply.json["message"]

    result = run_boxserve("serve", "--models", tiny, env={"BOXSERVE_MAX_QUEUE": "many"})
    assert result.returncode == 2 and "BOXSERVE_MAX_QUEUE" in result.stderr


def test_json_logs_hold_the_request_id_whatever_it_is(tiny, png):
    request_id = 'a "b"\n{"level":"error"}'
    with Server(tiny, "--log-format", "json", "--log-requests", "on", "--http", "off") as server:
        wire.stub(server.grpc).Detect(api.DetectRequest(encoded_image=png, request_id=request_id))
    events = [json.loads(line) for line in server.log().splitlines()]
    assert all({"time", "level", "message"} <= event.keys() for event in events)
    (served,) = (event for event in events if "request_id" in event)
    assert (served["request_id"], served["model"], served["code"]) == (request_id, "tiny", "OK")
    assert not server.http


def test_a_failed_request_can_be_found_in_the_text_log_by_its_generated_id(server, stub):
    with pytest.raises(grpc.RpcError) as caught:
        stub.Detect(api.DetectRequest(model="a\nforged line", encoded_image=b"x"))
    request_id = dict(caught.value.trailing_metadata())["x-request-id"]
    assert re.search(f"request_id={request_id} .*code=NOT_FOUND .*forged line", server.log())
