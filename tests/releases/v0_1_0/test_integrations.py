"""The installed C++ headers, the Helm chart's values and the ComfyUI nodes."""

import json

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from .recording import HERE, IMAGE, assert_holds, recorded

CHART = recorded("chart")
NODES = recorded("nodes")


def test_the_installed_headers_keep_their_paths_and_their_fields(run, installed, tmp_path):
    run("cmake", "-G", "Ninja", "-S", HERE / "cpp", "-B", tmp_path, f"-Dboxserve_ROOT={installed}")
    run("cmake", "--build", tmp_path)


def values(name):
    given = yaml.safe_load((HERE / "chart" / f"{name}.yaml").read_bytes())
    return given | {"image": given.get("image", {}) | {"repository": "registry.test/boxserve"}}


def missing(actual, expected, where=""):
    """The places at which `actual` lacks what `expected` has. A list may grow or be reordered."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return [
            place
            for key, value in expected.items()
            for place in missing(actual.get(key), value, f"{where}/{key}")
        ]
    if isinstance(expected, list) and isinstance(actual, list) and actual:
        nearest = (min((missing(a, item, where) for a in actual), key=len) for item in expected)
        return [place for places in nearest for place in places]
    return [] if actual == expected else [f"{where}: {expected!r}"]


@pytest.mark.parametrize("name", ["defaults", "autoscaling", "gpu", "tls"])
def test_the_chart_takes_its_old_defaults_and_examples(render, name):
    assert "Deployment/boxserve" in render(values(name))


@pytest.mark.parametrize("name", CHART)
def test_each_value_has_the_effect_that_it_had(render, name):
    assert missing(render(values(name)), CHART[name]) == []


def describe(node):
    inputs = node.INPUT_TYPES()
    inputs["required"]["model"] = ["a menu of the server's models"]
    return {
        "required": list(inputs["required"]),
        "optional": list(inputs["optional"]),
        "inputs": {
            name: {"type": kind, **(options[0] if options else {})}
            for name, (kind, *options) in (inputs["required"] | inputs["optional"]).items()
        },
        "outputs": list(node.RETURN_TYPES),
        "output_names": list(getattr(node, "RETURN_NAMES", ())),
        "output_is_list": list(getattr(node, "OUTPUT_IS_LIST", ())),
    }


@pytest.mark.parametrize("name", NODES["nodes"])
def test_a_node_only_grows_at_its_end(nodes, server, monkeypatch, name):
    """A saved workflow holds widget values and outputs by position."""
    monkeypatch.setenv("BOXSERVE_URL", server.http)
    new, old = describe(nodes.NODE_CLASS_MAPPINGS[name]), NODES["nodes"][name]

    assert new["required"] == old["required"]
    for key in ("optional", "outputs", "output_names", "output_is_list"):
        assert new[key][: len(old[key])] == old[key]
    assert missing(new["inputs"], old["inputs"]) == []


def node_results(nodes):
    def call(name, **inputs):
        node = nodes.NODE_CLASS_MAPPINGS[name]()
        return getattr(node, node.FUNCTION)(**inputs)

    image = torch.from_numpy(np.array(Image.open(IMAGE)))[None] / 255
    options = {"threshold": 0.3, "labels": "car, dog", "max_detections": 3, "dilation": 2}
    masks, crops, _, preview, text, *_ = call(
        "BoxserveDetect", image=image, model="things", crop_margin=0.5, tiling="off", **options
    )
    detector, *_ = call("BoxserveDetectorProvider", model="things", tiling="off")
    size, segments = detector.detect(image, 0.3, 0, 1.5, 1, None)
    return {
        "shapes": [list(masks.shape), list(preview.shape), len(crops), list(size)],
        "json": json.loads(text),
        "segments": [
            {"box": each.bbox.tolist(), "score": each.confidence, "label": each.label}
            for each in segments[:3]
        ],
    }


def test_the_nodes_find_what_they_found(nodes, server, monkeypatch):
    monkeypatch.setenv("BOXSERVE_URL", server.http)
    assert_holds(node_results(nodes), NODES["results"])
