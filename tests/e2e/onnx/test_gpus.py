"""An ONNX model gets what TorchScript gets on a GPU: precisions, batches and the ladder."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision
from torch import nn

from tests.support.onnx_models import tiny_onnx
from tests.support.parity import Agreement
from tests.support.server import Server, wait_until
from tests.support.simulated import SimulatedServer, zoo
from tests.support.tiny import tiny_yolo


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = zoo.folder_of(tmp_path_factory.mktemp("models"), "yolo")
    tiny_onnx(folder / "onnx.onnx", input_size=160)
    return folder


def detect_all(client):
    return [client.detect(image, model="onnx") for image in zoo.images_for("yolo")]


def test_it_waits_for_the_gpu_no_more_than_a_request_must(folder):
    with SimulatedServer(folder, ["capability=8.6"]) as server:
        before = server.gpus[0].host_waits
        answers = detect_all(server.client())
        waits = server.gpus[0].host_waits - before
    zoo.assert_cpus_boxes("yolo", answers)
    assert {answer.execution.device for answer in answers} == {"cuda:0"}
    assert waits == len(answers)  # For each one's boxes.


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
def test_it_runs_in_the_precision_asked_for(folder, precision):
    with SimulatedServer(folder, ["capability=8.6"], "--precision", precision) as server:
        answers = detect_all(server.client())
    assert {(one.execution.device, one.execution.precision) for one in answers} == {
        ("cuda:0", precision)
    }
    zoo.assert_cpus_boxes("yolo", answers, pixels=0.5, score=0.02)


def test_requests_share_a_batch(folder):
    images = zoo.images_for("yolo") * 3
    with SimulatedServer(folder, ["capability=8.6"]) as server, ThreadPoolExecutor(9) as pool:
        client = server.client()
        with server.gpus[0].holding():
            futures = [pool.submit(client.detect, image, model="onnx") for image in images]
            wait_until(lambda: server.metric("boxserve_requests_in_flight") == 9, "the requests")
        answers = [future.result() for future in futures]
    zoo.assert_cpus_boxes("yolo", answers)
    assert max(answer.execution.batch_size for answer in answers) > 1


@pytest.mark.parametrize("fault", ["missing=aten::arange", "wrong=aten::silu"])
def test_a_gpu_that_cannot_run_it_leaves_it_to_the_cpu(folder, fault):
    with SimulatedServer(folder, [fault]) as server:
        answers = detect_all(server.client())
    zoo.assert_cpus_boxes("yolo", answers)
    assert {answer.execution.device for answer in answers} == {"cpu"}


class WithNms(nn.Module):
    def __init__(self, dense):
        super().__init__()
        self.dense = dense

    def forward(self, images):
        head = self.dense(images)[0].t()
        scores, classes = head[:, 4:].max(1)
        kept = scores > 0.25
        boxes = torchvision.ops.box_convert(head[kept, :4], "cxcywh", "xyxy")
        scores, classes = scores[kept], classes[kept].float()
        best = torchvision.ops.nms(boxes + 1000 * classes[:, None], scores, 0.7)
        rows = torch.cat([boxes, scores[:, None], classes[:, None]], 1)[best]
        return torch.cat([rows, rows.new_zeros(100, 6)])[None, :100]


@pytest.mark.filterwarnings("ignore")
def test_its_own_nms_runs_on_our_kernel_and_alone_moves_to_the_cpu(tmp_path):
    example = torch.rand(1, 3, 160, 160)
    dense = tiny_yolo(tmp_path / "dense.ts", input_size=160, config=False)
    dense.with_suffix(".yaml").write_text("family: yolo\ninput_size: 160\n")
    traced = torch.jit.trace(WithNms(torch.jit.load(dense)), example, check_trace=False)
    torch.onnx.export(traced, (example,), tmp_path / "onnx.onnx", dynamo=False)
    with Server(tmp_path) as server:
        expected = [server.client().detect(one, model="dense") for one in zoo.images_for("yolo")]

    for gpu, moved in (("capability=8.6", []), ("missing=nms", ["nms"])):
        with SimulatedServer(tmp_path, [gpu]) as server:
            answers = detect_all(server.client())
        agreement = Agreement(pixels=0.01, score=1e-4, min_score=0.25)
        for wanted, answer in zip(expected, answers, strict=True):
            agreement.check(gpu, wanted, answer)
            assert answer.execution.device == "cuda:0"
            assert [step.subject for step in answer.execution.fallbacks] == moved
        assert agreement.matched >= 10
