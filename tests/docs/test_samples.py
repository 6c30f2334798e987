"""Every code sample in the manual is run, or is excused by name in exceptions.py."""

import ast
import json
import re
import shutil

import grpc
import pytest
import torch
import yaml

from boxserve.v1 import detection_pb2, detection_pb2_grpc
from tests.deploy.tools import render, run
from tests.docs.exceptions import ADAPTED, EXCUSED
from tests.docs.pages import PAGES, samples
from tests.docs.reader import Reader, write_models
from tests.support.data import RCNN, ROOT
from tests.support.loopback import site
from tests.support.models import checkpoint, tiny_yolo
from tests.support.server import Server, run_boxserve
from tests.support.simulated.models import tiny_detr

# A text block shows output.
SAMPLES = [each for page in PAGES for each in samples(page) if each.language != "text"]


def named(page, text):
    return [each for each in SAMPLES if each.page == page and text in each.code]


EXCUSED_SAMPLES = [each for key in EXCUSED for each in named(*key)]
TO_RUN = [each for each in SAMPLES if each not in EXCUSED_SAMPLES]


def each_sample(*languages):
    return pytest.mark.parametrize(
        "sample", [s for s in TO_RUN if s.language in languages], ids=str
    )


def adapted(sample):
    code = sample.code
    for (page, text), replacement in ADAPTED.items():
        if page == sample.page:
            code = code.replace(text, replacement)
    return code


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(write_models(tmp_path_factory.mktemp("models"))) as server:
        yield server


@pytest.fixture(scope="module")
def hub():
    weights = checkpoint("yolo11n").read_bytes()
    with site({"/Ultralytics/YOLO11/resolve/main/yolo11n.pt": weights}) as hub:
        yield hub


@pytest.fixture(scope="module")
def comfyui(tmp_path_factory):
    """One for all samples, so that its checkpoint is exported once."""
    folder = tmp_path_factory.mktemp("home") / "ComfyUI"
    (folder / "custom_nodes").mkdir(parents=True)
    (folder / "models/ultralytics/bbox").mkdir(parents=True)
    shutil.copy(checkpoint("yolo11n"), folder / "models/ultralytics/bbox/face_yolov8m.pt")
    return folder


@pytest.fixture
def reader(tmp_path, server, hub, comfyui):
    return Reader(tmp_path, server, hub, comfyui)


def failed_requests(server):
    total = "boxserve_requests_total"
    return server.metric(total) - server.metric(total, code="OK")


@each_sample("sh", "python")
def test_a_program_runs(sample, reader, server):
    before = failed_requests(server)
    (reader.shell if sample.language == "sh" else reader.python)(adapted(sample))
    # Some samples are handed their errors, and so end well regardless.
    assert failed_requests(server) == before, server.log()


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("boxserve detect absent.jpg --server 127.0.0.1:50051\ntrue", "absent.jpg"),
        ("curl http://127.0.0.1:8051/v1/nothing", "404"),
        ("./run serve --models models\nls after-the-server", "after-the-server"),
        ("echo docker", "reaches beyond"),
    ],
)
def test_a_wrong_sample_is_noticed(code, complaint, reader):
    with pytest.raises(AssertionError, match=complaint):
        reader.shell(code)


@each_sample("yaml")
def test_settings_are_accepted(sample, tmp_path):
    settings = yaml.safe_load(sample.code)
    if sample.page == "docs/kubernetes.md":
        assert render(settings) != render({})
        return
    model = tmp_path / "model.ts"
    if sample.page == "docs/exporting.md":
        model.symlink_to(RCNN / "detectron2/tracing.ts")
    elif "resize" in settings:
        torch.jit.load(tiny_detr(model)).save(model)  # Without its metadata.
    else:
        tiny_yolo(model, labels=[f"class {n}" for n in range(len(settings.get("labels", "x")))])
    model.with_suffix(".yaml").write_text(sample.code)

    result = run_boxserve("inspect", model, "--json")

    assert result.returncode == 0, result.stderr
    labels = json.loads(result.stdout)["labels"]
    assert labels == settings.get("labels", labels)


@each_sample("json")
def test_grpc_takes_a_service_config(sample, server):
    options = [("grpc.service_config", sample.code), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"dns:///{server.grpc}", options) as channel:
        stub = detection_pb2_grpc.DetectionServiceStub(channel)
        assert stub.ListModels(detection_pb2.ListModelsRequest(), timeout=60).models


def test_no_sample_is_passed_over():
    assert {each.language for each in TO_RUN} == {"sh", "python", "yaml", "json"}


@pytest.mark.parametrize("sample", EXCUSED_SAMPLES, ids=str)
def test_an_excused_sample_parses(sample):
    parsers = {
        "sh": lambda code: run("bash", "-n", input=code),
        "python": ast.parse,
        "yaml": yaml.safe_load,
        "cmake": lambda code: run(
            "cmake", "-P", "/dev/stdin", input=f"if(FALSE)\n{code}\nendif()\n"
        ),
    }
    parsers[sample.language](sample.code)


def test_no_exception_is_stale():
    assert [key for key in [*EXCUSED, *ADAPTED] if len(named(*key)) != 1] == []
    assert [key for key in ADAPTED if named(*key)[0] not in TO_RUN] == []
    cited = re.findall(r"tests/[\w./]*\w", " ".join(EXCUSED.values()))
    assert [path for path in cited if not (ROOT / path).exists()] == []
