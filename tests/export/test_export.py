"""`boxserve-models export`: what it writes, and what it refuses."""

import io
import pickle
import zipfile

import pytest
import torch

from boxserve.models import archive, yolo
from boxserve.models.compare import compare, probe
from boxserve.models.errors import ExportError
from tests.export.conftest import extra_file, tree
from tests.support.models import checkpoint, tiny_yolo, torchvision_weights


def test_the_export_takes_any_size_and_batch(models, saved, tmp_path):
    saved["model"].names = {0: "visage é"}
    torch.save(saved, tmp_path / "face.v2.pt")

    assert models("export", tmp_path / "face.v2.pt", "--to", tmp_path / "out")[0] == 0

    assert tree(tmp_path) == ["face.v2.pt", "out/face.v2.torchscript"]
    target = tmp_path / "out/face.v2.torchscript"
    config = extra_file(target, "config.txt")
    assert config["names"] == {"0": "visage é"}
    assert (config["imgsz"], config["task"], config["args"]["dynamic"]) == (
        [160, 160],
        "pose",
        True,
    )
    pictures = probe(5, 64, 352)
    expected = saved["model"].float().eval()(pictures)[0]
    torch.testing.assert_close(torch.jit.load(target)(pictures), expected, atol=0.01, rtol=1e-4)


@pytest.mark.parametrize("fused", [False, True])
def test_an_end_to_end_head_is_exported_only_if_there_is_no_other(models, tmp_path, fused):
    content = torch.load(checkpoint("yolo26n"), weights_only=False)
    content["model"].float().end2end = True
    if fused:
        content["model"].fuse()
    torch.save(content, tmp_path / "m.pt")

    status, said = models("export", tmp_path / "m.pt", "--to", tmp_path, "--size=192", "--name=a/b")

    assert status == 0, said
    config = extra_file(tmp_path / "a/b.torchscript", "config.txt")
    assert (config["end2end"], config["imgsz"]) == (fused, [192, 192])


def test_an_export_that_fails_its_check_replaces_nothing(saved, tmp_path):
    torch.save(saved, tmp_path / "m.pt")
    export = yolo.convert(tmp_path / "m.pt", trust=False, size=None)
    # One branch's scores move by a hundredth, which no box would show.
    dict(export.module.named_parameters())["model.22.cv3.0.2.bias"].add_(0.05)
    (tmp_path / "m.torchscript").write_text("the previous model")

    with pytest.raises(ExportError, match="differs"):
        archive.write(export, tmp_path / "m.torchscript", "origin")

    assert tree(tmp_path) == ["m.pt", "m.torchscript"]
    assert (tmp_path / "m.torchscript").read_text() == "the previous model"


@pytest.mark.parametrize(
    ("exported", "complaint"),
    [
        (lambda x: [x.view(1, 3, 8, 8)], "fails on 2 image"),
        (lambda x: [x[:1]], "gives shapes"),
        (lambda x: [x.flip(0)], "differs"),
        (lambda x: [x * torch.nan], "differs"),
    ],
    ids=["baked size", "baked batch", "mixed batch", "NaN"],
)
def test_the_check_notices(exported, complaint):
    with pytest.raises(ExportError, match=complaint):
        compare(lambda x: [x], exported, [(1, 8, 8), (2, 16, 8)])


def torch_bytes(content):
    torch.save(content, buffer := io.BytesIO())
    return buffer.getvalue()


def zip_bytes(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as files:
        files.writestr(name, content)
    return buffer.getvalue()


WEIGHT = torch.zeros(4)
REFUSED = {
    "model_final.pth": (
        torch_bytes({"model": {"backbone.bottom_up.x": WEIGHT}}),
        "Detectron2 .pth",
    ),
    "model_final.pkl": (pickle.dumps({"model": {}}), "Detectron2 .pkl"),
    "model.pb": (b"\x0a\x05model", '"Detectron2" in docs/exporting.md'),
    "rcnn.pth": (torch_bytes({"roi_heads.box_predictor.x": WEIGHT}), "--weights FILE"),
    "yolov5s.pt": (zip_bytes("a/data.pkl", b"\x80\x02cmodels.yolo\nModel\n."), "export.py"),
    "weights.pt": (torch_bytes({"conv.weight": WEIGHT}), "holds no model"),
    "old.pt": (pickle.dumps({"model": None}), "--trust"),
    "cut.pt": (torch_bytes({"model": WEIGHT})[:300], "cut short"),
    "bundle.pt": (zip_bytes("face.pt", b""), "Unpack"),
    "pointer.pt": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "page.pt": (b"<!DOCTYPE html>", "not a PyTorch checkpoint"),
    "empty.pt": (b"", "empty"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_other_files_are_refused_by_name(models, tmp_path, name):
    content, advice = REFUSED[name]
    (tmp_path / name).write_bytes(content)

    status, said = models("export", tmp_path / name, "--to", tmp_path / "out")

    assert status == 1
    assert said.splitlines()[-1].startswith(f"boxserve-models: {tmp_path / name}: ")
    assert advice in said.partition(f"{name}: ")[2]
    assert tree(tmp_path) == [name]


def test_models_that_cannot_be_served_are_refused(models, saved, tmp_path):
    from ultralytics.nn.tasks import ClassificationModel

    torch.save({"model": ClassificationModel("yolov8n-cls.yaml")}, tmp_path / "classifier.pt")
    next(saved["model"].parameters()).data.fill_(torch.nan)
    torch.save(saved, tmp_path / "diverged.pt")
    tiny_yolo(tmp_path / "traced.pt")
    for name, advice in [("classifier", "'classify'"), ("diverged", "NaN"), ("traced", "already")]:
        status, said = models("export", tmp_path / f"{name}.pt", "--to", tmp_path / "out")
        assert status == 1
        assert advice in said
    assert tree(tmp_path / "out") == []


def test_a_mistyped_source_gets_a_suggestion(models, tmp_path):
    assert "fcos_resnet50_fpn?" in models("export", "fcos_resnet50", "--to", tmp_path)[1]
    assert "pull yolo11n" in models("export", "yolo11n", "--to", tmp_path)[1]


SSDLITE = "ssdlite320_mobilenet_v3_large"


def test_a_training_scripts_state_dict_gives_the_number_of_classes(models, tmp_path):
    state = torch.load(torchvision_weights(SSDLITE, num_classes=3))
    content = {"epoch": 9, "model": {f"module.{key}": value for key, value in state.items()}}
    torch.save(content, tmp_path / "last.pth")
    labels = tmp_path / "labels.txt"
    flags = ["--weights", tmp_path / "last.pth", "--labels", labels, "--to", tmp_path]

    labels.write_text("cat\ndog\n")
    assert "3 classes, but --labels has 2" in models("export", SSDLITE, *flags)[1]
    assert "another architecture" in models("export", "fcos_resnet50_fpn", *flags)[1]

    labels.write_bytes(b"background\r\ncat\r\nbig dog\r\n")
    assert models("export", SSDLITE, *flags)[0] == 0
    description = extra_file(tmp_path / f"{SSDLITE}.torchscript", "boxserve.json")
    assert description == {"family": "torchvision", "labels": ["background", "cat", "big dog"]}


def test_published_torchvision_weights_come_with_their_labels(models, tmp_path, monkeypatch):
    from torchvision.models import get_model_weights

    # With the file in PyTorch's cache, nothing is downloaded.
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    cached = tmp_path / "hub/checkpoints" / get_model_weights(SSDLITE).DEFAULT.url.split("/")[-1]
    cached.parent.mkdir(parents=True)
    cached.symlink_to(torchvision_weights(SSDLITE))

    assert models("export", SSDLITE, "--to", tmp_path)[0] == 0

    labels = extra_file(tmp_path / f"{SSDLITE}.torchscript", "boxserve.json")["labels"]
    assert (len(labels), labels[1], labels[18]) == (91, "person", "dog")
