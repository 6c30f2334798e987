"""The nodes as ComfyUI meets them: loading, menus, settings, saved workflows and Detect."""

import inspect
import json
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import boxserve
from tests.clients.comfy import NODES, run_node, unpack_zip
from tests.clients.scripted import web_server
from tests.support.data import ROOT
from tests.support.pictures import picture

PICTURES = [picture(1), np.full((240, 320, 3), 114, np.uint8), picture(2)]
BATCH = torch.from_numpy(np.stack(PICTURES)) / 255
WORKFLOWS = [*Path(__file__).with_name("workflows").iterdir(), *NODES.glob("example_workflows/*")]

WITHOUT_THE_TROUBLEMAKERS = """
import sys
for name in ("grpc", "google", "torchvision", "cv2", "ultralytics", "boxserve"):
    sys.modules[name] = None

import torch
from tests.clients.comfy import load_nodes, run_node
from tests.support.pictures import picture

image = torch.from_numpy(picture(1))[None] / 255
for folder in sys.argv[1:]:
    nodes = load_nodes(folder)
    for detector in run_node(nodes, "BoxserveDetectorProvider", model="segm/shapes"):
        print(len(detector.detect(image, 0.4, 10, 3.0)[1]))
    outputs = run_node(nodes, "BoxserveDetect", image=image, model="segm/shapes", threshold=0.4)
    print(len(outputs[1]))
"""


@pytest.fixture
def online(server, monkeypatch):
    monkeypatch.setenv("BOXSERVE_URL", server.http)


def menu(nodes):
    menus = [
        node.INPUT_TYPES()["required"]["model"][0] for node in nodes.NODE_CLASS_MAPPINGS.values()
    ]
    assert menus[0] == menus[1]
    return menus[0]


def test_the_nodes_run_without_the_packages_that_break_comfyui(server, online, tmp_path):
    folders = [unpack_zip(tmp_path), NODES]
    command = [sys.executable, "-c", WITHOUT_THE_TROUBLEMAKERS, *folders]
    counts = subprocess.check_output(command, cwd=ROOT, text=True).split()
    expected = len(server.client().detect(picture(1), model="segm/shapes", min_score=0.4))
    assert expected >= 10
    assert counts == [str(expected)] * 6


def test_the_zip_leaves_out_private_settings_and_anything_to_install(tmp_path):
    for name in ("clients/comfyui", "clients/python/src", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "LICENSE", tmp_path)
    (tmp_path / "clients/comfyui/settings.ini").write_text("[server]\ntoken = secret")
    build = [sys.executable, tmp_path / "clients/comfyui/build_zip.py"]
    shutil.unpack_archive(subprocess.check_output(build, text=True).strip(), tmp_path / "out")
    names = {path.name for path in (tmp_path / "out").rglob("*")}
    assert {"settings.example.ini", "impact-pack.json", "README.md", "LICENSE"} <= names
    assert {"pyproject.toml", "convert_workflows.py"} <= names
    assert not names & {"settings.ini", "requirements.txt", "install.py", "_grpc.py"}


@pytest.mark.parametrize("model", ["segm/shapes", "bbox/faces"])
def test_detect_gives_masks_crops_a_preview_and_json(server, online, nodes, model):
    options = {"threshold": 0.3, "max_detections": 4, "crop_margin": 0.5}
    masks, crops, crop_masks, preview, text, bboxes = run_node(
        nodes, "BoxserveDetect", image=BATCH, model=model, **options
    )
    segm = model.startswith("segm")
    expected = server.client().detect_many(
        PICTURES, model=model, min_score=0.3, max_detections=4, with_masks=segm, concurrency=1
    )
    assert [len(found) for found in expected] == [4, 0, 4]
    assert (masks.shape, preview.shape) == ((3, 240, 320), BATCH.shape)
    assert masks.dtype == preview.dtype == torch.float32
    assert (preview != BATCH).flatten(1).any(1).tolist() == [True, False, True]

    for found, mask, described in zip(expected, masks.numpy(), json.loads(text), strict=True):
        rows = described["detections"]
        assert (described["width"], [row["label"] for row in rows]) == (320, found.labels)
        np.testing.assert_allclose(
            np.ravel([r["box"] for r in rows]), found.boxes.ravel(), atol=0.01
        )
        points = np.ravel([row["keypoints"] for row in rows])
        np.testing.assert_allclose(points, found.keypoints.ravel(), atol=0.01)
        covered = found.masks.any(axis=0) if segm else np.zeros_like(mask)
        for x1, y1, x2, y2 in [] if segm else found.boxes.astype(int):
            covered[y1 : y2 + 1, x1 : x2 + 1] = 1
        assert (mask != covered).sum() <= covered.sum() / 100  # A batch may round otherwise.

    for found, boxes in zip(expected, bboxes, strict=True):
        corners = [[b["x"], b["y"], b["x"] + b["width"], b["y"] + b["height"]] for b in boxes]
        np.testing.assert_allclose(np.ravel(corners), found.boxes.ravel(), atol=0.01)
        assert [box["label"] for box in boxes] == found.labels

    cut = [np.asarray(crop) for found in expected for crop in found.crops(margin=0.5)]
    for crop, crop_mask, pixels in zip(crops, crop_masks, cut, strict=True):
        assert torch.equal(crop, torch.tensor(pixels)[None] / 255)
        assert crop_mask.shape == crop.shape[:3]
    assert all(0 < mask.mean() < 1 for mask in crop_masks if not segm)


def test_detect_filters_by_label_and_dilates(online, nodes):
    inputs = {"image": BATCH[:1], "model": "bbox/things", "threshold": 0.25, "labels": " dog, car,"}
    masks, *_, text, _ = run_node(nodes, "BoxserveDetect", **inputs)
    assert {row["label"] for row in json.loads(text)[0]["detections"]} == {"dog", "car"}
    dilated = run_node(nodes, "BoxserveDetect", dilation=5, **inputs)[0]
    assert torch.equal(dilated, torch.nn.functional.max_pool2d(masks, 5, 1, 2))


@pytest.mark.parametrize(("choice", "tiling"), [("auto", True), ("640 px", boxserve.Tiling(640))])
def test_both_nodes_tile_on_request(server, online, nodes, choice, tiling):
    pixels = picture(1, 960, 480)
    image, inputs = torch.from_numpy(pixels)[None] / 255, {"model": "bbox/things", "tiling": choice}
    whole, tiled = (
        server.client().detect(pixels, min_score=0.5, tiling=each) for each in (False, tiling)
    )
    assert len(whole) != len(tiled) > 0
    crops = run_node(nodes, "BoxserveDetect", image=image, max_detections=300, **inputs)[1]
    detector, _ = run_node(nodes, "BoxserveDetectorProvider", **inputs)
    assert len(crops) == len(detector.detect(image, 0.5, 0, 1.0)[1]) == len(tiled)


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ({"input_size": 480}, {"input_size": 480}),
        ({"class_ids": " 0, 2,"}, {"class_ids": [0, 2]}),
        ({"label_min_scores": "car: 0.2, dog:0.9"}, {"label_min_scores": {"car": 0.2, "dog": 0.9}}),
        ({"agnostic_nms": True, "tiling": "auto"}, {"agnostic_nms": True, "tiling": True}),
    ],
    ids=str,
)
def test_both_nodes_pass_their_optional_inputs_on(server, online, nodes, inputs, options):
    pixels = picture(1, 640, 480)
    image, inputs = torch.from_numpy(pixels)[None] / 255, {"model": "bbox/things", **inputs}
    found = server.client().detect(pixels, min_score=0.3, **options)
    assert (
        0
        < len(found)
        != len(server.client().detect(pixels, min_score=0.3, tiling="tiling" in options))
    )
    crops = run_node(
        nodes, "BoxserveDetect", image=image, threshold=0.3, max_detections=300, **inputs
    )[1]
    detector, _ = run_node(nodes, "BoxserveDetectorProvider", **inputs)
    assert len(crops) == len(detector.detect(image, 0.3, 0, 1.0, drop_size=0)[1]) == len(found)


@pytest.mark.parametrize("name", ["class_ids", "label_min_scores"])
def test_a_text_that_cannot_be_read_is_named(online, nodes, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        run_node(nodes, "BoxserveDetectorProvider", model="bbox/things", **{name: "car"})


def test_nodes_fed_by_no_crops_are_skipped(online, nodes, monkeypatch):
    graph = types.SimpleNamespace(ExecutionBlocker=lambda message: ("blocked", message))
    monkeypatch.setitem(sys.modules, "comfy_execution.graph", graph)
    masks, *lists, _, _, _ = run_node(
        nodes, "BoxserveDetect", image=BATCH[1:2], model="bbox/things"
    )
    assert lists == [[("blocked", None)]] * 2
    assert not masks.any()


def test_the_menu_lists_what_loaded_and_outlasts_the_server(online, nodes, refusing, monkeypatch):
    monkeypatch.setattr(nodes.server, "_LIST_LIFETIME", 0)
    monkeypatch.setattr(nodes.server, "_LIST_TIMEOUT", 60)
    listed = menu(nodes)
    assert {"bbox/faces", "segm/shapes"} <= set(listed) and "broken" not in listed
    with pytest.raises(RuntimeError, match=r"Press R.*bbox/faces"):
        run_node(nodes, "BoxserveDetectorProvider", model=nodes.server.NO_MODELS)
    monkeypatch.setenv("BOXSERVE_URL", refusing)
    assert menu(nodes) == listed


def test_a_silent_server_does_not_hang_the_menu(nodes, silent, monkeypatch):
    monkeypatch.setenv("BOXSERVE_URL", silent)
    assert menu(nodes) == [nodes.server.NO_MODELS]


def test_running_without_a_server_says_where_and_how_to_start_it(nodes, refusing, monkeypatch):
    monkeypatch.setenv("BOXSERVE_URL", f"http://{refusing}")
    advice = rf"(?s)http://{refusing}.*boxserve-models serve"
    with pytest.raises(RuntimeError, match=advice):
        run_node(nodes, "BoxserveDetectorProvider", model=menu(nodes)[0])
    with pytest.raises(RuntimeError, match=advice):
        run_node(nodes, "BoxserveDetect", image=BATCH, model="bbox/faces")


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_a_saved_workflow_fits_the_nodes_while_the_server_is_down(
    nodes, refusing, monkeypatch, path
):
    monkeypatch.setenv("BOXSERVE_URL", refusing)
    ours = [n for n in json.loads(path.read_text())["nodes"] if n["type"].startswith("Boxserve")]
    assert ours
    for saved in ours:
        node = nodes.NODE_CLASS_MAPPINGS[saved["type"]]
        inputs = widget_values(node, saved)
        sockets = {socket["name"]: socket["type"] for socket in saved["inputs"]}
        required = node.INPUT_TYPES()["required"]
        assert required.keys() <= inputs.keys() | sockets.keys()
        assert all(required[name][0] == kind for name, kind in sockets.items())
        outputs = tuple(output["type"] for output in saved["outputs"])
        assert node.RETURN_TYPES[: len(outputs)] == outputs
        # ComfyUI leaves an input to the node if this function names it, and else checks the menu.
        assert inspect.getfullargspec(node.VALIDATE_INPUTS).args == ["cls", "model"]
        assert node.VALIDATE_INPUTS(inputs["model"]) is True


def widget_values(node, saved):
    """Saved values by name, matched by position as ComfyUI's page does."""
    declared = node.INPUT_TYPES()
    inputs = {**declared["required"], **declared.get("optional", {})}
    widgets = [name for name, (kind, *_) in inputs.items() if kind != "IMAGE"]
    return dict(zip(widgets, saved["widgets_values"], strict=False))


def test_a_workflow_saved_with_the_first_release_keeps_its_meaning(online, nodes):
    workflow = json.loads((Path(__file__).with_name("workflows") / "0.1.0.json").read_text())
    (saved,) = (node for node in workflow["nodes"] if node["type"] == "BoxserveDetect")
    inputs = widget_values(nodes.NODE_CLASS_MAPPINGS["BoxserveDetect"], saved)
    assert inputs == {
        "model": "bbox/things",
        "threshold": 0.4,
        "labels": "person, dog",
        "max_detections": 7,
        "dilation": 3,
        "crop_margin": 0.5,
    }
    assert len(run_node(nodes, "BoxserveDetect", image=BATCH[:1], **inputs)[1]) == 7


def test_the_token_comes_from_the_settings_and_goes_only_to_the_server(nodes, monkeypatch):
    def refuse(request, _):
        sent.append(request.headers["Authorization"])
        return 401, {}, b""

    def complaint():
        with pytest.raises(RuntimeError) as raised:
            run_node(nodes, "BoxserveDetectorProvider", model="any")
        return str(raised.value)

    sent = []
    settings = Path(nodes.__file__).with_name("settings.ini")
    with web_server(refuse) as url:
        # As Notepad saves it.
        settings.write_text(f"[server]\r\nurl = {url}\r\ntoken = secret%1\r\n", "utf-8-sig")
        shown = [complaint()]
        monkeypatch.setitem(os.environ, "BOXSERVE_TOKEN", "secret2")
        shown.append(complaint())
        assert sent == ["Bearer secret%1", "Bearer secret2"]
        shown += [str(node.INPUT_TYPES()) for node in nodes.NODE_CLASS_MAPPINGS.values()]
        settings.write_text("token = secret3")
        shown.append(complaint())
    assert "settings.ini" in shown[0] and "settings.example.ini" in shown[-1]
    assert "secret" not in "".join(shown)


def test_settings_are_read_as_people_type_them(nodes):
    Path(nodes.__file__).with_name("settings.ini").write_text(
        '[Server]\nURL = http://box:1  # the other one\nca = "C:\\my ca.pem"\ntoken = a#b;c"\n'
    )
    expected = {"url": "http://box:1", "ca": "C:\\my ca.pem", "token": 'a#b;c"'}
    assert nodes.settings.read("server") == expected
