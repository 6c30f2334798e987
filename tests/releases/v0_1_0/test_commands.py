"""The flags and variables of boxserve and boxserve-models."""

import json
import re

import pytest

from .recording import HERE, IMAGE, assert_holds, recorded
from .web import request

FLAGS = recorded("flags")
MODELS = HERE / "models"
# A value for each flag that has no default to pass back.
VALUES = {
    "--model": "things",
    "--min-score": "0.3",
    "--nms-iou": "0.5",
    "--max-detections": "3",
    "--labels": "car,dog",
    "--rate": "5",
    "--default-model": "things",
    "--only-model": "things",
    "--allowed-hosts": "a.test,b.test",
    "--tls-server-name": "a.test",
}
SWITCHES = {"--masks", "--tiling", "--tls", "--json"}
CHOICES = {
    "--device": ["cpu", "cuda", "cuda:0,cuda:1"],
    "--fallback": ["on", "off"],
    "--precision": ["fp32", "fp16", "bf16"],
    "--log-level": ["debug", "info", "warning", "error", "off"],
    "--log-format": ["text", "json"],
    "--liveness": ["process", "gpu"],
    "--http": ["off"],
    "--metrics": ["off"],
    "--gpu-memory-limit": ["1024", "64kB", "2MB", "2GB", "2Gi"],
    "--max-bytes-in-flight": ["64000KiB", "200MiB", "1.5GiB"],
    "--gpu-idle-release": ["5us", "5ms", "1.5s", "5m", "1h"],
    "--max-pixels": ["1000000", "2MP"],
}


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_keeps_its_default_and_its_variable(flags_of, command):
    assert_holds(flags_of(command), FLAGS[command])


def accepted_line(command, server, absent):
    """Every flag of the command, with values that it took, and files that are absent."""
    given = {"--grpc": "127.0.0.1:0", "--server": server.grpc, **VALUES}
    line = [command, absent] if command in ("detect", "bench", "inspect") else [command]
    for flag, about in FLAGS[command].items():
        if flag in SWITCHES:
            line.append(flag)
        elif flag in CHOICES:
            line.append(f"{flag}={CHOICES[flag][0]}")
        else:
            line += [flag, given.get(flag) or about["default"] or absent]
    return line


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_takes_all_of_its_flags(run, binary, server, tmp_path, command):
    line = accepted_line(command, server, tmp_path / "absent")
    # 1 is for the files that are absent, and 2 for a bad command line.
    run(binary, *line, status=1)


@pytest.mark.parametrize("turn", range(1, max(map(len, CHOICES.values()))))
def test_a_flag_takes_every_form_of_value(run, binary, server, tmp_path, turn):
    forms = [f"{flag}={values[turn % len(values)]}" for flag, values in CHOICES.items()]
    run(binary, *accepted_line("serve", server, tmp_path / "absent"), *forms, status=1)


def test_a_bad_command_line_has_its_own_status(run, binary):
    run(binary, "inspect", MODELS / "things.torchscript", "--threads=many", status=2)


def test_variables_configure_the_server_and_the_nodes(serve, nodes, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    env = {
        "BOXSERVE_DEVICE": "cpu",
        "BOXSERVE_MODEL_CONFIG": str(HERE / "config"),
        "BOXSERVE_ONLY_MODEL": "things",
        "BOXSERVE_TOKEN_FILE": str(tmp_path / "token"),
        "BOXSERVE_MAX_PIXELS": "1000",
    }
    token = {"Authorization": "Bearer secret"}
    with serve(MODELS, env=env) as server:
        assert request(server.http, "/v1/models")[0] == 401
        (model,) = json.loads(request(server.http, "/v1/models", None, token)[1])["models"]
        assert model["labels"] == ["one", "two", "three"]
        assert request(server.http, "/v1/detect", IMAGE.read_bytes(), token)[0] == 413

        monkeypatch.setenv("BOXSERVE_URL", server.http)
        monkeypatch.setenv("BOXSERVE_TOKEN", "secret")
        provider = nodes.NODE_CLASS_MAPPINGS["BoxserveDetectorProvider"]()
        assert getattr(provider, provider.FUNCTION)(model="things")


def test_a_variable_chooses_the_instruction_set(run, binary):
    command = [binary, "detect", IMAGE, "--model", MODELS / "things.torchscript", "--device=cpu"]
    run(*command, env={"BOXSERVE_SIMD": "sse2"})
    run(*command, env={"BOXSERVE_SIMD": "abacus"}, status=1)


def outputs(run, binary, server):
    remote = ["--server", server.grpc]
    request_flags = ["--min-score=0.3", "--nms-iou=0.5", "--max-detections=3", "--labels=car,dog"]
    local = ["--device=cpu", "--models", MODELS, "--model=things"]
    commands = {
        "detect": ["detect", IMAGE, *remote, *request_flags],
        "detect in this process": ["detect", IMAGE, *local, *request_flags],
        "inspect": ["inspect", MODELS / "faces/small.ts", "--device=cpu"],
        "doctor": ["doctor", "--device=cpu"],
        "bench": ["bench", IMAGE, *remote, "--requests=3", "--warmup=0", "--concurrency=1"],
    }
    return {name: json.loads(run(binary, *line, "--json")) for name, line in commands.items()}


def test_commands_print_the_json_that_they_printed(run, binary, server):
    assert_holds(outputs(run, binary, server), recorded("commands"))


def test_check_tells_by_its_status(run, binary, serve, server):
    run(binary, "check", "--server", server.grpc, status=1)  # One of its models is broken.
    with serve(MODELS / "things.torchscript", "--device=cpu") as healthy:
        run(binary, "check", "--server", healthy.grpc, "--wait", "60s")


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("list", set()),
        ("pull", {"--to", "--size"}),
        ("export", {"--to", "--size", "--name", "--weights", "--labels", "--trust"}),
        ("serve", {"--size", "--trust"}),
    ],
)
def test_the_exporter_keeps_its_flags(run, exporter, command, flags):
    assert flags <= set(re.findall(r"--[\w-]+", run(*exporter, command, "--help")))


def test_the_catalogue_keeps_its_names(run, exporter):
    names = {*(f"yolo11{size}" for size in "nsmlx"), "face_yolov8n", "detr-resnet-50"}
    assert names <= set(run(*exporter, "list").split())
