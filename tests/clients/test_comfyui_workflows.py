"""Workflows that were saved with UltralyticsDetectorProvider come over to our provider."""

import copy
import json
import math
import shutil
import subprocess
import sys

import pytest
import torch

from tests.clients.comfy import NODES, run_node
from tests.support.models import picture, tiny_yolo
from tests.support.server import Server, wait_until

OLD, NEW = "UltralyticsDetectorProvider", "BoxserveDetectorProvider"
IMAGE = torch.from_numpy(picture(1))[None] / 255
PROVIDER = {
    "id": 2,
    "type": OLD,
    "title": "Gesichter 顔",
    "inputs": [{"name": "model_name", "type": "COMBO", "widget": {"name": "model_name"}}],
    "outputs": [{"name": "BBOX_DETECTOR", "type": "BBOX_DETECTOR", "links": [1]}],
    "properties": {"cnr_id": "comfyui-impact-subpack", "ver": "1.3.4", "Node name for S&R": OLD},
    "widgets_values": ["bbox/faces.pt"],
}
OTHER = {"id": 3, "type": "SAMLoader", "inputs": [{"name": "model_name"}], "widgets_values": [OLD]}


def convert(*paths):
    command = [sys.executable, "-I", NODES / "convert_workflows.py", *paths]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_nodes_change_at_any_depth_and_nothing_else_does(encoding, tmp_path):
    saved = {"nodes": [PROVIDER, OTHER], "definitions": {"subgraphs": [{"nodes": [PROVIDER]}]}}
    original = json.dumps(saved, ensure_ascii=False).encode(encoding)
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "my.v2.json").write_bytes(original)

    assert convert(tmp_path).returncode == 0

    expected = copy.deepcopy(PROVIDER) | {"type": NEW, "properties": {"Node name for S&R": NEW}}
    expected["inputs"] = [{"name": "model", "type": "COMBO", "widget": {"name": "model"}}]
    expected["widgets_values"] = ["bbox/faces"]
    assert json.loads((tmp_path / "sub" / "my.v2.boxserve.json").read_bytes()) == {
        "nodes": [expected, OTHER],
        "definitions": {"subgraphs": [{"nodes": [expected]}]},
    }
    assert (tmp_path / "sub" / "my.v2.json").read_bytes() == original


def test_whatever_holds_a_providers_value_gets_a_name_that_is_in_the_menu(tmp_path):
    def workflow(kind, name, value):
        def primitive(link, name, value):
            outputs = [{"widget": {"name": name}, "links": [link]}]
            return {"type": "PrimitiveNode", "outputs": outputs, "widgets_values": [value, "fixed"]}

        provider = {
            "id": 2,
            "type": kind,
            "inputs": [{"name": name, "link": 8}],
            "properties": {"Node name for S&R": kind},
            "widgets_values_named": {name: value},
        }
        inside = [provider, primitive(8, name, value), primitive(9, "model_name", "bbox/other.pt")]
        shown = {"proxyWidgets": [["2", name], ["3", "model_name"]]}
        return {
            "nodes": [{"type": "abc", "properties": shown, "widgets_values": [value, "sam.pt"]}],
            "definitions": {"subgraphs": [{"id": "abc", "nodes": [*inside, OTHER]}]},
        }

    (tmp_path / "w.json").write_text(json.dumps(workflow(OLD, "model_name", "segm/a\\b.pt")))
    assert convert(tmp_path).returncode == 0
    converted = json.loads((tmp_path / "w.boxserve.json").read_text())
    assert converted == workflow(NEW, "model", "segm/a/b")


def test_what_cannot_be_converted_is_named_and_the_rest_still_is(tmp_path):
    files = {
        "a-broken": "{",
        "a-odd": json.dumps({"1": {"class_type": OLD, "inputs": None}}),
        "b-grouped": json.dumps({"extra": {"groupNodes": {"g": {"nodes": [PROVIDER]}}}}),
        "c-plain": json.dumps({"nodes": [OTHER]}),
        "d-done": json.dumps({"nodes": [PROVIDER]}),
        "d-done.boxserve": "edited since",
        "e-good": json.dumps({"nodes": [PROVIDER]}),
    }
    for name, text in files.items():
        (tmp_path / f"{name}.json").write_text(text)

    result = convert(tmp_path)

    assert result.returncode == 1
    broken, odd, grouped = result.stderr.splitlines()
    assert "a-broken.json" in broken and "not JSON" in broken
    assert "not laid out" in odd and "Convert to Nodes" in grouped
    assert {path.stem for path in tmp_path.iterdir()} - set(files) == {"e-good.boxserve"}
    assert (tmp_path / "d-done.boxserve.json").read_text() == "edited since"


@pytest.mark.parametrize("name", ["bbox/faces.pt", "bbox\\faces.pt"])
def test_a_converted_prompt_finds_the_faces(name, server, nodes, monkeypatch, tmp_path):
    monkeypatch.setenv("BOXSERVE_URL", server.http)
    prompt = {"7": {"class_type": OLD, "inputs": {"model_name": name}}}
    (tmp_path / "api.json").write_text(json.dumps(prompt))
    convert(tmp_path / "api.json")

    node = json.loads((tmp_path / "api.boxserve.json").read_text())["7"]
    boxes, outlines = run_node(nodes, node["class_type"], **node["inputs"])

    expected = server.client().detect(picture(1), model="bbox/faces", min_score=0.3)
    assert len(boxes.detect(IMAGE, 0.3, 0, 1.0)[1]) == len(expected) > 0
    with pytest.raises(RuntimeError, match="SEGM_DETECTOR output cannot be used"):
        outlines.detect(IMAGE, 0.3, 0, 1.0)


def test_a_node_runs_again_once_its_model_is_replaced(nodes, monkeypatch, tmp_path):
    model = tiny_yolo(tmp_path / "models" / "m.ts")
    changed = nodes.NODE_CLASS_MAPPINGS["BoxserveDetect"].IS_CHANGED
    with Server(model.parent, "--poll-interval", "20ms", "--load", "on-demand") as server:
        monkeypatch.setenv("BOXSERVE_URL", server.http)
        first = changed(model="m", threshold=0.5)
        assert changed(model="m") == first
        shutil.move(tiny_yolo(tmp_path / "other.ts", seed=1), model)
        wait_until(lambda: changed(model="m") != first, "another version")
        assert isinstance(changed(model="m"), str)
        assert math.isnan(changed(model="gone"))
