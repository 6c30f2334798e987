"""ONNX files in the model folder: which is served, its weights beside it, and those refused."""

import shutil

import numpy as np
import onnx
import pytest
import torch

from tests.e2e.onnx.bad_files import BAD_FILES
from tests.support.models import picture, tiny_yolo
from tests.support.onnx_models import tiny_onnx
from tests.support.parity import Agreement
from tests.support.server import Server, run_boxserve, wait_until

PICTURE = picture(0, 320, 240)
POLL = ("--poll-interval", "20ms")


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return tiny_onnx(tmp_path_factory.mktemp("good") / "good.onnx", labels=["onnx"])


def answering(client, **options):
    return client.detect(PICTURE, **options).labels[0]


@pytest.fixture(scope="module")
def crowded(good, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad") / "models"
    folder.mkdir()
    for path in (folder / "four.bin", folder.parent / "secret.bin"):
        path.write_bytes(bytes(4))
    (folder / "link.bin").symlink_to("../secret.bin")
    shutil.copy(good, folder)
    for name, (content, _) in BAD_FILES.items():
        saved = content if isinstance(content, bytes) else content.SerializeToString()
        (folder / f"{name}.onnx").write_bytes(saved)
    with Server(folder) as server:
        yield server, {model.name: model for model in server.client().models()}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(crowded, name):
    model = crowded[1][name]
    assert model.state == "FAILED"
    assert BAD_FILES[name][1] in model.error


def test_bad_files_take_little_memory_and_the_others_carry_on(crowded):
    server, _ = crowded
    assert answering(server.client()) == "onnx"
    assert server.memory("VmHWM") < 1 << 30


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize("options", [{"keypoints": 2}, {"masks": True}], ids=["pose", "masks"])
def test_a_model_gives_the_same_from_either_format(opset, options, tmp_path):
    tiny_yolo(tmp_path / "script.ts", **options)
    tiny_onnx(tmp_path / "onnx.ONNX", opset=opset, **options)
    with Server(tmp_path) as server:
        expected, actual = (
            server.client().detect(PICTURE, model=name, with_masks="masks" in options)
            for name in ("script", "onnx")
        )
    agreement = Agreement(pixels=0.01, score=1e-4, min_score=0.25)
    agreement.check("tiny", expected, actual)
    assert agreement.matched >= 10


def test_a_declared_size_is_held_to_though_the_graph_would_run_on_others(tmp_path, good):
    model = onnx.load(good)
    for dimension, size in zip(
        model.graph.input[0].type.tensor_type.shape.dim, (1, 3, 96, 160), strict=True
    ):
        dimension.dim_value = size
    onnx.save(model, tmp_path / "m.onnx")
    with Server(tmp_path, "--max-batch", 4) as server:
        found = server.client().model("m")
    assert (found.input_height, found.input_width, found.dynamic_size) == (96, 160, False)
    assert found.replicas[0].max_batch == 1


def test_names_come_through_whatever_python_had_to_escape(tmp_path):
    names = [
        "it's",
        'a "b"',
        "both ' \"",
        "back\\slash",
        "été 人 🙂",
        "nb\xa0sp",
        "\U000e0041",
        "0: (x)",
    ]
    tiny_onnx(tmp_path / "m.onnx", labels=names)
    with Server(tmp_path) as server:
        assert server.client().model("m").labels == names


def test_torchscript_wins_its_name_and_stays_the_default(tmp_path, good):
    tiny_yolo(tmp_path / "m.pt", labels=["script"])
    for name in ("m", "other"):
        shutil.copy(good, tmp_path / f"{name}.onnx")
    with Server(tmp_path) as server:
        client = server.client()
        assert answering(client) == answering(client, model="m") == "script"
        assert answering(client, model="other") == "onnx"


@pytest.mark.parametrize("checkpoint", ["best.pt", "best.pth"])
def test_an_export_is_served_beside_its_checkpoint(checkpoint, tmp_path, good):
    torch.save({"model": torch.zeros(1)}, tmp_path / checkpoint)
    shutil.copy(good, tmp_path / "best.onnx")
    with Server(tmp_path) as server:
        assert answering(server.client(), model="best") == "onnx"


def save_with_weights_beside(source, folder, location="weights/all.bin"):
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.load(source), folder / "m.onnx", save_as_external_data=True, location=location)
    return folder / location


def test_weights_beside_a_model_may_come_late_and_be_replaced(tmp_path, good):
    other = tiny_onnx(tmp_path / "other.onnx", seed=1, labels=["onnx"])
    first = save_with_weights_beside(good, tmp_path / "first")
    second = save_with_weights_beside(other, tmp_path / "second")
    folder = tmp_path / "models"
    (folder / "weights").mkdir(parents=True)
    shutil.copy(tmp_path / "first" / "m.onnx", folder)
    for whole in (good, other):
        shutil.copy(whole, folder)

    with Server(folder, *POLL) as server:
        client = server.client()
        assert "'weights/all.bin', which is not there" in client.model("m").error
        for generation, (weights, whole) in enumerate([(first, "good"), (second, "other")], 1):
            shutil.copy(weights, folder / "weights")
            wait_until(lambda n=generation: client.model("m").generation == n, "the weights")
            found, expected = (client.detect(PICTURE, model=name) for name in ("m", whole))
            assert len(expected) >= 10
            np.testing.assert_array_equal(found.boxes, expected.boxes)


def test_a_model_and_its_weights_may_both_be_links_into_a_cache(tmp_path, good):
    save_with_weights_beside(good, tmp_path / "blobs", "m.data")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    with Server(tmp_path / "snapshot") as server:
        assert answering(server.client()) == "onnx"


def test_the_command_line_takes_an_onnx_file_as_its_model(tmp_path, good):
    from PIL import Image

    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    result = run_boxserve("detect", "--model", good, tmp_path / "a.png")
    assert result.returncode == 0, result.stderr
    assert "onnx" in result.stdout
